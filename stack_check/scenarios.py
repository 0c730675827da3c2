"""Each scenario yields a claim once it has checked it, and asserts if a claim is false."""

import os
import signal
import subprocess
import urllib.error
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from . import processes
from .callers import Caller, Host, Terminal
from .processes import Process, until
from .shop import ENTRIES, SERVICES, TASKS, Shop, Worktree

# The arguments of a sandbox's namespace process and of a judge, which both stay for later use.
IDLE_STAGES = {"--hold", "--judge"}
# The last leaves the directory itself, as the others do whenever Vite is quick enough.
REMOVALS = (
    'git worktree remove --force "$0"',
    'rm -rf "$0"',
    'find "$0" -mindepth 1 -delete; git worktree prune',
)


def at_once(actions: Iterable[Callable[[], object]]) -> None:
    with ThreadPoolExecutor() as pool:
        for action in [pool.submit(action) for action in actions]:
            action.result()


def expect_up_once(shop: Shop, worktree: Worktree) -> None:
    """Every entry has run exactly once, the tasks have succeeded and the services are ready."""
    assert sorted(worktree.starts()) == sorted(ENTRIES), worktree.starts()
    jobs = worktree.jobs()
    for job in jobs.values():
        assert job["workspace"] == str(worktree.path) and job["attempt"] == 1, job
        assert job["sandboxed"] == shop.is_sandboxed, job
    assert all(jobs[name]["exit_code"] == 0 for name in TASKS), jobs
    assert all(jobs[name]["state"] == "running" and jobs[name]["ready"] for name in SERVICES), jobs
    assert "<h1>Shop</h1>" in worktree.fetch("/")


def expect_own_ports(worktrees: list[Worktree]) -> None:
    taken: set[int] = set()
    for worktree in worktrees:
        jobs = worktree.jobs()
        ports = {f"{name.upper()}_PORT": jobs[name]["port"] for name in ("db", "api", "web")}
        assert worktree.mw("env") == ports, ports
        taken.update(ports.values())
    assert len(taken) == 3 * len(worktrees), taken


def packed_by_worker(worktree: Worktree) -> list[str]:
    return [line for line in worktree.run("mw", "logs", "worker").splitlines() if "Packed" in line]


def expect_own_orders(worktrees: list[Worktree]) -> None:
    for worktree in worktrees:
        worktree.fetch("/api/orders", {"item": worktree.path.name})
    for worktree in worktrees:
        until("the worker", partial(packed_by_worker, worktree))
    for worktree in worktrees:
        item = worktree.path.name
        assert packed_by_worker(worktree) == [f"Packed order 1: {item}"]
        assert worktree.query("SHOW data_directory") == [str(worktree.path / ".data")]
        assert worktree.query("SELECT item FROM orders") == [item]


def health(worktree: Worktree) -> str:
    try:
        return worktree.fetch("/api/health")
    except urllib.error.HTTPError as error:
        # Vite answers so while the API is away.
        return str(error)


def expect_reload(edited: Worktree, others: list[Worktree]) -> None:
    source = edited.path / "backend/api.py"
    source.write_text(source.read_text().replace('"open"', '"at lunch"'))
    until("the API to reload", lambda: "at lunch" in health(edited))
    assert all('"open"' in health(other) for other in others)


def expect_removal_to_stop(shop: Shop, worktree: Worktree, removal: str) -> None:
    def has_ended(job_id: str) -> bool:
        return bool(shop.main.mw("show", job_id)["state"] != "running")

    jobs = worktree.jobs()
    assert {"postgres", "python"} <= {process.name for process in worktree.processes()}
    # Vite writes its cache anew as its files go, so deleting the last directories may fail.
    shop.main.run("sh", "-c", f"{removal} || true", str(worktree.path))
    for name in SERVICES:
        until(f"{name} to stop", partial(has_ended, jobs[name]["id"]))
        job = shop.main.mw("show", jobs[name]["id"])
        assert job["state"] == "stopped" and "deleted" in job["stop_reason"], job
    assert not worktree.processes(), worktree.processes()


def expect_only_the_daemon() -> None:
    """Beside the daemon, only its spare keeper and its idle helpers may stay."""

    def others() -> list[Process]:
        return [each for each in processes.running() if IDLE_STAGES.isdisjoint(each.arguments)]

    # A sandbox's guard and bubblewrap stay until the kernel has taken its mounts down.
    names = {process.name for process in others() if "--warden" not in process.arguments}
    assert names <= {"mwd", "mw-keeper", "bwrap"}, others()
    until("the jobs' keepers and guards to exit", lambda: len(others()) <= 2)


def a_day(shop: Shop, caller: type[Caller], other_caller: type[Caller]) -> Iterator[str]:
    worktrees = shop.add_worktrees("branch")
    callers = [caller(worktree, shop.options) for worktree in worktrees]
    at_once(each.up for each in callers)
    for worktree in worktrees:
        expect_up_once(shop, worktree)
    yield "three stacks come up at once"

    expect_own_ports(worktrees)
    yield "all nine ports differ"

    expect_own_orders(worktrees)
    yield "an order through each Vite reaches only its own database and worker"

    expect_reload(worktrees[0], worktrees[1:])
    yield "an edit reloads only that worktree's API"

    for worktree in worktrees:
        ids = {job["id"] for job in worktree.jobs().values()}
        at_once(each(worktree, shop.options).up for each in (caller, other_caller))
        assert {job["id"] for job in worktree.mw("up", *shop.options)} == ids
        expect_up_once(shop, worktree)
    yield "asking again from other conversations starts nothing"

    expect_removal_to_stop(shop, worktrees[2], REMOVALS[0])
    for worktree in worktrees[:2]:
        expect_up_once(shop, worktree)
    yield "removing a worktree stops only its stack"

    callers[0].down()
    assert not worktrees[0].processes(), worktrees[0].processes()
    expect_up_once(shop, worktrees[1])
    callers[1].down()
    expect_only_the_daemon()
    for worktree in worktrees[:2]:
        assert "shut down\n" in worktree.run("db/pg", "pg_controldata", ".data")
    yield "down stops only its own stack, shuts PostgreSQL down cleanly and leaves no process"


def terminal(shop: Shop) -> Iterator[str]:
    return a_day(shop, Terminal, Host)


def mcp(shop: Shop) -> Iterator[str]:
    return a_day(shop, Host, Terminal)


def removals(shop: Shop) -> Iterator[str]:
    worktrees = shop.add_worktrees("doomed")
    at_once(Terminal(worktree, shop.options).up for worktree in worktrees)
    for worktree, removal in zip(worktrees, REMOVALS, strict=True):
        expect_up_once(shop, worktree)
        expect_removal_to_stop(shop, worktree, removal)
        yield f"`{removal}` stops the stack"


def crash_when_begun(shop: Shop, entry: str) -> None:
    """Kills the daemon during three `mw up`, as soon as the first of them has begun an entry."""
    worktrees = shop.add_worktrees(entry)
    daemon = shop.main.mw("daemon", "restart")["pid"]
    with ThreadPoolExecutor() as pool:
        ups = [pool.submit(worktree.mw, "up", *shop.options) for worktree in worktrees]

        def has_begun() -> bool:
            has_ended = any(up.done() for up in ups)
            return has_ended or any(entry in worktree.starts() for worktree in worktrees)

        until(f"{entry} to begin", has_begun, pause=0.001)
        os.kill(daemon, signal.SIGKILL)
        was_in_time = not any(up.done() for up in ups)
        for up in ups:
            assert sorted(job["name"] for job in up.result()) == sorted(ENTRIES), up.result()
    assert was_in_time, "an `mw up` had returned before the kill"
    for worktree in worktrees:
        expect_up_once(shop, worktree)
    expect_own_ports(worktrees)
    expect_own_orders(worktrees)
    at_once(partial(worktree.run, "mw", "down") for worktree in worktrees)
    expect_only_the_daemon()


def crash_without_a_client(shop: Shop) -> None:
    """Ends three `mw up` with Ctrl+C, then kills the daemon. Nobody asks for the stacks again."""
    worktrees = shop.add_worktrees("alone")
    daemon = shop.main.mw("daemon", "restart")["pid"]
    command, quiet = ["mw", "up", *shop.options], subprocess.DEVNULL
    for worktree in worktrees:
        with subprocess.Popen(command, cwd=worktree.path, env=worktree.env, stderr=quiet) as up:
            until("initdb to begin", worktree.starts, pause=0.001)
            up.send_signal(signal.SIGINT)
    os.kill(daemon, signal.SIGKILL)
    assert "web" not in worktrees[-1].starts(), "the stack was up before the kill"
    shop.main.run("mw", "jobs")

    def is_up(worktree: Worktree) -> bool:
        ready = {job["name"] for job in worktree.mw("jobs", "--here") if job["ready"]}
        return ready.issuperset(SERVICES)

    for worktree in worktrees:
        until("the next daemon to finish the stack", partial(is_up, worktree))
        expect_up_once(shop, worktree)
    expect_own_orders(worktrees)


def crashes(shop: Shop) -> Iterator[str]:
    # The worker begins together with the API.
    for entry in ("initdb", "db", "migrate", "api", "web"):
        crash_when_begun(shop, entry)
        yield f"every entry runs once, though the daemon is killed as {entry} begins"
    crash_without_a_client(shop)
    yield "every entry runs once, though `mw up` is interrupted and the daemon killed"

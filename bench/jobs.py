"""Starting, flooding, listing and stopping jobs, and leaving them alone, beside the peers."""

import os
import signal
import subprocess
import time
import tty
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from .rig import Rig, Row, field, interleaved, ms, pss_kib, wake_ups
from .runners import Runner, beside, everyone

FLOOD = "yes | head -c 1G"
READERS = 200
FOUR_CHILDREN = """
sleep 600 & echo $! >>children
setsid sleep 600 & echo $! >>children
( (sleep 600 & echo $! >>children) & )
(trap '' TERM; exec sleep 600) & echo $! >>children
sleep 0.2; echo >gate; wait
"""


def against_the_spooler(name: str, runners: list[Runner], times: list[float]) -> Row:
    """A last time beyond the runners' is a plain shell's."""
    ratio, peers = times[0] / times[1], beside(runners, [ms(each) for each in times])
    peers += "".join(f", `sh` {ms(shell)}" for shell in times[len(runners) :])
    return Row(name, f"{ms(times[0])}, {ratio:.2f} ×", peers, "≤ 1 × task-spooler", ratio <= 1)


def start_and_wait(rig: Rig) -> Iterator[Row]:
    with everyone(rig) as runners:
        work = [partial(runner.complete, "true") for runner in runners]
        shell = partial(rig.run, "sh", "-c", "/bin/true")
        times = interleaved(500, *work, shell, reset=runners[3].forget)
        yield against_the_spooler("Start `true` and get its result", runners, times)


def exit_to_waiter(rig: Rig) -> Iterator[Row]:
    def until_it_returns(*waiter: str) -> float:
        pid = rig.spawn(*waiter)
        with rig.gate.open("w"):
            time.sleep(0.03)
            start = time.perf_counter()
        assert os.waitpid(pid, 0)[1] == 0
        return time.perf_counter() - start

    def by(runner: Runner) -> float:
        return until_it_returns(*runner.waiter(runner.start("cat", "gate")))

    with everyone(rig) as runners:
        shell = partial(until_it_returns, "sh", "-c", "cat gate; :")
        times = interleaved(150, *(partial(by, runner) for runner in runners), shell)
        yield against_the_spooler("A job's exit to its waiter's return", runners, times)


def flood(rig: Rig) -> Iterator[Row]:
    plain = rig.dir / "plain"
    left: dict[str, int] = {}
    with everyone(rig) as all_runners:
        # tmux would take minutes.
        runners = all_runners[:3]

        def remove_logs() -> None:
            plain.unlink(missing_ok=True)
            for runner in runners:
                left[runner.name] = runner.disk_bytes() or left.get(runner.name, 0)
                runner.forget()

        *times, shell = interleaved(
            7,
            *(partial(runner.complete, "sh", "-c", FLOOD) for runner in runners),
            partial(rig.run, "sh", "-c", f"{FLOOD} >plain"),
            reset=remove_logs,
        )
        assert rig.mw("run", "--wait", "-c", FLOOD)["output_bytes"] == 1 << 30
    ratios = [f"{each / shell:.2f} ×" for each in times]
    ours, peers = f"{ms(times[0])}, {ratios[0]}", f"{beside(runners, ratios)}, redirect {ms(shell)}"
    yield Row("A flood of 1 GiB", ours, peers, "≤ 0.7 × a redirect", times[0] <= 0.7 * shell)
    mib = [left[runner.name] / 2**20 for runner in runners]
    sizes = [f"{size:.1f} MiB" for size in mib]
    yield Row("Disk left by it", sizes[0], beside(runners, sizes), "≤ 9.1 MiB", mib[0] <= 9.1)


def terminal_flood(rig: Rig) -> Iterator[Row]:
    """A watched job and a service write to a terminal, so that they do not buffer their lines."""

    def only_read() -> None:
        ours, theirs = os.openpty()
        tty.setraw(theirs)
        with subprocess.Popen(["sh", "-c", FLOOD], stdout=theirs):
            left = 1 << 30
            while left:
                left -= len(os.read(ours, 1 << 16))
        os.close(ours)
        os.close(theirs)

    plain = rig.dir / "plain"
    as_a_job = partial(rig.run, "mw", "run", "--wait", "--json")
    watched, service, bare, shell = interleaved(
        3,
        partial(as_a_job, "--watch", "NEEDLE", "-c", FLOOD),
        partial(as_a_job, "--service", "-c", FLOOD),
        only_read,
        partial(rig.run, "sh", "-c", f"{FLOOD} >plain"),
        reset=partial(plain.unlink, missing_ok=True),
    )
    worse = max(watched, service)
    yield Row(
        "A flood of 1 GiB under a watch, and as a service",
        f"{ms(watched)} and {ms(service)}, {worse / shell:.2f} ×",
        f"only reading the terminal {ms(bare)}, redirect {ms(shell)}",
        "≤ 4 × a redirect",
        worse <= 4 * shell,
    )


def readers(rig: Rig) -> Iterator[Row]:
    job = rig.mw("run", "--wait", "-c", "seq -f 'line %0100g.' 200000")["id"]
    pids = [rig.spawn("mw", "logs", "--all", job) for _ in range(READERS)]
    assert not any([os.waitpid(pid, 0)[1] for pid in pids])
    peak = field(f"/proc/{rig.mw('status')['pid']}/status", "VmHWM") / 1024
    name = f"The daemon's peak with {READERS} readers of a 9 MiB log"
    yield Row(name, f"{peak:.0f} MiB", "", "≤ 100 MiB", peak <= 100)


def at_rest(rig: Rig) -> Iterator[Row]:
    with everyone(rig) as runners:

        def totals(measure: Callable[[int], int]) -> list[int]:
            return [sum(map(measure, runner.processes())) for runner in runners]

        idle = totals(pss_kib)
        shown = [f"{kib / 1024:.1f} MiB" for kib in idle]
        met = idle[0] <= 10 * 1024
        yield Row("Idle daemon, PSS", shown[0], beside(runners, shown), "≤ 10 MiB", met)

        jobs = [(runner, runner.start("sleep", "600")) for runner in runners for _ in range(100)]
        # The machine's load is recorded until the jobs have been seen to be idle.
        time.sleep(10)
        each = [(now - then) / 100 for now, then in zip(totals(pss_kib), idle, strict=True)]
        shown, name = [f"{round(kib)} KiB" for kib in each], "Each of 100 running jobs, PSS"
        yield Row(name, shown[0], beside(runners, shown), "≤ 250 KiB", each[0] <= 250)

        before = totals(wake_ups)
        time.sleep(10)
        woken = [str(now - then) for now, then in zip(totals(wake_ups), before, strict=True)]
        name = "Wake-ups in 10 s with 100 idle jobs"
        yield Row(name, woken[0], beside(runners, woken), "0", woken[0] == "0")
        for runner, job in jobs:
            runner.stop(job)


def listing(rig: Rig) -> Iterator[Row]:
    with everyone(rig) as runners:
        for runner in runners:
            for _ in range(999):
                runner.start("true")
            runner.complete("true")
        time.sleep(2)
        assert all(rig.output(*runner.listing).count("\n") >= 999 for runner in runners)
        times = interleaved(100, *(partial(rig.run, *runner.listing) for runner in runners))
        yield against_the_spooler("List 1,000 ended jobs", runners, times)


def survivors(rig: Rig) -> Iterator[Row]:
    def after_a_stop(runner: Runner) -> str:
        job = runner.start("bash", "-c", FOUR_CHILDREN)
        rig.gate.read_text()
        runner.stop(job)
        time.sleep(1)
        children = Path("children").read_text().split()
        alive = [pid for pid in rig.processes("sleep") if str(pid) in children]
        for pid in alive:
            os.kill(pid, signal.SIGKILL)
        return str(len(alive))

    with everyone(rig) as runners:
        counts = [after_a_stop(runner) for runner in runners]
    name = "Survivors of a stop, of 4 kinds of child"
    yield Row(name, counts[0], beside(runners, counts), "0", counts[0] == "0")


def crash(rig: Rig) -> Iterator[Row]:
    def knows_the_code(runner: Runner) -> str:
        daemon = runner.daemon()
        job = runner.start("sh", "-c", "read line <gate; exit 7")
        with rig.gate.open("w"):
            os.kill(daemon, signal.SIGKILL)
        time.sleep(0.5)
        runner.open()
        return "yes" if runner.exit_code(job) == 7 else "no"

    with everyone(rig) as runners:
        known = [knows_the_code(runner) for runner in runners]
    name = "Exit code known after `kill -9` of the daemon"
    yield Row(name, known[0], beside(runners, known), "yes", known[0] == "yes")

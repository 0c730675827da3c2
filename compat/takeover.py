"""Begins every scenario with the old programs in one home, upgrades, and finishes them."""

import os
import select
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from check.finding import Finding

from . import facts, interfaces, scenarios
from .adapters import adapters
from .home import Home, deadline

SCENARIOS = (
    scenarios.running_job,
    scenarios.watched_service,
    scenarios.names_in_a_worktree,
    scenarios.job_that_waits_for_input,
    scenarios.sandboxed_service,
    scenarios.pending_notices,
    scenarios.call_left_running,
    scenarios.moved_call,
    scenarios.conversation,
    scenarios.undo,
    scenarios.running_mcp_server,
    scenarios.web_page,
    adapters,
)


def attempt(claim: str, step: Callable[[], object]) -> Finding:
    try:
        with deadline():
            step()
    except Exception:
        return Finding(claim, traceback.format_exc())
    return Finding(claim)


def end_a_job_with_no_daemon(home: Home) -> None:
    scenarios.start(home, "alone", f"-c '{home.gate('alone')}; echo unseen; exit 5'")
    status = Path(f"/proc/{home.json('show alone')['pid']}/status").read_text()
    keeper = os.pidfd_open(int(status.split("PPid:")[1].split()[0]))
    home.mw("daemon stop --keep-jobs")
    home.open_gate("alone")
    select.select([keeper], [], [])


def find_its_end(home: Home) -> None:
    home.mw("wait alone", 5)
    scenarios.expect_notices(home, "alone", "| unseen")


def expect_no_more_notices(home: Home) -> None:
    home.mw("daemon restart")
    for key in {job["conversation"] for job in home.json("jobs --all")}:
        if not key.startswith("@"):
            assert not (text := home.mw(f"--conversation {key} notices")), text
    home.model.assert_idle()


def use_the_old_mw(old: Path, new: Path) -> None:
    """The old `mw` must get from the new daemon what it got from its own, and leave it running."""
    alone, mixed = Home(old), Home(new)
    daemon = mixed.json("daemon restart")["pid"]
    mixed.env["PATH"] = alone.env["PATH"]
    before, after = (set(interfaces.session(home)) for home in (alone, mixed))
    assert not (breaks := facts.breaks(before, after)), breaks
    assert mixed.json("status")["pid"] == daemon, "the old mw replaced the daemon"
    for home in (alone, mixed):
        home.mw("daemon stop --force")


def upgrade(old: Path, new: Path, is_daemon_stopped: bool) -> Iterator[Finding]:
    home = Home(old)
    how = "after a stop" if is_daemon_stopped else "after a restart"
    with deadline():
        begun = {scenario.__name__: scenario(home) for scenario in SCENARIOS}
        for steps in begun.values():
            next(steps)
        if is_daemon_stopped:
            end_a_job_with_no_daemon(home)
        home.install(new)
        daemon = home.json("daemon restart")["pid"]
    assert (home.bin / "mwd").samefile(f"/proc/{daemon}/exe"), "the old daemon still runs"
    if is_daemon_stopped:
        yield attempt(f"{how}: job that ended with no daemon", partial(find_its_end, home))
    for name, steps in begun.items():
        yield attempt(f"{how}: {name.replace('_', ' ')}", partial(next, steps, None))
    yield attempt(f"{how}: no notice comes twice", partial(expect_no_more_notices, home))
    home.mw("daemon stop --force")


def check(old: Path, new: Path) -> Iterator[Finding]:
    yield from upgrade(old, new, is_daemon_stopped=False)
    yield from upgrade(old, new, is_daemon_stopped=True)
    yield attempt("the old mw works with the new daemon", partial(use_the_old_mw, old, new))

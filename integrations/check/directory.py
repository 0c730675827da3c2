"""Checks that jobs run in Claude Code's current directory, which `cd` and a worktree change."""

import json
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .agents import Agent
from .finding import Finding
from .model import Model
from .notices import mentions
from .turn import Turn, mw

# How long a started job may take to run `pwd`.
PATIENCE = 10


def pwd_fault(turn: Turn, expected: Path, tool: str, **arguments: object) -> str | None:
    """Runs `pwd` with a tool, and says what is wrong unless that prints `expected`."""
    with tempfile.NamedTemporaryFile() as file:
        turn.call(tool, command=f"pwd >{shlex.quote(file.name)}", **arguments)
        deadline = time.monotonic() + PATIENCE
        while not (printed := Path(file.name).read_text().strip()):
            if time.monotonic() > deadline:
                return f"it did not run: {turn.request.ending()}"
            time.sleep(0.1)
    return None if Path(printed) == expected else f"it ran in {printed}, not in {expected}"


def whose_fault(turn: Turn) -> str | None:
    turn.shell("sleep 3")
    if (starter := mw("show", "j1")["started_by"]) != "claude":
        return f"it was started by {starter}"
    return None if mentions(turn.request, "j1") == 1 else turn.request.ending()


def fill_repository() -> None:
    # With an `inner` at both levels, a relative `cwd` exists wherever it is counted from.
    for directory in (Path("inner"), Path("sub/inner")):
        directory.mkdir(parents=True)
        (directory / "file").touch()
    git = ["git", "-c", "user.name=check", "-c", "user.email=check@example.invalid"]
    for arguments in (["add", "."], ["commit", "--message", "Start"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)


def check(agent: Agent, model: Model) -> Iterator[Finding]:
    project = Path.cwd()
    fill_repository()
    agent.open().say()
    turn = Turn(agent, model)
    job_start, monitor = agent.tool("job_start"), agent.tool("monitor")

    def check_jobs(move: str, current: Path) -> Iterator[Finding]:
        fault = pwd_fault(turn, current, "Bash")
        assert not fault, f"Claude Code's own shell did not follow {move}: {fault}"
        yield Finding(f"job_start follows {move}", pwd_fault(turn, current, job_start))
        yield Finding(f"monitor follows {move}", pwd_fault(turn, current, monitor))
        yield Finding(
            f"a relative cwd follows {move}",
            pwd_fault(turn, current / "inner", job_start, cwd="inner"),
        )
        yield Finding(
            f"an absolute cwd is kept after {move}",
            pwd_fault(turn, project / "inner", job_start, cwd=str(project / "inner")),
        )

    turn.shell("mw run -- true")
    yield Finding("`mw run` in its shell starts the session's job", whose_fault(turn))
    turn.call("Bash", command="cd sub")
    yield from check_jobs("cd", project / "sub")
    turn.call("EnterWorktree", name="tree")
    yield from check_jobs("EnterWorktree", project / ".claude/worktrees/tree")
    yield from check_workspace(agent, turn, project)


def check_workspace(agent: Agent, turn: Turn, project: Path) -> Iterator[Finding]:
    """In the worktree, `stack` and a job's name mean the worktree's, and not the project's."""
    tree = project / ".claude/worktrees/tree"
    (tree / "Procfile").write_text("web: sleep 60\n")
    turn.call(agent.tool("stack"), action="up")
    result = str(turn.request.body["messages"][-2:])
    yield Finding("stack follows EnterWorktree", None if "is up in" in result else result)
    turn.call(agent.tool("job_start"), command="sleep 60", name="web", cwd=str(project))
    turn.call(agent.tool("job_stop"), id="web")
    listing = subprocess.run(["mw", "jobs", "--all", "--json"], check=True, capture_output=True)
    named = [job for job in json.loads(listing.stdout) if job["name"] == "web"]
    running = [job["workspace"] for job in named if job["state"] == "running"]
    fault = None if running == [str(project)] else f"these still run it: {running}"
    yield Finding("a name follows EnterWorktree", fault)

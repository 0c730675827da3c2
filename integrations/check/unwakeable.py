"""Checks that an agent that nothing can wake hears of a job after a call of its own shell."""

import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .agents import Agent
from .finding import Finding
from .model import PATIENCE, Model
from .notices import mentions
from .turn import Turn, end
from .window import Window

COMMANDS = {"claude": "/opt/claude/claude -p go", "codex": "codex --no-daemon"}


def check(agent: Agent, model: Model) -> Iterator[Finding]:
    command, program = COMMANDS[agent.name], None
    if agent.name == "claude":
        program = subprocess.Popen(
            shlex.split(command), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
    else:
        Window(command, agent.ready, Path.cwd()).say()
    turn = Turn(agent, model)
    turn.start("j1")
    end("j1")
    turn.shell("true")
    count = mentions(turn.request, "n1")
    turn.finish()
    yield Finding(f"`{command}` hears after its shell", None if count == 1 else f"{count} times")
    assert not program or program.wait(PATIENCE) == 0

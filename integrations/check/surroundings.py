"""Checks that a job has the directory and the variables of the agent's own shell."""

import re
from collections.abc import Iterator
from pathlib import Path

from .agents import Agent
from .finding import Finding
from .model import Model
from .notices import strings
from .turn import Turn

SHOWN = "$PWD,$VIRTUAL_ENV,$SSH_AUTH_SOCK,$OF_THE_PROJECT,$EXCLUDED"


def printed(turn: Turn, mark: str) -> str:
    found = re.findall(rf"{mark}42:(\S*):end", "\n".join(strings(turn.request.body)))
    assert found, turn.request.ending()
    return str(found[-1])


def check(agent: Agent, model: Model) -> Iterator[Finding]:
    shown = SHOWN if agent.hides_its_profile else f"{SHOWN},$OF_THE_PROFILE"
    # The first window starts whatever server the agent has.
    for directory in (Path.cwd(), Path.home() / "other"):
        agent.open(directory=directory).say()
        turn = Turn(agent, model)
        turn.shell(f'echo "shell4""2:{shown}:end"')
        turn.ours("job_start", command=f'echo "job4""2:{shown}:end"', wait_seconds=20)
        shell, job = printed(turn, "shell"), printed(turn, "job")
        turn.finish()
        assert shell.startswith(f"{directory},/venv,"), shell
        yield Finding(
            f"a job in {directory.name} has the directory and the variables of its shell",
            None if job == shell else f"the shell has {shell}, and the job {job}",
        )

"""The model's side of one turn, in which it makes one call after another."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from .agents import Agent
from .model import Model


class Turn:
    def __init__(self, agent: Agent, model: Model) -> None:
        self.agent, self.model = agent, model
        self.request = model.next()

    def call(self, tool: str, **arguments: object) -> None:
        self.request.call(tool, **arguments)
        self.request = self.model.next()

    def ours(self, tool: str, **arguments: object) -> None:
        self.call(self.agent.tool(tool), **arguments)

    def shell(self, line: str) -> None:
        tool, argument = self.agent.shell
        self.call(tool, **{argument: line})

    def start(self, job: str, then: str = "exit 3", **more: object) -> None:
        """Starts a job that waits for `end`."""
        os.mkfifo(gate(job))
        self.ours("job_start", command=f"read <{gate(job)}; {then}", **more)
        assert self.request.count(f"Started {job}"), self.request.ending()

    def finish(self) -> None:
        self.request.finish()


def gate(job: str) -> Path:
    return Path.home() / f"gate-{job}"


def end(job: str) -> None:
    gate(job).write_text("\n")
    subprocess.run(["mw", "wait", job], capture_output=True)


def mw(*arguments: str) -> Any:
    return json.loads(
        subprocess.check_output(["mw", "--json", *arguments], stderr=subprocess.DEVNULL)
    )


def is_pending(job: str) -> bool:
    """Whether the job's conversation has a notice that has not been acknowledged."""
    conversation = mw("show", job)["conversation"]
    return bool(
        subprocess.check_output(["mw", "notices", "--peek", "--conversation", conversation])
    )

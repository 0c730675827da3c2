"""Runs one check in one agent: `check AGENT CHECK`. Use scripts/agents, which isolates it."""

import sys

from . import burst, delivery, directory, sessions, shell, surroundings, unwakeable
from .agents import AGENTS
from .model import Model

CHECKS = {
    "delivery": delivery.check,
    "burst": burst.check,
    "sessions": sessions.check,
    "surroundings": surroundings.check,
    "shell": shell.check,
    "directory": directory.check,
    "unwakeable": unwakeable.check,
}


def main(agent: str, check: str) -> int:
    status, model = 0, Model()
    AGENTS[agent].set_up(model.url)
    for finding in CHECKS[check](AGENTS[agent], model):
        print(f"{agent}: {finding}", flush=True)
        if finding.fault:
            status = 1
    return status


sys.exit(main(*sys.argv[1:]))

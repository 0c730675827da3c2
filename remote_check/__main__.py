"""Runs one scenario: PROGRAMS DIRECTORY SCENARIO. scripts/remote gives it namespaces of its own."""

import sys
from pathlib import Path

from . import slurm, ssh

SCENARIOS = {
    "chaos": ssh.chaos,
    "latency": ssh.latency,
    "slurm_faults": slurm.faults,
    "slurm_array": slurm.array,
}

programs, directory, name = sys.argv[1:]
if name not in SCENARIOS:
    raise SystemExit(f"the scenarios are {', '.join(SCENARIOS)}")
SCENARIOS[name](Path(directory), Path(programs))

"""Where the time goes in the rows that we lose. These rows have no targets."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial

from .rig import Rig, Row, interleaved, ms


def steps_of_a_start(rig: Rig) -> Iterator[Row]:
    commands = {
        "`true` alone": ("true",),
        "`mw --version`": ("mw", "--version"),
        "`mw status`": ("mw", "status"),
        "`mw run true`": ("mw", "run", "true"),
        "with `--wait`": ("mw", "run", "--wait", "true"),
    }
    work = [partial(rig.run, *command) for command in commands.values()]
    # The pause lets the daemon replace its spare keeper.
    times = interleaved(150, *work, reset=partial(time.sleep, 0.03))
    steps = ", ".join(f"{name} {ms(took)}" for name, took in zip(commands, times, strict=True))
    yield Row("The steps of a start", steps, "", "", None)


def steps_of_an_end(rig: Rig) -> Iterator[Row]:
    def one() -> tuple[float, float, float]:
        command = [rig.program("mw"), "wait", "--json", rig.output("mw", "run", "cat", "gate")]
        with subprocess.Popen(command, env=rig.env, stdout=subprocess.PIPE) as waiter:
            assert waiter.stdout
            with rig.gate.open("w"):
                time.sleep(0.03)
                start = time.time()
            reply, printed = os.read(waiter.stdout.fileno(), 1 << 16), time.time()
            os.waitid(os.P_PID, waiter.pid, os.WEXITED | os.WNOWAIT)
            exited = time.time()
        recorded = datetime.fromisoformat(json.loads(reply)[0]["ended_at"]).timestamp()
        return recorded - start, printed - start, exited - start

    names = ("the keeper has the end", "the waiter prints it", "the waiter has exited")
    medians = map(statistics.median, zip(*(one() for _ in range(150)), strict=True))
    steps = ", ".join(f"{name} {ms(took)}" for name, took in zip(names, medians, strict=True))
    yield Row("The steps of an end, from the closing of the job's input", steps, "", "", None)

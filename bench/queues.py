"""From one queued job to the next."""

import json
import statistics
from collections.abc import Iterator
from itertools import pairwise

from .rig import Rig, Row, interleaved, ms

JOBS = 100
ROUNDS = 9
# With the jobs of a round, these are as many as may wait.
BACKLOG = 100_000 - JOBS - 1
MEANWHILE = ("mw", "run", "--queue", "q", "--priority", "1", "--"), ("mw", "wait")
TASK_SPOOLER = ("tsp",), ("tsp", "-w")


class Queue:
    """A queue with one slot. Between rounds, a job that reads the rig's gate holds that."""

    def __init__(self, rig: Rig, commands: tuple[tuple[str, ...], tuple[str, ...]]) -> None:
        self.rig, (self.adder, self.waiter) = rig, commands
        self.gate = rig.dir / f"{self.adder[0]}-gate"
        rig.run("mkfifo", str(self.gate))
        self.hold()

    def add(self, *argv: str) -> str:
        return self.rig.output(*self.adder, *argv, cwd=self.rig.dir)

    def hold(self) -> None:
        self.add("cat", str(self.gate))

    def run_a_round(self) -> dict[str, float]:
        """Each job's id, with the time of day that it has written."""
        ids = [self.add("sh", "-c", "date +%s%N >>stamps") for _ in range(JOBS)]
        self.hold()
        self.gate.write_text("")
        self.rig.run(*self.waiter, ids[-1])
        file = self.rig.dir / "stamps"
        stamps = [int(line) / 1e9 for line in file.read_text().split()]
        file.unlink()
        return dict(zip(ids, stamps, strict=True))

    def step_seconds(self) -> float:
        stamps = self.run_a_round().values()
        return statistics.median(later - earlier for earlier, later in pairwise(stamps))


def add_backlog(rig: Rig) -> None:
    """Queues jobs of a lower priority. One connection is much quicker than as many clients."""
    first = rig.output("mw", "run", "--queue", "q", "true")
    spec = json.loads((rig.dir / f"mw/data/jobs/{first}.json").read_text())
    with rig.connection() as ask:
        for number in range(1, BACKLOG):
            ask({"start_extended": {"request_id": f"backlog-{number}", "spec": spec}})
    assert rig.mw("queue", "q")["waiting_count"] == BACKLOG


def queue_step(rig: Rig) -> Iterator[Row]:
    ours, theirs = Queue(rig, MEANWHILE), Queue(rig, TASK_SPOOLER)
    try:
        step, peers = interleaved(ROUNDS, ours.step_seconds, theirs.step_seconds)
    finally:
        theirs.gate.write_text("")
        rig.run("tsp", "-K")
    yield Row(
        "From one queued job to the next",
        f"{ms(step)}, {step / peers:.2f} ×",
        f"task-spooler {ms(peers)}",
        "≤ 1 × task-spooler",
        step <= peers,
    )


def queue_backlog(rig: Rig) -> Iterator[Row]:
    full = Queue(rig, MEANWHILE)
    add_backlog(rig)
    with Rig(rig.programs) as other:
        loaded, unloaded = interleaved(
            ROUNDS, full.step_seconds, Queue(other, MEANWHILE).step_seconds
        )
    yield Row(
        "The same with 100,000 waiting",
        f"{ms(loaded)}, {loaded / unloaded:.2f} ×",
        f"with none {ms(unloaded)}",
        "≤ 1.5 ×",
        loaded <= 1.5 * unloaded,
    )

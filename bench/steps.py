"""Where the time goes in the rows that we lose. These rows have no targets."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import pairwise

from .queues import MEANWHILE, Queue
from .rig import Rig, Row, field, interleaved, ms
from .sandbox import CACHES, project


def row(title: str, names: Iterable[str], times: Iterable[float]) -> Row:
    steps = (f"{name} {ms(took)}" for name, took in zip(names, times, strict=True))
    return Row(title, ", ".join(steps), "", "", None)


def medians(samples: Iterable[Iterable[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def seconds(time_of_day: str) -> float:
    return datetime.fromisoformat(time_of_day).timestamp()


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
    yield row("The steps of a start", commands, times)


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
        recorded = seconds(json.loads(reply)[0]["ended_at"])
        return recorded - start, printed - start, exited - start

    names = ("the keeper has the end", "the waiter prints it", "the waiter has exited")
    title = "The steps of an end, from the closing of the job's input"
    yield row(title, names, medians(one() for _ in range(150)))


def steps_of_a_queue(rig: Rig) -> Iterator[Row]:
    queue = Queue(rig, MEANWHILE)
    stamps = {job: stamp for _ in range(5) for job, stamp in queue.run_a_round().items()}
    jobs = {job["id"]: job for job in rig.mw("jobs")}

    def between(earlier: str, later: str) -> Iterator[float]:
        ended, started = seconds(jobs[earlier]["ended_at"]), seconds(jobs[later]["started_at"])
        return (b - a for a, b in pairwise([stamps[earlier], ended, started, stamps[later]]))

    names = ("to the keeper's record of the end", "to the next fork", "to the next time written")
    title = "The steps of a queue, from the time that a job writes"
    yield row(title, names, medians(between(*pair) for pair in pairwise(stamps)))


def steps_of_a_listing(rig: Rig) -> Iterator[Row]:
    for _ in range(1000):
        rig.run("mw", "run", "--wait", "true")
    with Rig(rig.programs) as empty, rig.connection() as ask:
        # A listing shows the jobs of its directory.
        os.chdir(rig.dir)
        work = {
            "`mw jobs` with no jobs": partial(empty.run, "mw", "jobs"),
            "the daemon's reply for 1,000": partial(ask, {"glance": {"all": False}}),
            "`mw jobs` with 1,000": partial(rig.run, "mw", "jobs"),
        }
        yield row("The steps of a listing", work, interleaved(100, *work.values()))


def steps_of_a_sandbox(rig: Rig) -> Iterator[Row]:
    plain = ("mw", "run", "--wait", "--cwd", project(rig), "-c", "true")
    sandboxed = partial(rig.run, *plain, "--sandbox")

    def without_caches() -> float:
        for cache in CACHES:
            (rig.dir / cache).rename(rig.dir / f"{cache}-away")
        start = time.perf_counter()
        sandboxed()
        took = time.perf_counter() - start
        for cache in CACHES:
            (rig.dir / f"{cache}-away").rename(rig.dir / cache)
        return took

    names = ("no sandbox", "a sandbox without overlays", f"with {len(CACHES)} overlays")
    times = interleaved(150, partial(rig.run, *plain), without_caches, sandboxed)
    yield row("The steps of a sandboxed start", names, times)


def parts_of_the_daemon(rig: Rig) -> Iterator[Row]:
    rollup = f"/proc/{rig.mw('status')['pid']}/smaps_rollup"
    own, files = (field(rollup, name) / 1024 for name in ("Pss_Anon", "Pss_File"))
    parts = f"its own memory {own:.1f} MiB, pages of files {files:.1f} MiB"
    yield Row("The parts of an idle daemon's PSS", parts, "", "", None)

"""A stack of 20 services in 4 layers: how soon it is up, and what it costs at rest."""

import json
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .rig import Rig, Row, interleaved, ms, parent, wake_ups
from .sandbox import project

# The seconds that each service takes to become ready. A service needs the one above it, so the
# first column is the slowest chain. Starting a whole layer at a time would take 400 ms more.
DELAYS = (
    (0.2, 0.3, 0.1, 0.1, 0.1),
    (0.2, 0.1, 0.3, 0.1, 0.1),
    (0.2, 0.1, 0.1, 0.3, 0.1),
    (0.2, 0.1, 0.1, 0.1, 0.3),
)
ALLOWANCE_SECONDS = 0.1
# A keeper looks six times whether its service waits for input, the last after 16 s of silence.
SETTLING_SECONDS = 20
REST_SECONDS = 10
LISTENER = """
import _socket, os, sys, time
time.sleep(float(sys.argv[1]))
server = _socket.socket()
server.bind(("127.0.0.1", int(os.environ.get("PORT", 0))))
server.listen()
print("ready", flush=True)
time.sleep(600)
"""


@dataclass(frozen=True)
class Service:
    layer: int
    column: int

    @property
    def has_port(self) -> bool:
        return (self.layer + self.column) % 2 == 0

    @property
    def line(self) -> str:
        delay = DELAYS[self.layer][self.column]
        if self.has_port:
            return f"exec python3 -IS listener.py {delay}"
        return f"sleep {delay}; echo ready; exec sleep 600"

    def entry(self) -> str:
        after = [f"s{self.layer - 1}{self.column}"] if self.layer else []
        ready = 'port = "auto"' if self.has_port else 'ready = { line = "ready" }'
        heading = f"[services.s{self.layer}{self.column}]"
        return f'{heading}\nrun = "{self.line}"\nafter = {json.dumps(after)}\n{ready}\n'


SERVICES = [Service(layer, column) for layer in range(4) for column in range(5)]


def write_stack(rig: Rig) -> Path:
    root = Path(project(rig))
    (root / "listener.py").write_text(LISTENER)
    (root / "meanwhile.toml").write_text("\n".join(service.entry() for service in SERVICES))
    return root


def expect_ready(jobs: list[dict[str, object]]) -> None:
    assert [job["ready"] for job in jobs] == [True] * len(SERVICES), jobs


def stack_up(rig: Rig) -> Iterator[Row]:
    root = write_stack(rig)

    def with_meanwhile() -> float:
        start = time.perf_counter()
        jobs = rig.mw("up", cwd=root)
        seconds = time.perf_counter() - start
        expect_ready(jobs)
        assert len(rig.mw("down", cwd=root)) == len(SERVICES)
        return seconds

    def slowest_chain_alone() -> float:
        start, started = time.perf_counter(), []
        for line in (service.line for service in SERVICES if service.column == 0):
            command = ["bash", "-c", line]
            process = subprocess.Popen(command, cwd=root, env=rig.env, stdout=subprocess.PIPE)
            started.append(process)
            assert process.stdout and process.stdout.readline() == b"ready\n"
        seconds = time.perf_counter() - start
        for process in started:
            process.kill()
            process.communicate()
        return seconds

    ours, chain = interleaved(9, with_meanwhile, slowest_chain_alone)
    yield Row(
        "`mw up` of 20 services in 4 layers",
        f"{ms(ours)}, {(ours - chain) * 1000:+.0f} ms",
        f"its slowest chain alone {ms(chain)}",
        f"≤ that + {ms(ALLOWANCE_SECONDS)}",
        ours <= chain + ALLOWANCE_SECONDS,
    )


def stack_at_rest(rig: Rig) -> Iterator[Row]:
    root = write_stack(rig)
    for kind, options in (("", []), ("sandboxed ", ["--sandbox"])):
        jobs = rig.mw("up", *options, cwd=root)
        expect_ready(jobs)
        watched = [rig.mw("status")["pid"], *(parent(job["pid"]) for job in jobs)]
        names = {Path(f"/proc/{pid}/comm").read_text().strip() for pid in watched}
        assert names == {"mwd", "mw-keeper"}, names
        time.sleep(SETTLING_SECONDS)
        before = sum(map(wake_ups, watched))
        time.sleep(REST_SECONDS)
        woken = sum(map(wake_ups, watched)) - before
        rig.mw("down", cwd=root)
        name = f"Wake-ups in {REST_SECONDS} s with an idle {kind}stack"
        yield Row(
            f"{name}, from {SETTLING_SECONDS} s after `mw up`", str(woken), "", "0", not woken
        )

"""A private home for meanwhile and its peers, and the instruments to measure them with."""

import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

QUIET = [(os.POSIX_SPAWN_OPEN, fd, "/dev/null", os.O_RDWR, 0) for fd in (0, 1, 2)]
CONFIG = "[jobs]\nmax_running = 2000\nmax_running_daemon = 2000\n"
# A slow peer sits out the later rounds once it has had this many, and this long.
ENOUGH_ROUNDS, ENOUGH_SECONDS = 9, 10


@dataclass
class Row:
    name: str
    ours: str
    peers: str
    target: str
    # None for a row without a target.
    met: bool | None


@cache
def locate(program: str, path: str) -> str:
    found = shutil.which(program, path=f"{path}:{os.environ['PATH']}")
    if not found:
        raise SystemExit(f"{program} is missing; scripts/bench installs or names it")
    return found


class Rig:
    def __init__(self, programs: Path) -> None:
        self.programs = programs
        self.dir = Path(tempfile.mkdtemp(prefix="mw-bench-"))
        self.env = {
            "PATH": f"{programs}:/usr/bin:/bin",
            "HOME": str(self.dir),
            "MW_HOME": str(self.dir / "mw"),
            "TMPDIR": str(self.dir),
            "TMUX_TMPDIR": str(self.dir),
            "TS_SOCKET": str(self.dir / "tsp.sock"),
            "SHELL": "/bin/sh",
        }
        self.gate = self.dir / "gate"
        os.mkfifo(self.gate)
        (self.dir / "mw/config").mkdir(parents=True)
        self.configure("")

    def __enter__(self) -> Self:
        self.came_from = Path.cwd()
        os.chdir(self.dir)
        self.run("mw", "daemon", "start")
        return self

    def __exit__(self, *_: object) -> None:
        self.run("mw", "daemon", "stop", "--force")
        os.chdir(self.came_from)
        # A peer may still be removing its socket.
        shutil.rmtree(self.dir, ignore_errors=True)

    def configure(self, more: str) -> None:
        (self.dir / "mw/config/config.toml").write_text(CONFIG + more)

    def program(self, name: str) -> str:
        return locate(name, self.env["PATH"])

    def spawn(self, program: str, *args: str) -> int:
        return os.posix_spawn(self.program(program), [program, *args], self.env, file_actions=QUIET)

    def run(self, program: str, *args: str) -> None:
        """Spawns a command and waits for it, with as little as possible in between."""
        if status := os.waitpid(self.spawn(program, *args), 0)[1]:
            raise RuntimeError(f"{program} {args} ended with wait status {status}")

    def output(self, program: str, *args: str, cwd: Path | None = None) -> str:
        command, quiet = [self.program(program), *args], subprocess.DEVNULL
        return subprocess.run(
            command, env=self.env, cwd=cwd, stdout=subprocess.PIPE, stderr=quiet, text=True
        ).stdout.strip()

    def mw(self, *args: str, cwd: Path | None = None) -> Any:
        return json.loads(self.output("mw", "--json", *args, cwd=cwd))

    @contextmanager
    def connection(self) -> Iterator[Callable[[object], None]]:
        """A function that makes one request of the daemon, with no client in between."""
        caller = {"user": {"terminal": None, "cwd": str(self.dir)}}
        with socket.socket(socket.AF_UNIX) as stream:
            stream.connect(str(self.dir / "mw/data/daemon.sock"))
            replies = stream.makefile("rb")

            def exchange(message: object) -> bytes:
                frame = json.dumps(message).encode()
                stream.sendall(len(frame).to_bytes(4) + frame)
                return replies.read(int.from_bytes(replies.read(4)))

            def ask(request: object) -> None:
                reply = exchange({"caller": caller, "request": request})
                assert reply.startswith(b'{"ok"'), reply

            exchange({"protocol": 1, "version": self.mw("status")["version"]})
            yield ask

    def processes(self, *names: str) -> list[int]:
        """The live processes with one of these names that belong to this rig."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "comm").read_text().strip() in names:
                    about = (process / "environ").read_bytes() + (process / "cmdline").read_bytes()
                    found += [int(process.name)] * (bytes(self.dir) in about)
            except OSError:
                continue
        return found


def interleaved(
    rounds: int, *work: Callable[[], float | None], reset: Callable[[], object] = int
) -> list[float]:
    """The median seconds of each piece of work, run in a newly shuffled order each round.

    Work that times a part of itself returns that time.
    """
    times: list[list[float]] = [[] for _ in work]
    order = list(range(len(work)))
    shuffler = random.Random(1)
    for _ in range(rounds):
        shuffler.shuffle(order)
        for index in order:
            if len(times[index]) >= ENOUGH_ROUNDS and sum(times[index]) > ENOUGH_SECONDS:
                continue
            start = time.perf_counter()
            times[index].append(work[index]() or time.perf_counter() - start)
            reset()
            # What one of them does after answering must not be charged to the next.
            time.sleep(0.005)
    return [statistics.median(each) for each in times]


def field(path: str, name: str) -> int:
    """The number after `name:` in a file of /proc."""
    lines = Path(path).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def pss_kib(pid: int) -> int:
    return field(f"/proc/{pid}/smaps_rollup", "Pss")


def parent(pid: int) -> int:
    return field(f"/proc/{pid}/status", "PPid")


def wake_ups(pid: int) -> int:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(field(f"{thread}/status", "voluntary_ctxt_switches") for thread in threads)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms" if seconds < 0.1 else f"{seconds * 1000:.0f} ms"

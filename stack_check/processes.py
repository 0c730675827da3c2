"""The processes of the check's pid namespace, and a wait for what they do."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    arguments: tuple[str, ...]
    directory: Path


def running() -> list[Process]:
    """Every live process, except for this one and the namespace's first."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if not (arguments := tuple((entry / "cmdline").read_text().split("\0")[:-1])):
                continue
            name = (entry / "comm").read_text().strip()
            found.append(Process(int(entry.name), name, arguments, working_directory(entry)))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return [process for process in found if process.pid not in (1, os.getpid())]


def working_directory(entry: Path) -> Path:
    try:
        return Path(os.readlink(entry / "cwd").removesuffix(" (deleted)"))
    except PermissionError:
        # The daemon, for one, does not let other processes look into it.
        return Path("/")


def until(what: str, holds: Callable[[], object], pause: float = 0.1) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)

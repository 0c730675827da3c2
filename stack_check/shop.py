"""The example in a repository of its own, with a private home for meanwhile, and its worktrees."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from . import processes
from .processes import PATIENCE_SECONDS, Process

TASKS = ("initdb", "migrate")
SERVICES = ("db", "api", "worker", "web")
ENTRIES = (*TASKS, *SERVICES)
Job = dict[str, Any]


def record_starts(stack: str) -> str:
    """Makes each entry first add its name to a file, which counts runs without asking meanwhile."""
    first_lines = r'^(\[\w+\.(\w+)\]\nrun = ")'
    changed, count = re.subn(first_lines, r"\1echo \2 >>$STARTS; ", stack, flags=re.MULTILINE)
    assert count == len(ENTRIES), "the example's entries have changed"
    return changed


class Worktree:
    def __init__(self, path: Path, env: dict[str, str]) -> None:
        self.path, self.env = path, env | {"STARTS": str(path / "starts")}

    def run(self, *command: str) -> str:
        ran = subprocess.run(
            command,
            cwd=self.path,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert ran.returncode == 0, f"{command} exited {ran.returncode}: {ran.stdout}{ran.stderr}"
        return ran.stdout

    def mw(self, *arguments: str) -> Any:
        return json.loads(self.run("mw", *arguments, "--json"))

    def jobs(self) -> dict[str, Job]:
        """The worktree's jobs by name. There must be only one of each."""
        jobs = self.mw("jobs", "--here")
        assert sorted(job["name"] for job in jobs) == sorted(ENTRIES), jobs
        return {job["name"]: job for job in jobs}

    def starts(self) -> list[str]:
        starts = Path(self.env["STARTS"])
        return starts.read_text().split() if starts.exists() else []

    def processes(self) -> set[Process]:
        return {each for each in processes.running() if each.directory.is_relative_to(self.path)}

    def fetch(self, path: str, body: object = None) -> str:
        """Asks Vite for a path, with a POST if there is a body."""
        url = f"http://127.0.0.1:{self.mw('env')['WEB_PORT']}{path}"
        data = None if body is None else json.dumps(body).encode()
        with urllib.request.urlopen(url, data, PATIENCE_SECONDS) as response:
            return str(response.read().decode())

    def query(self, sql: str) -> list[str]:
        port = self.mw("env")["DB_PORT"]
        url = f"postgresql://shop@127.0.0.1:{port}/postgres?passfile=.data/pgpass"
        return self.run("db/pg", "psql", "-XAtw", "-c", sql, url).splitlines()


class Shop:
    def __init__(self, directory: Path, is_sandboxed: bool) -> None:
        self.installed, self.is_sandboxed = directory / "installed", is_sandboxed
        self.options = ["--sandbox"] if is_sandboxed else []
        self.home = Path(tempfile.mkdtemp(dir=directory))
        self.env = os.environ | {"HOME": str(self.home), "MW_HOME": str(self.home / "mw")}
        self.env |= {"MW_NO_SYSTEMD": "1", "TERM": "xterm"}
        # Nothing runs in the main worktree.
        self.main = Worktree(self.home / "shop", self.env)
        shutil.copytree(directory / "shop", self.main.path)
        stack = self.main.path / "meanwhile.toml"
        stack.write_text(record_starts(stack.read_text()))
        author = ("-c", "user.name=Shopkeeper", "-c", "user.email=shop@localhost")
        self.main.run("git", "init")
        self.main.run("git", "add", ".")
        self.main.run("git", *author, "commit", "--message", "Open the shop")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Leaves nothing for the next check to find, even after a failure."""
        try:
            self.main.run("mw", "daemon", "stop", "--force")
        finally:
            for process in processes.running():
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)

    def add_worktrees(self, prefix: str) -> list[Worktree]:
        """Three new worktrees, each with links to the packages that `setup` has installed."""
        worktrees = [Worktree(self.home / f"{prefix}-{n}", self.env) for n in (1, 2, 3)]
        for worktree in worktrees:
            self.main.run("git", "worktree", "add", str(worktree.path))
            for packages in (".venv", "web/node_modules"):
                worktree.run("cp", "--archive", "--link", str(self.installed / packages), packages)
        return worktrees

    def report(self) -> str:
        """What helps to understand a failure."""
        log = self.home / "mw/state/daemon.log"
        last_lines = log.read_text().splitlines()[-20:] if log.exists() else []
        return "\n".join([self.main.run("mw", "jobs", "--all"), *last_lines])

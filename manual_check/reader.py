"""Works through a page as its reader would. A scenario steps in between the commands."""

import json
import os
import signal
import subprocess
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from remote_check.rig import eventually
from stack_check.processes import running

from .pages import Block, Mismatch, normalise
from .terminal import PATIENCE_SECONDS, Terminal


def sleeps() -> set[int]:
    return {process.pid for process in running() if process.arguments == ("sleep", "30")}


class Reader:
    def __init__(self, blocks: list[Block], directory: Path, is_updating: bool) -> None:
        # For the stand-ins' files, which do not belong in the reader's home.
        self.directory = directory
        self.is_updating = is_updating
        self.terminal = Terminal()
        self.blocks = deque(blocks)
        # What is left to type of the first block, and the screen's row where that block begins.
        self.commands: deque[str] = deque()
        self.first_row = 0
        # The real text of each block that differs, by the block's line.
        self.differences: dict[int, str] = {}

    def run_through(self, start: str) -> None:
        """Runs the page up to and including the next command that begins with `start`."""
        with self.running(start):
            pass

    def run_until(self, start: str) -> None:
        """Runs the page up to the next command that begins with `start`."""
        while (command := self.next_command()) is not None:
            if command.startswith(start):
                return
            self.run_through(command)
        raise Mismatch(f"the scenario expects a command that begins with {start!r}")

    def run_on(self) -> None:
        """Runs the page up to its next `step` block, or to its end."""
        while (command := self.next_command()) is not None:
            self.run_through(command)

    @contextmanager
    def running(self, start: str) -> Iterator[None]:
        """As `run_through`, and the body acts while that last command runs."""
        self.run_until(start)
        command = self.commands.popleft()
        self.terminal.type(command)
        yield
        status = self.terminal.await_prompt()
        if command and status != 0 and list(self.commands)[:1] != ["echo $?"]:
            raise Mismatch(f"`{command}` exited with {status}, and no `echo $?` shows that")
        if not self.commands:
            rows = self.terminal.screen().splitlines()[self.first_row : -1]
            self.compare(self.blocks.popleft(), "\n".join(rows))

    def answer(self, question: str, reply: str) -> None:
        self.terminal.await_text(question)
        self.terminal.type(reply)

    def take(self, step: str) -> Block:
        """Runs the page up to its next `step` block, which must have this name."""
        self.run_on()
        if not self.blocks or self.blocks[0].option("step") != step:
            raise Mismatch(f"the scenario expects a block with step={step}")
        return self.blocks.popleft()

    def compare(self, block: Block, real: str) -> None:
        if normalise(real) != normalise(block.text):
            self.differences[block.line] = f"{real.rstrip()}\n"

    def next_command(self) -> str | None:
        """Saves the files that come before the next command, and returns that command."""
        while self.blocks and (name := self.blocks[0].option("file")):
            (self.terminal.directory() / name).write_text(self.blocks.popleft().text)
        if self.blocks and not self.commands:
            self.commands.extend(self.blocks[0].commands())
            self.first_row = len(self.terminal.screen().splitlines()) - 1
        return self.commands[0] if self.commands else None

    def ask(self, *arguments: str) -> str:
        """Runs `mw --json` outside the reader's terminal, so the page does not show it."""
        command, directory = ["mw", "--json", *arguments], self.terminal.directory()
        ran = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
        if ran.returncode != 0:
            raise Mismatch(f"{command} failed: {ran.stdout}{ran.stderr}")
        return ran.stdout

    def mw(self, *arguments: str) -> Any:
        return json.loads(self.ask(*arguments))

    def await_sleeps(self, count: int) -> None:
        eventually(f"{count} of `sleep 30`", lambda: len(sleeps()) == count, PATIENCE_SECONDS)

    def skip_sleeps(self, count: int = 1) -> None:
        """Ends the `sleep 30` that stands for slow work on a page, once that many of them run.

        An update lets them run out, so that the page gets the times that a reader will see.
        """
        self.await_sleeps(count)
        found = sleeps()
        if not self.is_updating:
            for pid in found:
                # A shell reports any other signal in the job's log.
                os.kill(pid, signal.SIGPIPE)
        eventually("the sleeps' end", lambda: not found & sleeps(), PATIENCE_SECONDS)

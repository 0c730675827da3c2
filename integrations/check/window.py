"""An agent's interactive program, in a pane of tmux."""

import os
import shlex
import subprocess
import time
from pathlib import Path

PATIENCE = 90
# Codex asks once about new hooks. The second choice trusts them.
HOOK_QUESTION = "Hooks need review"


def tmux(*arguments: str) -> str:
    return subprocess.check_output(["tmux", *arguments], text=True)


class Window:
    def __init__(self, command: str, ready: str, directory: Path) -> None:
        line = f"env PATH={shlex.quote(os.environ['PATH'])} {command}"
        size = ("-x", "150", "-y", "50")
        self.pane = tmux("new-session", "-dP", *size, "-c", str(directory), line).strip()
        deadline = time.monotonic() + PATIENCE
        seen = 0
        # A question may still come just after the first screen.
        while seen < 4:
            screen = self.screen()
            assert time.monotonic() < deadline, screen
            if HOOK_QUESTION in screen:
                self.press("Down", "Enter")
            seen = seen + 1 if ready in screen else 0
            time.sleep(0.5)

    def screen(self) -> str:
        return tmux("capture-pane", "-pt", self.pane)

    def press(self, *keys: str) -> None:
        # Keys that come at once are taken for a paste.
        for key in keys:
            time.sleep(1)
            tmux("send-keys", "-t", self.pane, key)

    def say(self, text: str = "go") -> None:
        self.press(text, "Enter")

    def close(self) -> None:
        tmux("kill-pane", "-t", self.pane)
        time.sleep(3)

"""Does what Claude Code does with the plugin that `mw setup claude` wrote, without Claude Code."""

import json
import os
import queue
import subprocess
import threading
from pathlib import Path
from typing import Any

from .pages import Mismatch
from .stand_ins import receive


class Program:
    """A program that the host keeps running, and talks to in lines."""

    def __init__(self, command: list[str], directory: Path) -> None:
        env, pipe = {**os.environ, "CLAUDE_CODE_SESSION_ID": "tutorial"}, subprocess.PIPE
        self.process = subprocess.Popen(
            command, cwd=directory, env=env, stdin=pipe, stdout=pipe, text=True
        )
        self.lines = queue.Queue[str]()
        threading.Thread(target=self.collect, daemon=True).start()

    def collect(self) -> None:
        for line in self.process.stdout or ():
            self.lines.put(line)

    def send(self, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)


class Host:
    def __init__(self, directory: Path) -> None:
        plugin = Path.home() / ".claude/skills/meanwhile"
        server = json.loads((plugin / ".mcp.json").read_text())["mcpServers"]["meanwhile"]
        [monitor] = json.loads((plugin / "monitors/monitors.json").read_text())
        self.server = Program([server["command"], *server["args"]], directory)
        self.monitor = Program(["sh", "-c", f"exec {monitor['command']}"], directory)
        client = {"name": "claude-code", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.server.send(method="notifications/initialized")

    def request(self, method: str, **params: object) -> Any:
        self.server.send(id=method, method=method, params=params)
        reply = json.loads(receive(self.server.lines, f"the reply to {method}"))
        if "result" not in reply or reply["result"].get("isError"):
            raise Mismatch(f"{method} failed: {reply}")
        return reply["result"]

    def call(self, line: str) -> str:
        """Makes a call that is written as `TOOL ARGUMENTS`, and returns the result's text."""
        tool, arguments = line.split(" ", 1)
        result = self.request("tools/call", name=tool, arguments=json.loads(arguments))
        return str(result["content"][0]["text"])

    def await_wake(self) -> str:
        return receive(self.monitor.lines, "a wake")

    def close(self) -> None:
        for program in (self.server, self.monitor):
            program.process.terminate()
            program.process.wait()

"""Who asks for a stack: a person at a terminal, or an agent's host over MCP."""

import json
import os
import subprocess
from contextlib import suppress
from typing import Any, Protocol

from .processes import PATIENCE_SECONDS
from .shop import ENTRIES, SERVICES, Worktree


class Caller(Protocol):
    """Each object is a conversation of its own. Its methods return once the stack is up or down."""

    def __init__(self, worktree: Worktree, options: list[str]) -> None: ...

    def up(self) -> None: ...

    def down(self) -> None: ...


class Terminal:
    def __init__(self, worktree: Worktree, options: list[str]) -> None:
        self.worktree, self.options = worktree, options

    def type(self, *command: str) -> str:
        """Runs a command in a new terminal, and returns what it showed there."""
        screen, terminal = os.openpty()
        process = subprocess.Popen(
            ["setsid", "--ctty", "timeout", "--foreground", str(PATIENCE_SECONDS), *command],
            cwd=self.worktree.path,
            env=self.worktree.env,
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
        )
        os.close(terminal)
        shown = b""
        # Reading fails once no process has the terminal open.
        with suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
        code = process.wait()
        os.close(screen)
        assert code == 0, f"{command} exited {code}: {shown.decode()}"
        return shown.decode()

    def up(self) -> None:
        shown = self.type("mw", "up", *self.options)
        assert f"http://localhost:{self.worktree.mw('env')['WEB_PORT']}" in shown, shown

    def down(self) -> None:
        self.type("mw", "down")


class Host:
    def __init__(self, worktree: Worktree, options: list[str]) -> None:
        self.worktree = worktree
        self.command = ["mw", "mcp", *options, "--conversation", f"host:{os.urandom(4).hex()}"]

    def call_stack(self, **arguments: object) -> Any:
        """Starts `mw mcp`, calls its `stack` tool, and returns the structured content."""
        pipe, env, cwd = subprocess.PIPE, self.worktree.env, self.worktree.path
        with subprocess.Popen(
            self.command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, text=True
        ) as server:

            def send(**message: object) -> None:
                print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

            def request(method: str, **params: object) -> Any:
                send(id=method, method=method, params=params)
                replies = map(json.loads, server.stdout or ())
                reply = next(reply for reply in replies if reply.get("id") == method)
                assert "result" in reply and not reply["result"].get("isError"), reply
                return reply["result"]

            host = {"name": "stack_check", "version": "1"}
            request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=host)
            send(method="notifications/initialized")
            return request("tools/call", name="stack", arguments=arguments)["structuredContent"]

    def up(self) -> None:
        started = self.call_stack(action="up", wait_seconds=PATIENCE_SECONDS)
        assert sorted(job["name"] for job in started["jobs"]) == sorted(ENTRIES), started
        for result in (started, self.call_stack(action="status")):
            ready = {job["name"] for job in result["jobs"] if job["ready"]}
            assert ready.issuperset(SERVICES), result

    def down(self) -> None:
        self.call_stack(action="down")

"""The time that the daemon itself takes between two requests to a model."""

import json
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .rig import Rig, Row, ms

ROUNDS = 100
SKILLS = 20
BATCH_SECONDS = 0.2


class Model:
    """Answers Chat Completions requests, one at a time, and notes when each arrives."""

    def __init__(self, rig: Rig, shell: str, more_config: str = "") -> None:
        self.server = socket.create_server(("127.0.0.1", 0))
        self.server.settimeout(30)
        self.rig, self.calls = rig, 0
        rig.configure(
            "max_wakes_per_hour = 1000\nmax_wakes_per_hour_daemon = 1000\n"
            f"[model]\nname = 'm'\nbase_url = 'http://127.0.0.1:{self.server.getsockname()[1]}'\n"
            f"[permissions]\nmode = 'full'\nallow_full = true\n[shell]\nprogram = '{shell}'\n"
            f"{more_config}"
        )

    def receive(self) -> float:
        """Returns when the whole request was there."""
        self.client, _ = self.server.accept()
        with self.client.makefile("rb") as request:
            length, is_for_the_list = 0, request.readline().startswith(b"GET ")
            while (line := request.readline().lower()) != b"\r\n":
                if line.startswith(b"content-length:"):
                    length = int(line.split(b":")[1])
            self.body = request.read(length)
        if is_for_the_list:
            self.client.close()
            return self.receive()
        return time.perf_counter()

    def reply(self, call: dict[str, Any] | None) -> float:
        """Calls the shell, or ends the turn. Returns when it began to send."""
        self.calls += 1
        function = {"name": "shell", "arguments": json.dumps(call)}
        tool_calls = [{"index": 0, "id": f"c{self.calls}", "function": function}]
        delta = {"tool_calls": tool_calls} if call else {"content": "ok"}
        event = json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]})
        head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
        start = time.perf_counter()
        with self.client:
            self.client.sendall(f"{head}data: {event}\n\ndata: [DONE]\n\n".encode())
        return start

    def time_a_prompt(self, conversation: str, cwd: Path | None = None) -> float:
        """From the start of `mw ask` to the arrival of its request."""
        start = time.perf_counter()
        with ask(self.rig, "--conversation", conversation, cwd=cwd):
            arrived = self.receive()
            # A request without tools asks for a summary.
            while b'"tools"' not in self.body:
                self.reply(None)
                self.receive()
            self.reply(None)
        return arrived - start


def ask(rig: Rig, *options: str, cwd: Path | None = None) -> subprocess.Popen[bytes]:
    command, quiet = [rig.program("mw"), "ask", *options, "go on"], subprocess.DEVNULL
    return subprocess.Popen(command, env=rig.env, cwd=cwd, stdin=quiet, stdout=quiet, stderr=quiet)


def shell_call(rig: Rig) -> Iterator[Row]:
    for shell in ("bash", "zsh"):
        model, times = Model(rig, shell), []
        with ask(rig, "--conversation", shell):
            model.receive()
            for _ in range(ROUNDS):
                # A real model takes its time, in which the daemon gets a keeper ready.
                time.sleep(0.01)
                start = model.reply({"command": "true"})
                times.append(model.receive() - start)
            assert model.body.count(b"Exit code 0") == ROUNDS + 1  # One is in a tool's description.
            model.reply(None)
        median = statistics.median(times)
        name = (
            f"A hidden-shell call of `true` in {shell}, from the model's call to the next request"
        )
        yield Row(name, ms(median), "", "≤ 10 ms", median <= 0.010)


def furnished_prompt(rig: Rig) -> Iterator[Row]:
    def medians(model: Model, cwd: Path) -> list[float]:
        """Of a conversation's first prompt, and of its second."""
        keys = [f"{cwd.name}{number}" for number in range(ROUNDS)]
        pairs = [(model.time_a_prompt(key, cwd), model.time_a_prompt(key, cwd)) for key in keys]
        return [statistics.median(times) for times in zip(*pairs, strict=True)]

    bare, checkout = rig.dir / "bare", rig.dir / "checkout"
    bare.mkdir()
    without = medians(Model(rig, "bash"), bare)
    rig.run("git", "init", "-q", str(checkout))
    (checkout / "AGENTS.md").write_text("Use tabs.\n" * 200)
    for number in range(SKILLS):
        skill = checkout / f".agents/skills/skill-{number}"
        skill.mkdir(parents=True)
        head = f"---\nname: {skill.name}\ndescription: {'Does a thing. ' * 15}\n---\n"
        (skill / "SKILL.md").write_text(head + "Do it well.\n" * 300)
    servers = "[mcp.servers.own]\ncommand = ['mw', 'mcp']\n"
    servers += "[mcp.servers.mute]\ncommand = ['sleep', '600']\n"
    model = Model(rig, "bash", servers)
    furnished = medians(model, checkout)
    assert b"own__job_list" in model.body and model.body.count(b"Does a thing. D") > SKILLS
    for which, ours, theirs in zip(("first", "later"), furnished, without, strict=True):
        yield Row(
            f"A {which} prompt to the model's request, in a checkout with {SKILLS} skills "
            "and two MCP servers",
            f"{ms(ours)}, {ours / theirs:.2f} ×",
            f"with none of those {ms(theirs)}",
            "≤ 2 ×",
            ours <= 2 * theirs,
        )


def exit_to_wake(rig: Rig) -> Iterator[Row]:
    model, times = Model(rig, "bash"), []
    with ask(rig):
        model.receive()
        for _ in range(ROUNDS):
            model.reply({"command": "exec cat gate", "background": True})
            model.receive()
            model.reply(None)
            with rig.gate.open("w"):
                time.sleep(0.02)
                start = time.perf_counter()
            times.append(model.receive() - start)
        assert model.body.count(b"[end of notice") == ROUNDS
        model.reply(None)
    median = statistics.median(times)
    ours = f"{ms(median)}, at worst {ms(max(times))}"
    yield Row("A job's exit to its wake request", ours, "", "≤ 20 ms", median <= 0.020)


def line_to_wake(rig: Rig) -> Iterator[Row]:
    model, times = Model(rig, "bash"), []
    with ask(rig):
        model.receive()
        for _ in range(ROUNDS // 4):
            line = "read <gate; echo ready; sleep 600"
            model.reply({"command": line, "watch": {"pattern": "ready"}})
            model.receive()
            model.reply(None)
            with rig.gate.open("w"):
                time.sleep(0.02)
                start = time.perf_counter()
            times.append(model.receive() - start - BATCH_SECONDS)
        assert model.body.count(b"[end of notice") == len(times)
        model.reply(None)
    median, name = statistics.median(times), "A watched line's batch closing to its wake request"
    yield Row(name, f"{ms(median)}, at worst {ms(max(times))}", "", "≤ 20 ms", median <= 0.020)

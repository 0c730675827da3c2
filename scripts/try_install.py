"""Runs a job, a stack and an agent turn with the `mw` in each given directory, in an empty home.

As root, it does so as an unprivileged user.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

NOBODY = 65534
STACK = """
[tasks.first]
run = "echo prepared >note"

[services.second]
run = "cat note; echo on $PORT; sleep 300"
port = "auto"
after = ["first"]
ready = { line = "on [0-9]+" }
"""


class Model(BaseHTTPRequestHandler):
    """Runs one command, and then repeats what that returned."""

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        function = {"name": "shell", "arguments": json.dumps({"command": "echo called"})}
        call = {"tool_calls": [{"index": 0, "id": "c1", "function": function}]}
        delta = {"content": last["content"]} if last["role"] == "tool" else call
        event = json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {event}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def try_out(programs: Path, home: str, port: int) -> None:
    def sh(line: str) -> str:
        env = {"HOME": home, "PATH": f"{programs}:/usr/bin:/bin", "MW_NO_SYSTEMD": "1"}
        env["XDG_RUNTIME_DIR"] = home
        return subprocess.check_output(["sh", "-ec", line], env=env, cwd=home, text=True)

    config = f"[model]\nname = 'm'\nbase_url = 'http://127.0.0.1:{port}'"
    try:
        job = sh("mw run --wait echo ran")
        Path(home, "meanwhile.toml").write_text(STACK)
        stack = sh("mw up >/dev/null 2>&1; mw logs second; mw down >/dev/null")
        sh(f'mkdir -p .config/meanwhile; echo "{config}" >.config/meanwhile/config.toml')
        turn = sh("mw ask go")
    finally:
        sh("mw daemon stop --force")
    if job != "ran\n" or not stack.startswith("prepared\non ") or "| called" not in turn:
        sys.exit(f"{programs}: the job printed {job!r}, the stack {stack!r}, and the turn {turn!r}")
    print(f"A job, a stack and a turn work with {programs}/mw.")


def main() -> None:
    server = HTTPServer(("127.0.0.1", 0), Model)
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for programs in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as home:
            try_out(Path(programs).resolve(), home, server.server_port)


main()

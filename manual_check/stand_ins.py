"""The three things that are not real here: the model, GitHub's `gh` and a push service."""

import json
import os
import queue
import ssl
import threading
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from check.apis import Call, messages

from remote_check.rig import shell

from .pages import Mismatch
from .terminal import PATIENCE_SECONDS

MODEL_PORT = 8601
PUSH_PORT = 8602


def serve(port: int, answer: Callable[[str], str], tls: ssl.SSLContext | None = None) -> None:
    """Answers the body of each POST on loopback, for as long as this process lives."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            reply = answer(self.rfile.read(int(self.headers["content-length"])).decode()).encode()
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = HTTPServer(("127.0.0.1", port), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def receive(source: queue.Queue[str], what: str) -> str:
    try:
        return source.get(timeout=PATIENCE_SECONDS)
    except queue.Empty:
        raise Mismatch(f"waited {PATIENCE_SECONDS} s for {what}") from None


class Model:
    """Streams the replies of the adapters' scripted model, with words in place of its "ok"."""

    def __init__(self) -> None:
        self.requests, self.replies = queue.Queue[str](), queue.Queue[str]()
        serve(MODEL_PORT, self.answer)

    def answer(self, request: str) -> str:
        self.requests.put(request)
        return self.replies.get()

    def call(self, after: str, tool: str, **arguments: object) -> None:
        self.reply(after, Call(f"call_{uuid.uuid4().hex}", tool, arguments), "")

    def say(self, after: str, words: str) -> None:
        self.reply(after, None, words)

    def reply(self, after: str, call: Call | None, words: str) -> None:
        """Answers the next request, whose last message must contain `after`."""
        request = receive(self.requests, "a request to the model")
        last = json.dumps(json.loads(request)["messages"][-1])
        if after not in last:
            raise Mismatch(f"the model expects {after!r}, and got {last}")
        events = messages(call)
        for event in events:
            if "text" in event.get("delta", {}):
                event["delta"]["text"] = words
            if usage := event.get("message", event).get("usage"):
                usage.update(input_tokens=len(request) // 4, output_tokens=20)
        self.replies.put(
            "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        )


class PushService:
    """Takes what the reader's `curl` posts to ntfy.sh, which a .curlrc sends to loopback."""

    def __init__(self, directory: Path) -> None:
        key, certificate = directory / "push.key", directory / "push.pem"
        shell(
            "openssl req -x509 -newkey ed25519 -nodes -subj /CN=ntfy.sh"
            f" -keyout {key} -out {certificate} 2>/dev/null"
        )
        (Path.home() / ".curlrc").write_text(
            f"connect-to = ntfy.sh:443:127.0.0.1:{PUSH_PORT}\ncacert = {certificate}\n"
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self.messages = queue.Queue[str]()
        serve(PUSH_PORT, self.answer, tls)

    def answer(self, message: str) -> str:
        self.messages.put(message)
        return ""

    def next_message(self) -> str:
        return receive(self.messages, "a message to the phone")


class GitHub:
    """A `gh pr checks` that waits to be told what to report."""

    def __init__(self, directory: Path) -> None:
        self.gate = directory / "checks"
        os.mkfifo(self.gate)
        program = directory / "bin/gh"
        program.parent.mkdir()
        program.write_text(
            '#!/bin/sh\n[ "$*" = "pr checks" ] || exit 2\n'
            f'read -r state status <{self.gate}; echo "tests  $state"; exit "$status"\n'
        )
        program.chmod(0o755)
        # Held open for both directions, so that a report never blocks.
        self.reports = os.open(self.gate, os.O_RDWR)

    def report(self, state: str, status: int) -> None:
        os.write(self.reports, f"{state} {status}\n".encode())

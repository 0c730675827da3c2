"""A model server that hands each request to the check, and replies as the check tells it to."""

import contextlib
import json
import queue
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .apis import Call, Json, stream
from .window import tmux

PATIENCE = 45
# How long a request that must not come is waited for.
QUIET = 4


@dataclass
class Request:
    body: Json
    reply: queue.Queue[Call | None] = field(default_factory=queue.Queue)

    def count(self, text: str) -> int:
        return json.dumps(self.body).count(text)

    def ending(self, length: int = 1500) -> str:
        """The end of the conversation, for a failure's report."""
        parts = [self.body.get(key) for key in ("messages", "input", "contents")]
        return json.dumps([part for part in parts if part])[-length:]

    def call(self, tool: str, **arguments: object) -> None:
        self.reply.put(Call(f"call_{uuid.uuid4().hex}", tool, arguments))

    def finish(self) -> None:
        self.reply.put(None)


class Model:
    def __init__(self) -> None:
        requests = self.requests = queue.Queue[Request]()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                if "count_tokens" in self.path:
                    self.send_error(404)
                    return
                request, call = Request(body), None
                # Agents also ask for titles and the like.
                if body.get("tools") and "json_schema" not in str(body.get("text")):
                    requests.put(request)
                    call = request.reply.get()
                self.send_response(200)
                self.send_header("content-type", "text/event-stream")
                self.end_headers()
                self.wfile.write(stream(self.path, call).encode())

            def handle(self) -> None:
                # The agent's window may have been closed.
                with contextlib.suppress(ConnectionError):
                    super().handle()

            def log_message(self, format: str, *args: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def next(self) -> Request:
        request = self.next_within(PATIENCE)
        assert request, f"no request came in {PATIENCE} s\n{tmux('capture-pane', '-p')}"
        return request

    def next_within(self, seconds: float) -> Request | None:
        try:
            return self.requests.get(timeout=seconds)
        except queue.Empty:
            return None

    def settle(self, quiet: float = QUIET) -> Request | None:
        """Ends each turn until none has come for a while. Returns the last request."""
        last = None
        while request := self.next_within(quiet):
            request.finish()
            last = request
        return last

    def assert_idle(self) -> None:
        assert not self.next_within(QUIET), "a request came that should not have"

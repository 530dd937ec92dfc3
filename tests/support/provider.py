"""A scripted model provider on loopback, which the real clients talk to."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    """Server-sent events, or an error status. `cut` ends the stream early: "abruptly" or not."""

    events: list = field(default_factory=list)
    status: int = 200
    headers: dict = field(default_factory=dict)
    error: dict = field(default_factory=lambda: {"message": "scripted failure"})
    cut: str | None = None


def chat(*texts, calls=(), cut=None, finish=None):
    """In the format of OpenAI's chat completions."""

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {
            "id": "c",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "m",
            "choices": [choice],
        }

    events = [chunk({"role": "assistant", "content": text}) for text in texts]
    for index, (name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments}
        call = {"index": index, "id": "same-id", "type": "function", "function": function}
        events.append(chunk({"tool_calls": [call]}))
    if not cut:
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        events += [
            chunk({}, finish or ("tool_calls" if calls else "stop")),
            chunk({}) | {"choices": [], "usage": usage},
        ]
    return Reply(events, cut=cut)


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


@contextmanager
def provider(*replies):
    """Yields its address, and the list that it adds each request's body to."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # keeps connections open, as real providers do

        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            reply = replies[len(requests) - 1]
            if reply.status == 200:
                kind = "text/event-stream"
                body = "".join(map(_frame, reply.events)).encode()
            else:
                kind, body = "application/json", json.dumps({"error": reply.error}).encode()
            self.send_response(reply.status)
            length = len(body) + (1000 if reply.cut == "abruptly" else 0)
            for name, value in {
                "Content-Type": kind,
                "Content-Length": length,
                **reply.headers,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)
            self.close_connection = reply.cut is not None

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}", requests
    finally:
        server.shutdown()
        server.server_close()

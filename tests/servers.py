"""Servers on loopback for tests that need a real socket.

`aimock` is a third party's mock of OpenAI, Anthropic and AG-UI. `Server` sends exactly the frames
that it is given, and sees the client hang up.
"""

import contextlib
import json
import re
import socket
import subprocess
import tempfile
import threading
import urllib.request
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

AIMOCK = Path(__file__).parents[1] / "node_modules" / ".bin" / "aimock"


@dataclass
class Aimock:
    url: str

    def requests(self):
        """The bodies received so far, in OpenAI's format whatever the route."""
        with urllib.request.urlopen(f"{self.url}/__aimock/journal") as response:
            return [entry["body"] for entry in json.load(response)]


@contextlib.contextmanager
def aimock(fixtures, agui=()):
    """Run aimock. OpenAI is at `url + "/v1"`, Anthropic at `url`, AG-UI at `url + "/agui"`."""
    with tempfile.TemporaryDirectory() as folder:
        answers, config = Path(folder, "fixtures.json"), Path(folder, "aimock.json")
        answers.write_text(json.dumps({"fixtures": fixtures}))
        settings = {"llm": {"fixtures": str(answers)}, "agui": {"fixtures": list(agui)}}
        config.write_text(json.dumps({**settings, "strict": True}))
        command = [AIMOCK, "--config", config, "--host", "127.0.0.1", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                found = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)
                yield Aimock(next(filter(None, found))[0])
            finally:
                process.kill()


@dataclass
class Reply:
    """One response. A dict is sent as a server-sent event, and bytes are sent as they are.

    `end` is "clean", "drop" (close in mid-body), "hang" (wait for the client to close) or
    "silent" (hang without even sending the headers).
    """

    frames: list = field(default_factory=list)
    end: str = "clean"
    status: int = 200
    headers: dict = field(default_factory=dict)


def refusal(status, message, headers=(), **details):
    """An error response, which asks the SDKs not to spend time on retries of their own."""
    body = json.dumps({"error": {"message": message, **details}}).encode()
    headers = {"content-type": "application/json", "x-should-retry": "false", **dict(headers)}
    return Reply([body], status=status, headers=headers)


def openai_chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def openai_text(*chunks, finish="stop"):
    """The frames of an answer. With `finish=None` it has no finish reason."""
    frames = [openai_chunk(content=chunk) for chunk in chunks]
    return [*frames, openai_chunk(finish), b"data: [DONE]\n\n"] if finish else frames


def anthropic_block(block, *deltas):
    return [
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
    ]


def anthropic_message(*frames, finish="end_turn", **usage):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 1, **usage}}}
    end = {"type": "message_delta", "delta": {"stop_reason": finish}, "usage": {"output_tokens": 7}}
    return [start, *frames, end, {"type": "message_stop"}] if finish else [start, *frames]


def anthropic_text(*chunks, finish="end_turn"):
    deltas = [{"type": "text_delta", "text": chunk} for chunk in chunks]
    return anthropic_message(*anthropic_block({"type": "text", "text": ""}, *deltas), finish=finish)


def agui_run(*events, **ending):
    ids = {"threadId": "t", "runId": "r"}
    return [{"type": "RUN_STARTED", **ids}, *events, {"type": "RUN_FINISHED", **ids, **ending}]


class Server(ThreadingHTTPServer):
    """`with Server(*replies) as server` answers each POST with the next reply, or else the last.

    `requests` and `headers` hold what came in, and `connections` counts the open sockets.
    """

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = list(replies)
        self.requests, self.headers = [], []
        self._sockets = set()
        self._changed = threading.Condition()

    @property
    def connections(self):
        return len(self._sockets)

    def wait_for(self, condition, timeout=20):
        with self._changed:
            assert self._changed.wait_for(condition, timeout), "the server never saw it happen"

    def wait_until_closed(self):
        self.wait_for(lambda: not self._sockets)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        for connection in tuple(self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def finish_request(self, connection, address):
        self._sockets.add(connection)
        try:
            with contextlib.suppress(ConnectionError):
                super().finish_request(connection, address)
        finally:
            with self._changed:
                self._sockets.remove(connection)
                self._changed.notify_all()

    def reply_to(self, body, headers):
        with self._changed:
            self.requests.append(body)
            self.headers.append(headers)
            self._changed.notify_all()
            return self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["content-length"])
        if len(body := self.rfile.read(length)) < length:
            return
        reply = self.server.reply_to(json.loads(body), self.headers)
        if reply.end != "silent":
            self._send(reply)
        if reply.end == "clean":
            self.wfile.write(b"0\r\n\r\n")
            return
        self.close_connection = True
        if reply.end != "drop":
            self.rfile.read()

    def _send(self, reply):
        self.send_response(reply.status)
        defaults = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        for name, value in (defaults | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for frame in reply.frames:
            if isinstance(frame, dict):
                name = f"event: {frame['type']}\n" if frame.get("type", "").islower() else ""
                frame = f"{name}data: {json.dumps(frame)}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(frame), frame))

    def log_message(self, *arguments):
        pass

"""Loopback servers inside the test process that script replies, or relay them with a fault."""

import json
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx

from tests.support.servers.processes import HOST

HANG_UP = object()
STAY_SILENT = object()


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def json(self):
        return json.loads(self.body)


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: object = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


@contextmanager
def _running(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        server.server_close()


def http_server(answer, tls=None):
    """Yields the port. `answer` gives a `Request` a `Reply`, `HANG_UP` or `STAY_SILENT`."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(Request(self.command, self.path, self.headers, body))
            if reply is STAY_SILENT:
                self.rfile.read()
            elif reply is not HANG_UP:
                data = reply.body
                data = data if isinstance(data, bytes) else json.dumps(data).encode()
                self.send_response(reply.status)
                for name, value in {"Content-Length": len(data), **reply.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_POST = respond  # noqa: N815

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer((HOST, 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    return _running(server)


def forward(request, port):
    headers = {k: v for k, v in request.headers.items() if k.lower() != "host"}
    with httpx.HTTPTransport(verify=False) as transport:
        url = f"http://{HOST}:{port}{request.target}"
        reply = transport.handle_request(
            httpx.Request(request.method, url, headers=headers, content=request.body)
        )
        kept = {k: v for k, v in reply.headers.items() if k.startswith("x-amz")}
        return Reply(reply.status_code, reply.read(), kept)


def relay(port, fault):
    """Yields a port that relays TCP to `port`, and asks `fault` about whatever a client sends.

    The server gets it in any case. `HANG_UP` and `STAY_SILENT` say what becomes of the reply.
    """

    class Handler(socketserver.BaseRequestHandler):
        verdict = None

        def handle(self):
            with socket.create_connection((HOST, port)) as server, suppress(OSError):
                threading.Thread(target=self.relay_replies, args=(server,), daemon=True).start()
                while data := self.request.recv(2**16):
                    self.verdict = self.verdict or fault(data)
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

        def relay_replies(self, server):
            with suppress(OSError):
                while (data := server.recv(2**16)) and self.verdict is not HANG_UP:
                    if self.verdict is not STAY_SILENT:
                        self.request.sendall(data)
                self.request.shutdown(socket.SHUT_RDWR)

    return _running(socketserver.ThreadingTCPServer((HOST, 0), Handler))


@contextmanager
def dead_port(*, silent):
    """A port of ours that refuses connections, or accepts them and never answers."""
    with socket.socket() as held:
        held.bind((HOST, 0))
        if silent:
            held.listen(16)
        yield held.getsockname()[1]

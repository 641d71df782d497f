"""A proxy before an object store, which records requests and lets a test tamper with them."""

import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from tests.support.servers.gateways import HANG_UP, Reply, Request
from tests.support.servers.processes import HOST

_NOT_RELAYED = ("connection", "transfer-encoding", "expect")


class StoreProxy:
    """`tamper(request, forward)` returns a `Reply` or `HANG_UP`. `properties` lead through here."""

    def __init__(self, server, port):
        self.server = server
        self.requests = []
        self.tamper = None
        self.origin = f"http://{HOST}:{port}"
        self.properties = pointed_at(server, port)
        self._lock = threading.Lock()

    def answer(self, request):
        self.requests.append(request)
        return self.tamper(request, self.forward) if self.tamper else self.forward(request)

    def forward(self, request):
        """The GCS emulator ignores conditions, so the ones that we send are enforced here."""
        if not self.server.root.startswith("gs:"):
            return self.relay(request)
        with self._lock:
            if request.query.get("ifGenerationMatch") == "0" and publishes(request):
                key = quote(key_written_by(request), safe="")
                path = f"/storage/v1/b/{self.server.bucket}/o/{key}"
                if self.relay(Request("GET", path, {}, b"")).status == 200:
                    return Reply(412, b"")
            reply = self.relay(request)
        if session := reply.headers.get("Location"):
            through_here = self.origin + request.target
            upload = re.search(r"upload_id=[^&]*", session)[0]
            reply.headers["Location"] = (
                f"{through_here}&{upload}&name={quote(request.json['name'])}"
            )
        return reply

    def relay(self, request):
        # The Host header stays, since S3 signs it.
        headers = {k: v for k, v in request.headers.items() if k.lower() not in _NOT_RELAYED}
        with closing(HTTPConnection(urlsplit(self.server.endpoint).netloc)) as connection:
            connection.request(request.method, request.target, request.body or None, headers)
            reply = connection.getresponse()
            kept = {k: v for k, v in reply.getheaders() if k.lower() not in _NOT_RELAYED}
            return Reply(reply.status, reply.read(), kept)

    @contextmanager
    def losing_reply(self, suffix):
        """Cut the connection once, after the store has published a file with this suffix."""
        lost = []

        def tamper(request, forward):
            reply = forward(request)
            if lost or not (publishes(request) and key_written_by(request).endswith(suffix)):
                return reply
            lost.append(request)
            return HANG_UP

        self.tamper = tamper
        yield
        self.tamper = None
        assert lost, f"no {suffix} file was written"


def pointed_at(server, port):
    """The server's properties, with another port in its endpoint."""
    address = urlsplit(server.endpoint).netloc
    return {k: v.replace(address, f"{HOST}:{port}") for k, v in server.properties.items()}


def publishes(request):
    """Whether the request makes an object appear, on any of the three stores."""
    query = request.query
    if "upload_id" in query:
        return request.method == "PUT" and not request.headers["Content-Range"].endswith("*")
    if request.method == "POST":
        return "uploadId" in query or query.get("uploadType") == "multipart"
    return request.method == "PUT" and "partNumber" not in query and "blockid" not in query


def key_written_by(request):
    if "uploadType" not in request.query:
        return unquote(request.path)
    return request.query.get("name") or re.search(rb'"name": "(.*?)"', request.body)[1].decode()


def is_conditional(request):
    return request.headers["If-None-Match"] == "*" or request.query.get("ifGenerationMatch") == "0"


@contextmanager
def store_proxy(server):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = proxy.answer(Request(self.command, self.path, self.headers, body))
            if reply is HANG_UP:
                self.close_connection = True
                return
            self.send_response_only(reply.status)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            if "content-length" not in map(str.lower, reply.headers):
                self.send_header("Content-Length", len(reply.body))
            self.end_headers()
            self.wfile.write(reply.body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond  # noqa: N815

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server((HOST, 0), Handler) as listener:
        proxy = StoreProxy(server, listener.server_port)
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            listener.shutdown()

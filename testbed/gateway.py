"""An HTTP hop in front of a real server, which records requests and injects faults."""

import http.client
import select
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_PIECE = 16 << 10


class Gateway:
    """`fault` lasts until it is changed, and strikes the requests whose line or short body has `only` in it:

        a status   is the answer                    "html"     a login page is the answer
        "hang"     there is no answer               "trickle"  the reply comes a byte at a time
        "cut"      the reply lacks its last byte    "stall"    the reply stops half way, and stays open
        "deaf"     half of the request is read, and then nothing

    `delay` is how many seconds the same requests wait first. `rate` is the bytes a second that all bodies
    share, as on one slow link. It is a forward proxy too: whatever host a request names, it goes to the
    server behind.
    """

    def __init__(self, target_port, tls=None):
        self.target_port, self.tls = target_port, tls
        self.fault, self.only = None, ""
        self.delay, self.rate = 0, None
        self._busy_until, self._lock = 0, threading.Lock()
        self.requests = []  # ("METHOD path", headers, body)
        self.port, self.server = 0, None
        self.connections = []
        self.closed = threading.Event()
        self.listen()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def listen(self):
        self.server = _Server(("127.0.0.1", self.port), _Handler)
        self.server.gateway, self.port = self, self.server.server_port
        if self.tls:
            self.server.socket = self.tls.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def carry(self, size):
        """Waits until the link has had the time for so many bytes."""
        if self.rate:
            with self._lock:
                self._busy_until = due = max(self._busy_until, time.monotonic()) + size / self.rate
            self.closed.wait(due - time.monotonic())

    def set(self, fault, only="", delay=0):
        """Also takes "refuse"."""
        self.fault, self.only, self.delay = fault, only, delay
        if fault == "refuse" and self.server:
            self.server.shutdown()
            self.server.server_close()
            self.server = None
            self.drop_connections()
        elif fault != "refuse" and not self.server:
            self.listen()

    def drop_connections(self):
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def seen(self, part):
        return [request for request in self.requests if part in request[0]]

    def lookups(self):
        """The keys that a compile waited for."""
        asked = [
            body.decode()
            for line, _, body in self.seen("/api/v1/batch/")
            if "prefetch=1" not in line and ",only" not in line
        ]
        return [keys for keys in asked if "~meta" not in keys]

    def close(self):
        self.closed.set()
        self.set("refuse")


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    block_on_close = False

    def handle_error(self, *_):
        pass  # A client that has given up.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        gateway = self.server.gateway
        gateway.connections.append(self.connection)
        line = f"{self.command} {self.path}"
        size = int(self.headers.get("Content-Length", 0))
        if gateway.fault == "deaf" and gateway.only in line:
            gateway.requests.append((line, self.headers, self.receive(size // 2)))
            self.hang()
            return
        body = self.receive(size)
        if len(body) < size:  # The client has given up.
            self.close_connection = True
            return
        gateway.requests.append((line, self.headers, body))
        is_struck = gateway.only in line or gateway.only.encode() in body[:4096]
        fault = gateway.fault if is_struck else None
        if is_struck:
            gateway.closed.wait(gateway.delay)
        if fault == "hang":
            self.hang()
        elif fault == "html":
            self.reply(200, b"<html>Please log in</html>")
        elif isinstance(fault, int):
            self.reply(fault, f"injected fault for {self.headers.get('Authorization')}".encode())
        else:
            behind = http.client.HTTPConnection("127.0.0.1", gateway.target_port, timeout=60)
            path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
            behind.request(self.command, path, body, dict(self.headers))
            response = behind.getresponse()
            own = [header for header in response.getheaders() if header[0].startswith("Cacheserver-")]
            self.reply(response.status, response.read(), fault, own)
            behind.close()

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def receive(self, size):
        pieces = []
        while size and (piece := self.rfile.read(min(size, _PIECE))):
            self.server.gateway.carry(len(piece))
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def send(self, body):
        for start in range(0, len(body), _PIECE):
            piece = body[start : start + _PIECE]
            self.server.gateway.carry(len(piece))
            self.wfile.write(piece)

    def hang(self):
        self.server.gateway.closed.wait(120)
        self.close_connection = True

    def do_CONNECT(self):
        self.server.gateway.requests.append((f"CONNECT {self.path}", self.headers, b""))
        with socket.create_connection(("127.0.0.1", self.server.gateway.target_port)) as behind:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: behind, behind: self.connection}
            while (ready := select.select(list(other), [], [], 60)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)
        self.close_connection = True

    def reply(self, status, body, fault=None, headers=()):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if fault == "cut":
            self.wfile.write(body[:-1])
            self.close_connection = True
        elif fault == "stall":
            self.send(body[: len(body) // 2])
            self.hang()
        elif fault == "trickle":
            for index in range(len(body)):
                self.wfile.write(body[index : index + 1])
                if self.server.gateway.closed.wait(0.4):
                    return
        else:
            self.send(body)

    def log_message(self, *_):
        pass

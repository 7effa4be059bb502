"""A loopback link in front of a server, which can be slow, down, silent or unreliable."""

import asyncio
import base64
import random
import re
import threading
from collections import Counter
from urllib.parse import parse_qs, urlsplit

import uvloop

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE|PROPFIND|MKCOL) (/\S*) HTTP/1")
_PACED_PIECE = 16 << 10


def _reply(status, body):
    return f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def s3_error(status, code, message):
    return _reply(f"{status} Error", f"<Error><Code>{code}</Code><Message>{message}</Message></Error>")


def _empty_page(target):
    """A listing page that has no objects, and says that more follow. MinIO's token is a key in base64."""
    query = parse_qs(urlsplit(target).query)
    token = base64.b64encode(query.get("start-after", query["prefix"])[0].encode()).decode()
    fields = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
    return _reply("200 OK", f"<ListBucketResult>{fields}</ListBucketResult>")


class Link:
    """`round_trip` is in seconds, and opening a connection costs one. The rest may be changed in use:

    `mode`: "up", "down" (connections are dropped) or "silent" (requests vanish).
    `failing`: the share of requests that are throttled, dropped, or carried out with the reply lost.
    `rate`: the bytes a second that each connection carries each way, or None for no limit.
    `broken`: maps a pattern for "METHOD /target" to the reply that such requests always get, such as an
    `s3_error`, or to None if they are never answered.
    `empty_pages`: whether every S3 listing starts with an empty page.
    """

    def __init__(self, port, round_trip=0.0, failing=0.0, seed=0, rate=None):
        self.target, self.round_trip, self.failing = port, round_trip, failing
        self.mode, self.rate = "up", rate
        self.broken = {}
        self.empty_pages = False
        self.requests = Counter()
        self.random = random.Random(seed)
        self.ends = set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.loop = uvloop.new_event_loop()
        self._server = self.loop.run_until_complete(
            self.loop.create_server(lambda: _Client(self), "127.0.0.1", 0)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self._server.close)
        self.cut()
        self.loop.call_soon_threadsafe(self.loop.call_later, 0.01, self.loop.stop)
        self._thread.join()
        for task in asyncio.all_tasks(self.loop):  # Those that were still pacing a reply.
            task.cancel()
        self.loop.run_until_complete(asyncio.sleep(0.01))
        self.loop.close()

    def cut(self):
        """Drops every open connection."""
        self.loop.call_soon_threadsafe(lambda: [end.transport.abort() for end in list(self.ends)])


class _End(asyncio.Protocol):
    """What arrives here leaves by the other end, in order, half a round trip later."""

    def __init__(self, link):
        self.link, self.other, self.open_at = link, None, 0
        self.queue = asyncio.Queue()
        self.writable = asyncio.Event()
        self.writable.set()

    def connection_made(self, transport):
        self.transport = transport
        self.link.ends.add(self)

    def data_received(self, data):
        due = max(self.link.loop.time(), self.open_at) + self.link.round_trip / 2
        self.queue.put_nowait((due, data))
        if self.queue.qsize() == 64:
            self.transport.pause_reading()

    def connection_lost(self, _):
        self.link.ends.discard(self)
        self.writable.set()
        self.queue.put_nowait((0, None))

    def pause_writing(self):
        self.writable.clear()

    def resume_writing(self):
        self.writable.set()

    async def forward(self):
        while True:
            due, data = await self.queue.get()
            if (wait := due - self.link.loop.time()) > 0:
                await asyncio.sleep(wait)
            await self.other.writable.wait()
            if data is None or self.other.transport.is_closing():
                self.other.transport.close()
                return
            if rate := self.link.rate:
                await self.write_slowly(data, rate)
            else:
                self.other.transport.write(data)
            if self.queue.empty() and not self.transport.is_closing():
                self.transport.resume_reading()

    async def write_slowly(self, data, rate):
        due = self.link.loop.time()
        for start in range(0, len(data), _PACED_PIECE):
            piece = data[start : start + _PACED_PIECE]
            due += len(piece) / rate
            await asyncio.sleep(due - self.link.loop.time())
            if self.other.transport.is_closing():
                return
            self.other.transport.write(piece)


class _Server(_End):
    losing = False

    def data_received(self, data):
        if self.losing and not data.startswith(b"HTTP/1.1 100"):
            self.transport.abort()
        else:
            super().data_received(data)


class _Client(_End):
    ignored = False

    def connection_made(self, transport):
        super().connection_made(transport)
        self.other = _Server(self.link)
        self.other.other = self
        self.open_at = self.link.loop.time() + self.link.round_trip
        self.task = asyncio.ensure_future(self.run())

    async def run(self):
        try:
            await self.link.loop.create_connection(lambda: self.other, "127.0.0.1", self.link.target)
        except OSError:
            self.transport.abort()
        else:
            await asyncio.gather(self.forward(), self.other.forward())

    def data_received(self, data):
        link = self.link
        if request := _REQUEST.match(data):
            self.start_request(request[1].decode(), request[2].decode())
        if link.mode == "down":
            self.transport.abort()
        if link.mode == "up" and not self.ignored and not self.transport.is_closing():
            super().data_received(data)

    def start_request(self, method, target):
        link, is_listing = self.link, "list-type=" in target
        link.requests["LIST" if is_listing else method] += 1
        for pattern, reply in list(link.broken.items()):
            if re.search(pattern, f"{method} {target}"):
                self.answer(reply)
                return
        if link.empty_pages and is_listing and "continuation-token=" not in target:
            self.answer(_empty_page(target))
        elif link.random.random() < link.failing:
            match link.random.choice(("throttle", "drop", "lose reply")):
                case "throttle":
                    self.answer(s3_error(503, "SlowDown", "Slow down."))
                case "drop":
                    self.transport.abort()
                case "lose reply":
                    self.other.losing = True

    def answer(self, reply):
        self.ignored = True
        if reply:
            self.transport.write(reply)
            self.transport.close()

"""A loopback link in front of a server, which can be slow, down, silent or unreliable."""

import asyncio
import random
import re
import threading
from collections import Counter

import uvloop

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE|PROPFIND|MKCOL) (/\S*) HTTP/1")
_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Slow down.</Message></Error>"
_THROTTLED = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (
    len(_SLOW_DOWN),
    _SLOW_DOWN,
)


class Link:
    """`round_trip` is in seconds, and opening a connection costs one. The rest may be changed in use:

    `mode`: "up", "down" (connections are dropped) or "silent" (requests vanish).
    `failing`: the share of requests that are throttled, dropped, or carried out with the reply lost.
    """

    def __init__(self, port, round_trip=0.0, failing=0.0, seed=0):
        self.target, self.round_trip, self.failing = port, round_trip, failing
        self.mode = "up"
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
            self.other.transport.write(data)
            if self.queue.empty() and not self.transport.is_closing():
                self.transport.resume_reading()


class _Server(_End):
    losing = False

    def data_received(self, data):
        if self.losing and not data.startswith(b"HTTP/1.1 100"):
            self.transport.abort()
        else:
            super().data_received(data)


class _Client(_End):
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
        link, fault = self.link, None
        if request := _REQUEST.match(data):
            link.requests["LIST" if b"list-type=" in request[2] else request[1].decode()] += 1
            if link.random.random() < link.failing:
                fault = link.random.choice(("throttle", "drop", "lose reply"))
        if fault == "throttle":
            self.transport.write(_THROTTLED)
            self.transport.close()
        elif fault == "drop" or link.mode == "down":
            self.transport.abort()
        elif link.mode == "up":
            self.other.losing |= fault == "lose reply"
            super().data_received(data)

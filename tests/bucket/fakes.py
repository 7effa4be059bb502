"""A clock and an object store that the tests control."""

import asyncio
import bisect
import re

from cacheserver.remote.objects import GoneError, ObjectInfo, Page, StoreError

_PIECE_SIZE = 256 << 10


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now


class FakeBucket:
    def __init__(self, clock, page_size=1000):
        self.clock, self.page_size = clock, page_size
        self.objects = {}  # name -> (data, modified)
        self.late = []  # Writes that were reported as failed, and may yet land.

    def land(self, name, data):
        self.objects[name] = data, self.clock()


class FakeStore:
    """One replica's way to a bucket. With `chance`, a share of its requests fail before or after
    they take effect, and each lets other tasks run in the middle. These may be set in use:

    `rate`: the bytes a second of each stream, in real time.
    `broken`: maps a pattern for "VERB name" to "error" or "silence", which such requests always get.
    `empty_pages`: whether an empty page comes before each page of a listing.
    """

    def __init__(self, bucket, chance=None, failing=0.0):
        self.bucket, self.chance, self.failing = bucket, chance, failing
        self.clock_error = self.skew = 0.0
        self.requests, self.listed = [], 0
        self.rate, self.broken, self.empty_pages = None, {}, False

    def clock(self):
        return self.bucket.clock() + self.clock_error

    async def _send(self, verb, name):
        self.requests.append((verb, name))
        while fault := next(
            (how for what, how in self.broken.items() if re.search(what, f"{verb} {name}")), None
        ):
            if fault == "error":
                raise StoreError("injected for good")
            await asyncio.sleep(0.01)

    async def _travel(self):
        if self.chance:
            for _ in range(self.chance.randrange(3)):
                await asyncio.sleep(0)
            if self.chance.random() < self.failing / 2:
                raise StoreError("injected")
        self.skew = -self.clock_error

    async def put(self, name, parts):
        await self._send("PUT", name)
        data = b"".join(part if isinstance(part, bytes) else (part.seek(0), part.read())[1] for part in parts)
        try:
            await self._travel()
        except StoreError:
            if "/packs/" in name:
                self.bucket.late.append((name, data))
            raise
        self.bucket.land(name, data)
        await self._travel()

    async def get(self, name, offset=0, size=None):
        await self._send("GET", name)
        await self._travel()
        found = self.bucket.objects.get(name)
        await self._travel()
        return found and found[0][offset:][:size]

    async def stream(self, name, offset, size):
        if (data := await self.get(name, offset, size)) is None:
            raise GoneError
        step = max(int(self.rate / 50), 1) if self.rate else _PIECE_SIZE
        for start in range(0, len(data), step):
            piece = data[start : start + step]
            await asyncio.sleep(len(piece) / self.rate if self.rate else 0)
            yield piece

    async def page(self, prefix, after, token):
        """A token is "empty" or "full", for the page that it follows, and the last name so far."""
        await self._send("LIST", prefix)
        last_page, _, after = (token or f"full {after}").partition(" ")
        if self.empty_pages and last_page == "full":
            return Page([], f"empty {after}")
        await self._travel()
        objects = self.bucket.objects
        names = sorted(name for name in objects if name.startswith(prefix))
        rest = names[bisect.bisect_right(names, after) :]
        page = [
            ObjectInfo(name, len(objects[name][0]), objects[name][1])
            for name in rest[: self.bucket.page_size]
        ]
        await self._travel()
        self.listed += len(page)
        return Page(page, f"full {page[-1].name}" if len(rest) > len(page) else None)

    async def delete(self, name):
        await self._send("DELETE", name)
        await self._travel()
        self.bucket.objects.pop(name, None)
        await self._travel()

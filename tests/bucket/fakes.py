"""A clock and an object store that the tests control."""

import asyncio
import bisect

from cacheserver.remote.objects import ObjectInfo, StoreError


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
    they take effect, and each lets other tasks run in the middle."""

    def __init__(self, bucket, chance=None, failing=0.0):
        self.bucket, self.chance, self.failing = bucket, chance, failing
        self.clock_error = self.skew = 0.0
        self.requests = []

    def clock(self):
        return self.bucket.clock() + self.clock_error

    async def _travel(self):
        if self.chance:
            for _ in range(self.chance.randrange(3)):
                await asyncio.sleep(0)
            if self.chance.random() < self.failing / 2:
                raise StoreError("injected")
        self.skew = -self.clock_error

    async def put(self, name, parts):
        self.requests.append(("PUT", name))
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
        self.requests.append(("GET", name))
        await self._travel()
        found = self.bucket.objects.get(name)
        await self._travel()
        return found and found[0][offset:][:size]

    async def page(self, prefix, after):
        self.requests.append(("LIST", prefix))
        await self._travel()
        objects = self.bucket.objects
        names = sorted(name for name in objects if name.startswith(prefix))
        rest = names[bisect.bisect_right(names, after) :]
        page = [
            ObjectInfo(name, len(objects[name][0]), objects[name][1])
            for name in rest[: self.bucket.page_size]
        ]
        await self._travel()
        return page, len(rest) > len(page)

    async def delete(self, name):
        self.requests.append(("DELETE", name))
        await self._travel()
        self.bucket.objects.pop(name, None)
        await self._travel()

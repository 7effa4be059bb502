"""What checkpoints and key maps share: each generation is a folder of numbered parts.

A newer one replaces it. The head is written last, and a folder without one is ignored.
"""

from functools import partial
from typing import NamedTuple

from cacheserver.remote import names
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.objects import ObjectInfo, pages, persist

_KEPT = 2
_ABANDONED_SECONDS = 6 * 3600


class Staleness(NamedTuple):
    seconds: float  # Since anything was written. A folder that is unfinished counts too.
    packs: int  # Those that are newer than the last finished folder.


class Generations:
    def __init__(self, bucket: Bucket, prefix: str, ttl: float) -> None:
        self._bucket = bucket
        self._objects = bucket.objects
        self._prefix = prefix
        self._ttl = ttl
        self.size = 0

    def new_folder(self) -> str:
        return names.new_folder(self._prefix, self._bucket.now())

    async def finished_folders(self) -> list[str]:
        """The newest first."""
        return _finished(await self._list())

    async def put(self, name: str, data: bytes) -> None:
        await persist(partial(self._objects.put, name, [data]), attempts=6)
        self.size += len(data)

    async def tidy(self) -> Staleness:
        """Deletes the folders that are no longer of use, and says how far behind the newest is."""
        folders, now = await self._list(), self._bucket.now()
        times = {folder: max(part.modified for part in parts.values()) for folder, parts in folders.items()}
        finished = _finished(folders)
        for folder, parts in folders.items():
            if folder in finished:
                lifetime = self._ttl if folder in finished[:_KEPT] else 0
            else:
                lifetime = _ABANDONED_SECONDS
            if now - times[folder] >= lifetime:
                for part in sorted(parts, reverse=True):  # The head first.
                    await self._objects.delete(parts[part].name)
                    self.size -= parts[part].size
        since = times[finished[0]] if finished else 0
        newer = sum([pack.modified > since async for pack in self._bucket.store.catalog.packs()])
        return Staleness(now - max(times.values(), default=0), newer)

    async def _list(self) -> dict[str, dict[str, ObjectInfo]]:
        folders: dict[str, dict[str, ObjectInfo]] = {}
        async for page in pages(self._objects, self._prefix):
            for each in page:
                if parsed := names.parse_part(each.name):
                    folders.setdefault(parsed[0], {})[parsed[1]] = each
        self.size = sum(part.size for parts in folders.values() for part in parts.values())
        return folders


def _finished(folders: dict[str, dict[str, ObjectInfo]]) -> list[str]:
    return sorted((folder for folder, parts in folders.items() if names.HEAD in parts), reverse=True)

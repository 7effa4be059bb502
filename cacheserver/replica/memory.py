"""The memory tier: whole, verified entries, least recently used first out."""

from collections import OrderedDict

from cacheserver.model.records import Content, Encoding

_OVERHEAD = 500  # The dictionary's item and the key's objects.


class MemoryTier:
    """It is keyed by content, so nothing in it can go stale: the index decides what a key means."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._entries: OrderedDict[tuple[bytes, bytes, int], bytes] = OrderedDict()

    def get(self, content: Content, zstd: bool) -> bytes | None:
        """`zstd`: the entry is left compressed."""
        name = content.digest, content.envelope, Encoding.PLAIN if zstd else content.encoding
        entry = self._entries.get(name)
        if entry is not None:
            self._entries.move_to_end(name)
        return entry

    def add(self, content: Content, zstd: bool, entry: bytes) -> None:
        name = content.digest, content.envelope, Encoding.PLAIN if zstd else content.encoding
        room = len(entry) + len(content.envelope) + _OVERHEAD
        if room > self.size or name in self._entries:
            return
        self._entries[name] = entry
        self.used += room
        while self.used > self.size:
            (_, envelope, _), oldest = self._entries.popitem(last=False)
            self.used -= len(oldest) + len(envelope) + _OVERHEAD

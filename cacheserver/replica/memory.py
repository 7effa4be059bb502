"""The memory tier: whole, verified entries, least recently used first out."""

from collections import OrderedDict

from cacheserver.model.records import Content

_OVERHEAD = 500  # The dictionary's slot and the key's objects.


class MemoryTier:
    """It is keyed by content, so nothing in it can go stale: the index decides what a key means."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._entries: OrderedDict[tuple[bytes, bytes, int], bytes] = OrderedDict()

    def get(self, content: Content) -> bytes | None:
        name = content[:3]
        entry = self._entries.get(name)
        if entry is not None:
            self._entries.move_to_end(name)
        return entry

    def add(self, content: Content, entry: bytes) -> None:
        name = content[:3]
        room = len(entry) + len(content.envelope) + _OVERHEAD
        if room > self.size or name in self._entries:
            return
        self._entries[name] = entry
        self.used += room
        while self.used > self.size:
            (_, envelope, _), oldest = self._entries.popitem(last=False)
            self.used -= len(oldest) + len(envelope) + _OVERHEAD

"""Chooses the blob that leaves the disk next. The server and the simulator both run this code."""

from array import array
from collections.abc import Container, Iterable, Iterator

from cacheserver.protocol.scopes import RefKind
from cacheserver.traffic import Kind

POLICIES = ("lru",)
DEFAULT_POLICY = "lru"

LONG_LIVED = 1
REF_KINDS: tuple[RefKind, ...] = ("default", "branch", "pull", "queue", "tag", "other")


def traits(kind: Kind, ref_kind: RefKind, long_lived: bool) -> int:
    """Bit 0: long-lived; bits 1-2: the kind of entry; bits 3-5: the kind of ref. The values are stored."""
    return long_lived | kind << 1 | REF_KINDS.index(ref_kind) << 3


class Evictor:
    def __init__(self, policy: str, capacity: int, *, backed: bool, short_share: float) -> None:
        self._short_limit = capacity * short_share
        self._short_bytes = 0
        self._queues: tuple[dict[int, None], ...] = ({}, {})
        self._size = array("q")
        self._used = array("d")

    def add(self, slot: int, size: int, compile_ms: int, traits: int, now: float) -> None:
        while len(self._size) <= slot:
            self._size.append(0)
            self._used.append(0)
        self._size[slot], self._used[slot] = size, now
        self._queues[traits & LONG_LIVED][slot] = None
        if not traits & LONG_LIVED:
            self._short_bytes += size

    def hit(self, slot: int, traits: int, now: float) -> None:
        traits |= slot in self._queues[LONG_LIVED]
        self.remove(slot)
        self.add(slot, self._size[slot], 0, traits, now)

    def remove(self, slot: int) -> None:
        if slot in self._queues[0]:
            self._short_bytes -= self._size[slot]
        for queue in self._queues:
            queue.pop(slot, None)

    def evict(self, now: float, pinned: Container[int], incoming_short: int) -> tuple[int, float] | None:
        over = self._short_bytes + incoming_short > self._short_limit
        heads = [next((s for s in queue if s not in pinned), 0) for queue in self._queues[: 1 if over else 2]]
        slot = min(filter(None, heads), key=self._used.__getitem__, default=0)
        if not slot:
            return None
        self.remove(slot)
        return slot, now - self._used[slot]

    def snapshot(self) -> Iterator[bytes]:
        yield b""

    def load(self, rows: Iterable[tuple[int, int, int, int, float]], saved: bytes | None) -> Iterator[None]:
        for row in sorted(rows, key=lambda row: row[4]):
            self.add(*row)
        yield

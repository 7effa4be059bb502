"""Well-known policies that the simulator measures ours against. They know no share and no pinned blob."""

from collections import OrderedDict
from collections.abc import Container

Queue = OrderedDict[int, int]  # From a slot to its recent hits, oldest first.


class Fifo:
    def __init__(self, capacity: int, blob_of: list[int]) -> None:
        self._queue: Queue = OrderedDict()

    def add(self, slot: int, size: int, compile_ms: int, traits: int, now: float) -> None:
        self._queue[slot] = 0

    def hit(self, slot: int, traits: int, now: float) -> None:
        pass

    def remove(self, slot: int) -> None:
        del self._queue[slot]

    def evict(self, now: float, pinned: Container[int], incoming_short: int) -> tuple[int, float] | None:
        return (self._queue.popitem(last=False)[0], 0.0) if self._queue else None


class Sieve(Fifo):
    """A hand moves from old to new, spares what was hit since it last came by, and then starts again."""

    def __init__(self, capacity: int, blob_of: list[int]) -> None:
        super().__init__(capacity, blob_of)
        self._passed: Queue = OrderedDict()  # Behind the hand; `_queue` is ahead of it.

    def hit(self, slot: int, traits: int, now: float) -> None:
        (self._queue if slot in self._queue else self._passed)[slot] = 1

    def remove(self, slot: int) -> None:
        del (self._queue if slot in self._queue else self._passed)[slot]
        self._wrap()

    def evict(self, now: float, pinned: Container[int], incoming_short: int) -> tuple[int, float] | None:
        while self._queue:
            slot, was_hit = self._queue.popitem(last=False)
            if was_hit:
                self._passed[slot] = 0
            self._wrap()
            if not was_hit:
                return slot, 0.0
        return None

    def _wrap(self) -> None:
        if not self._queue:
            self._queue, self._passed = self._passed, self._queue


class S3Fifo(Fifo):
    """New blobs wait in a small queue, a tenth of the capacity. Those hit twice there move to the main one,
    as does one that comes back while it is still remembered."""

    def __init__(self, capacity: int, blob_of: list[int]) -> None:
        super().__init__(capacity, blob_of)
        self._blob_of = blob_of  # A slot is used again, so what is remembered is the blob.
        self._main_limit = capacity - capacity // 10
        self._small: Queue = OrderedDict()
        self._sizes: dict[int, int] = {}
        self._ghosts: OrderedDict[int, int] = OrderedDict()
        self._main_bytes = self._ghost_bytes = 0

    def add(self, slot: int, size: int, compile_ms: int, traits: int, now: float) -> None:
        self._sizes[slot] = size
        if remembered := self._ghosts.pop(self._blob_of[slot], 0):
            self._ghost_bytes -= remembered
            self._enter_main(slot)
        else:
            self._small[slot] = 0

    def hit(self, slot: int, traits: int, now: float) -> None:
        queue = self._small if slot in self._small else self._queue
        queue[slot] = min(queue[slot] + 1, 3)

    def remove(self, slot: int) -> None:
        if self._small.pop(slot, None) is None:
            del self._queue[slot]
            self._main_bytes -= self._sizes[slot]

    def evict(self, now: float, pinned: Container[int], incoming_short: int) -> tuple[int, float] | None:
        while self._small and self._main_bytes <= self._main_limit:
            slot, hits = self._small.popitem(last=False)
            if hits < 2:
                self._remember(slot)
                return slot, 0.0
            self._enter_main(slot)
        while self._queue:
            slot, hits = self._queue.popitem(last=False)
            if not hits:
                self._main_bytes -= self._sizes[slot]
                return slot, 0.0
            self._queue[slot] = hits - 1
        return None

    def _enter_main(self, slot: int) -> None:
        self._queue[slot] = 0
        self._main_bytes += self._sizes[slot]

    def _remember(self, slot: int) -> None:
        self._ghosts[self._blob_of[slot]] = self._sizes[slot]
        self._ghost_bytes += self._sizes[slot]
        while self._ghost_bytes > self._main_limit:
            self._ghost_bytes -= self._ghosts.popitem(last=False)[1]


REFERENCE_POLICIES = {"fifo": Fifo, "sieve": Sieve, "s3fifo": S3Fifo}

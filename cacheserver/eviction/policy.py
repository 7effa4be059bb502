"""What a policy is, what a miss costs, and the two classic policies."""

from math import log2, sqrt
from typing import Any

from cacheserver.eviction.columns import Columns

# One ranged GET from S3 in the same region.
FETCH_MS = 30
FETCH_BYTES_PER_MS = 80_000

# Milliseconds saved for each byte kept. Real compiles rarely pass the upper bound, and a time beyond it
# buys no more time on disk.
MIN_DENSITY, MAX_DENSITY = 2.0**-23, 1.0


def fetch_ms(size: int) -> float:
    return FETCH_MS + size / FETCH_BYTES_PER_MS


def density(size: int, compile_ms: int, backed: bool) -> float:
    """What a miss would cost, for each byte."""
    # An unknown time is guessed: 3 s for 64 KiB, and more for more.
    found = (fetch_ms(size) if backed else compile_ms or 12 * sqrt(size)) / size
    return MAX_DENSITY if found > MAX_DENSITY else found if found > MIN_DENSITY else MIN_DENSITY


class Policy:
    """Sorts blobs into queues and scores their heads; the lowest goes. Left as it is, this is LRU."""

    def __init__(self, columns: Columns, backed: bool) -> None:
        self._columns = columns
        self._backed = backed

    def arrive(self, slot: int) -> int:
        """A blob is new to the policy. Returns its queue."""
        return 0

    def reuse(self, slot: int, traits: int, idle: int) -> int:
        """A blob was hit by a request with these traits, after `idle` ticks. Returns its queue."""
        return 0

    def leave(self, slot: int, score: float | None) -> None:
        """A blob is evicted with this score, or removed."""

    def requeue(self, slot: int) -> None:
        """A blob goes to the back of its queue with no hit, because it is pinned."""

    def queue(self, slot: int) -> int:
        """Below MAX_QUEUES / 2."""
        return 0

    def score(self, slot: int) -> float:
        return self._columns.tick[slot]

    def scores_fell(self) -> bool:
        """Asked before each eviction."""
        return False

    def learned(self) -> Any:
        """What it knows beyond the columns, for msgpack."""
        return None

    def recall(self, learned: Any) -> None:
        pass


class Gdsf(Policy):
    """Greedy-Dual-Size-Frequency: the score is uses × density, plus the floor at the last use (the note).

    The floor is the score of the last victim. The product is rounded to 8 steps for each doubling, and each
    step is a queue.
    """

    _STEPS = 8
    _WORTH = tuple(MIN_DENSITY * 2 ** (step / 8) for step in range(32 * 8))

    def __init__(self, columns: Columns, backed: bool) -> None:
        super().__init__(columns, backed)
        self._floor = 0.0

    def arrive(self, slot: int) -> int:
        self._columns.note[slot] = self._floor
        return self.queue(slot)

    def reuse(self, slot: int, traits: int, idle: int) -> int:
        return self.arrive(slot)

    def requeue(self, slot: int) -> None:
        self.arrive(slot)

    def leave(self, slot: int, score: float | None) -> None:
        if score is not None and score > self._floor:
            self._floor = score

    def queue(self, slot: int) -> int:
        columns = self._columns
        worth = (columns.hits[slot] + 1) * density(columns.size[slot], columns.compile_ms[slot], self._backed)
        return round(self._STEPS * log2(worth / MIN_DENSITY))

    def score(self, slot: int) -> float:
        return self._columns.note[slot] + self._WORTH[self._columns.queue[slot] >> 1]

    def learned(self) -> float:
        return self._floor

    def recall(self, learned: float) -> None:
        self._floor = learned

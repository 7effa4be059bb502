"""The `payoff` policy: evicts the blob that is expected to save the least time for the room that it takes.

    score = what a miss would cost ÷ size × the hit rate of blobs of its group and age

The rates are learned from the traffic. A group is the kind of ref that last used the blob, whether the blob
is long-lived, and whether it has been hit. The note is the first factor.
"""

import zlib
from array import array
from collections import deque
from itertools import chain
from math import frexp

from cacheserver.eviction.columns import Columns
from cacheserver.eviction.policy import Policy, density
from cacheserver.eviction.reuse import STEPS, hit_rates, step_of
from cacheserver.eviction.traits import KIND_BITS, LONG_LIVED, MANIFEST, REF_SHIFT

_GROUPS = 32
_SAMPLE = 1024
HALF_LIFE = 256  # Of what was learned, in ticks for each blob held.
MANIFEST_BOOST = 1
NEIGHBOURS = 4


class Payoff(Policy):
    def __init__(self, columns: Columns, backed: bool) -> None:
        super().__init__(columns, backed)
        self._hits = [[0.0] * STEPS for _ in range(_GROUPS)]
        self._cut = [[0.0] * STEPS for _ in range(_GROUPS)]
        self._rates = [hit_rates([0.0] * STEPS, [0.0] * STEPS, STEPS)] * _GROUPS
        self._learned_at = self._learn_at = self._rescore_at = 0
        self._recent: deque[float] = deque(maxlen=NEIGHBOURS)

    def arrive(self, slot: int) -> None:
        columns = self._columns
        worth = 2.0 ** frexp(density(columns.size[slot], columns.compile_ms[slot], self._backed))[1]
        if columns.traits[slot] & KIND_BITS == MANIFEST:
            worth = max((worth, *self._recent)) * MANIFEST_BOOST
        else:
            self._recent.append(worth)
        columns.note[slot] = worth

    def reuse(self, slot: int) -> None:
        columns = self._columns
        self._hits[columns.queue[slot] >> 1 & _GROUPS - 1][step_of(columns.clock - columns.tick[slot])] += 1

    def leave(self, slot: int, score: float | None) -> None:
        columns = self._columns
        self._cut[columns.queue[slot] >> 1 & _GROUPS - 1][step_of(columns.clock - columns.tick[slot])] += 1

    def queue(self, slot: int) -> int:
        columns = self._columns
        traits = columns.traits[slot]
        group = traits >> REF_SHIFT << 2 | (traits & LONG_LIVED) << 1 | (columns.hits[slot] > 0)
        return (frexp(columns.note[slot])[1] + 24) * _GROUPS + group

    def score(self, slot: int) -> float:
        columns = self._columns
        rates = self._rates[columns.queue[slot] >> 1 & _GROUPS - 1]
        return columns.note[slot] * rates[step_of(columns.clock - columns.tick[slot])]

    def scores_fell(self) -> bool:
        clock, count = self._columns.clock, self._columns.count
        if clock < self._rescore_at:
            return False
        self._rescore_at = clock + 16 + count // 16
        if clock >= self._learn_at:
            self._learn()
            self._learned_at, self._learn_at = clock, clock + 512 + count // 2
        return True

    def _learn(self) -> None:
        columns = self._columns
        waiting = [list(cut) for cut in self._cut]
        stride = len(columns.size) // _SAMPLE | 1
        for slot in range(columns.clock % stride, len(columns.size), stride):
            if columns.size[slot]:
                waiting[columns.queue[slot] >> 1 & _GROUPS - 1][
                    step_of(columns.clock - columns.tick[slot])
                ] += stride
        keep = 0.5 ** ((columns.clock - self._learned_at) / (HALF_LIFE * (columns.count + 64)))
        for group in range(_GROUPS):
            if any(waiting[group]):
                self._rates[group] = hit_rates(self._hits[group], waiting[group], step_of(columns.clock) + 2)
                for counts in self._hits[group], self._cut[group]:
                    counts[:] = [count * keep for count in counts]

    def learned(self) -> tuple[bytes, int]:
        counts = array("f", chain(*self._hits, *self._cut))
        return zlib.compress(counts.tobytes(), 1), self._learned_at

    def recall(self, learned: tuple[bytes, int]) -> None:
        counts = array("f", zlib.decompress(learned[0]))
        rows = [counts[start : start + STEPS].tolist() for start in range(0, len(counts), STEPS)]
        self._hits, self._cut, self._learned_at = rows[:_GROUPS], rows[_GROUPS:], learned[1]

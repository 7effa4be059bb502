"""The `payoff` policy: evicts the blob that is expected to save the least time for the room that it takes.

    score = worth × the hit rate of blobs of its group and age
    worth = what a miss would cost × the records that share the blob ÷ size

The rates are learned from the traffic. Blobs are grouped by whether they have been hit; the short-lived by
the kind of ref that last used them; the long-lived by whether a branch besides the default one ever has,
since a release branch comes back for what the default branch has left behind. The worth is the note.
"""

import zlib
from array import array
from collections import deque
from itertools import chain
from math import frexp

from cacheserver.eviction.columns import Columns
from cacheserver.eviction.policy import MIN_DENSITY, Policy, density
from cacheserver.eviction.reuse import STEPS, hit_rates, step_of
from cacheserver.eviction.traits import BRANCH, KIND_BITS, LONG_LIVED, MANIFEST, REF_BITS, SHARED

_GROUPS = 32
_GROUP_BITS = (_GROUPS - 1) << 1  # In the number of a queue.
_LOWEST_EXPONENT = frexp(MIN_DENSITY)[1]

# The marks: how many more records have named the blob, and whether a branch has used it.
_SHARERS = 3
_USED_BY_BRANCH = 4

_SAMPLE = 512
_HALF_LIFE = 256  # Of what was learned, in ticks for each blob held.


class Payoff(Policy):
    def __init__(self, columns: Columns, backed: bool) -> None:
        super().__init__(columns, backed)
        self._hits = [[0.0] * STEPS for _ in range(_GROUPS)]
        self._cut = [[0.0] * STEPS for _ in range(_GROUPS)]
        self._rates = [hit_rates([0.0] * STEPS, [0.0] * STEPS, STEPS)] * _GROUPS
        self._learned_at = self._learn_at = self._rescore_at = 0
        self._recent_results: deque[tuple[int, float]] = deque(maxlen=8)  # compile_ms, worth; newest first.

    def arrive(self, slot: int) -> int:
        columns = self._columns
        traits, compile_ms = columns.traits[slot], columns.compile_ms[slot]
        worth = density(columns.size[slot], compile_ms, self._backed)
        if traits & KIND_BITS != MANIFEST:
            self._recent_results.appendleft((compile_ms, worth))
        elif self._recent_results:
            # ccache stores a manifest just after its result, and the two are used together from then on.
            # So with no less worth it stays as long. That result is the last, or one of like compile time.
            likeliest = min(
                self._recent_results, key=lambda result: compile_ms and abs(result[0] - compile_ms)
            )
            worth = max(worth, likeliest[1], self._recent_results[0][1])
        columns.note[slot] = 2.0 ** frexp(worth)[1]
        columns.marks[slot] = (
            _USED_BY_BRANCH if traits & (REF_BITS | LONG_LIVED) == BRANCH | LONG_LIVED else 0
        )
        return self.queue(slot)

    def reuse(self, slot: int, traits: int, idle: int) -> int:
        columns = self._columns
        queue = columns.queue[slot]
        self._hits[(queue & _GROUP_BITS) >> 1][(idle * idle).bit_length()] += 1  # step_of, inline for speed.
        if traits & (REF_BITS | LONG_LIVED) == BRANCH | LONG_LIVED:
            columns.marks[slot] |= _USED_BY_BRANCH
        elif queue & 3 == 3 and not traits & SHARED:
            return queue >> 1  # The usual case: it was long-lived and had been hit, so nothing changes.
        if traits & SHARED and not self._backed:
            if (sharers := columns.marks[slot] & _SHARERS) < _SHARERS:
                columns.marks[slot] += 1
                columns.note[slot] *= (sharers + 2) / (sharers + 1)
            if columns.traits[slot] & KIND_BITS != MANIFEST:
                worth = density(columns.size[slot], columns.compile_ms[slot], False)
                self._recent_results.appendleft((columns.compile_ms[slot], worth))
        return self.queue(slot)

    def leave(self, slot: int, score: float | None) -> None:
        self._count_wait(self._cut, slot, 1)

    def queue(self, slot: int) -> int:
        """One for each group and each doubling of worth."""
        columns = self._columns
        traits = columns.traits[slot]
        if traits & LONG_LIVED:
            group = 16 | (columns.marks[slot] & _USED_BY_BRANCH) >> 1
        else:
            group = (traits & REF_BITS) >> 2
        return (frexp(columns.note[slot])[1] - _LOWEST_EXPONENT) * _GROUPS + (
            group | (columns.hits[slot] > 0)
        )

    def score(self, slot: int) -> float:
        columns = self._columns
        idle = columns.clock - columns.tick[slot]
        rates = self._rates[(columns.queue[slot] & _GROUP_BITS) >> 1]
        return columns.note[slot] * rates[(idle * idle).bit_length()]

    def scores_fell(self) -> bool:
        clock, count = self._columns.clock, self._columns.count
        if clock < self._rescore_at:
            return False
        self._rescore_at = clock + 16 + count // 16
        if clock >= self._learn_at:
            self._learn()
            self._learned_at, self._learn_at = clock, clock + 1024 + count // 2
        return True

    def _count_wait(self, counts: list[list[float]], slot: int, weight: int) -> None:
        columns = self._columns
        counts[(columns.queue[slot] & _GROUP_BITS) >> 1][step_of(columns.clock - columns.tick[slot])] += (
            weight
        )

    def _learn(self) -> None:
        """Blobs still waiting count too, by a sample: without them, every long wait would end in a hit."""
        columns = self._columns
        waiting = [list(cut) for cut in self._cut]
        stride = len(columns.size) // _SAMPLE | 1
        for slot in range(columns.clock % stride, len(columns.size), stride):
            if columns.size[slot]:
                self._count_wait(waiting, slot, stride)
        keep = 0.5 ** ((columns.clock - self._learned_at) / (_HALF_LIFE * (columns.count + 64)))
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

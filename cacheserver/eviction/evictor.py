"""Chooses the blob that leaves the disk next. The server and the simulator both run this code.

A blob is named by its slot: a small number from 1 up, which may be used again once the blob is gone.
"""

import heapq
from array import array
from collections.abc import Container, Iterable, Iterator

from cacheserver.eviction import state
from cacheserver.eviction.columns import Columns
from cacheserver.eviction.payoff import Payoff
from cacheserver.eviction.policy import Gdsf, Policy
from cacheserver.eviction.queues import Queues
from cacheserver.eviction.traits import KIND_BITS, LONG_LIVED, REF_BITS

_POLICIES: dict[str, type[Policy]] = {"lru": Policy, "gdsf": Gdsf, "payoff": Payoff}
POLICIES = tuple(_POLICIES)
DEFAULT_POLICY = "payoff"

Row = tuple[int, int, int, int, float]  # slot, size, compile_ms, traits, stored_at

MAX_PINNED_IN_A_ROW = 512
_LOAD_STEP = 1024
_MERGE_STEP = 256
_GROWTH = 64
_MAX_HITS = 255


class Evictor:
    """`backed` says that S3 is behind the disk. Short-lived blobs may use free room, but past `short_share`
    of the capacity they make room only at each other's cost."""

    def __init__(self, policy: str, capacity: int, *, backed: bool, short_share: float) -> None:
        self._name, self._backed = policy, backed
        self._columns = Columns()
        self._policy = _POLICIES[policy](self._columns, backed)
        self._queues = Queues(self._columns, self._policy.score)
        self._short_limit = capacity * short_share
        self._short_bytes = 0

    def add(self, slot: int, size: int, compile_ms: int, traits: int, now: float) -> None:
        """`size` is what the blob takes on disk, and a `compile_ms` of 0 is unknown."""
        columns = self._columns
        if slot >= len(columns.size):
            columns.grow(slot + _GROWTH)
        columns.size[slot], columns.compile_ms[slot] = size or 1, compile_ms
        columns.traits[slot], columns.hits[slot], columns.used[slot] = traits, 0, now
        columns.tick[slot] = columns.clock = columns.clock + 1
        self._enter(slot, self._policy.arrive(slot))

    def hit(self, slot: int, traits: int, now: float) -> None:
        """`traits` has the request's kind of ref, whether the record that it found is long-lived, and SHARED
        if it is a store."""
        columns = self._columns
        before = columns.traits[slot]
        if traits & ~before & LONG_LIVED:
            self._short_bytes -= columns.size[slot]
        after = columns.traits[slot] = traits & (REF_BITS | LONG_LIVED) | before & (KIND_BITS | LONG_LIVED)
        if columns.hits[slot] < _MAX_HITS:
            columns.hits[slot] += 1
        idle = columns.clock - columns.tick[slot]
        columns.used[slot] = now
        columns.tick[slot] = columns.clock = columns.clock + 1
        self._queues.move_to_back(slot, self._policy.reuse(slot, traits, idle) << 1 | after & LONG_LIVED)

    def remove(self, slot: int) -> None:
        self._leave(slot, None)

    def evict(self, now: float, pinned: Container[int], incoming_short: int) -> tuple[int, float] | None:
        """Removes a victim, and returns its slot and the seconds since its last use.

        `incoming_short` is the bytes of short-lived uploads in flight. None means that nothing may go, or
        that a long run of pinned blobs came first; the next call goes on past that run.
        """
        if self._policy.scores_fell():
            self._queues.rescore()
        short_only = incoming_short > 0 and self._short_bytes + incoming_short > self._short_limit
        over = self._short_bytes > self._short_limit
        victim = self._choose(pinned, short_only or over)
        if victim is None and over and not short_only:
            # The short-lived blobs are all pinned, and that must not stop a long-lived branch's store.
            victim = self._choose(pinned, False)
        if victim is None:
            return None
        score, slot = victim
        self._leave(slot, score)
        return slot, max(now - self._columns.used[slot], 0.0)

    def _choose(self, pinned: Container[int], short_only: bool) -> tuple[float, int] | None:
        """A pinned head goes to the back of its queue, and sits out the rest of this choice."""
        queues, columns = self._queues, self._columns
        skipped: list[int] = []
        while True:
            victim = queues.lowest(0)
            if not short_only and (other := queues.lowest(1)) and (victim is None or other < victim):
                victim = other
            if victim is None or victim[1] not in pinned:
                break
            if len(skipped) == MAX_PINNED_IN_A_ROW:
                victim = None
                break
            queues.remove(victim[1])
            skipped.append(victim[1])
        for slot in skipped:
            columns.tick[slot] = columns.clock = columns.clock + 1
            self._policy.requeue(slot)
            queues.append(slot, columns.queue[slot])
        return victim

    def _enter(self, slot: int, queue: int) -> None:
        columns = self._columns
        long_lived = columns.traits[slot] & LONG_LIVED
        columns.count += 1
        if not long_lived:
            self._short_bytes += columns.size[slot]
        self._queues.append(slot, queue << 1 | long_lived)

    def _leave(self, slot: int, score: float | None) -> None:
        columns = self._columns
        self._policy.leave(slot, score)
        self._queues.remove(slot)
        if not columns.traits[slot] & LONG_LIVED:
            self._short_bytes -= columns.size[slot]
        columns.size[slot] = 0
        columns.count -= 1

    def snapshot(self) -> Iterator[bytes]:
        """The state for `load`, in pieces. The evictor may be used between them."""
        return state.write(
            self._columns,
            lambda: state.Tail(self._columns.clock, self._name, self._backed, self._policy.learned()),
        )

    def load(self, rows: Iterable[Row], saved: bytes | None) -> Iterator[None]:
        """Fills a new evictor, pausing every few milliseconds.

        The rows come in order of slot and are the truth. `saved` may be stale or damaged. Another policy's
        still gives the order of use and the hits.
        """
        columns, policy = self._columns, self._policy
        tail = yield from state.read(saved or b"", columns)
        saved_clock = columns.clock = tail.clock if tail else 0
        same_policy = False
        if tail and (tail.policy, tail.backed) == (self._name, self._backed):
            same_policy = True
            policy.recall(tail.learned)

        def order(slot: int) -> float:
            return columns.tick[slot] or saved_clock + 1 + columns.used[slot]

        runs = []
        for slots in self._apply(rows):
            runs.append(array("I", sorted(slots, key=order)))
            yield
        for done, slot in enumerate(heapq.merge(*runs, key=order)):
            queue = policy.queue(slot) if same_policy and columns.tick[slot] else policy.arrive(slot)
            if not columns.tick[slot]:
                columns.tick[slot] = columns.clock = columns.clock + 1
            self._enter(slot, queue)
            if not done % _MERGE_STEP:
                yield

    def _apply(self, rows: Iterable[Row]) -> Iterator[list[int]]:
        """Writes the rows over the saved columns. A blob that those do not describe gets a tick of 0."""
        columns = self._columns
        slots: list[int] = []
        end = 0
        for slot, size, compile_ms, stored_traits, stored_at in rows:
            if slot >= len(columns.size):
                columns.grow(slot + _GROWTH)
            if slot > end:
                columns.free(end, slot)
            end, size = slot + 1, size or 1
            # A second's grace, since the index may round its times.
            if columns.size[slot] == size and columns.used[slot] + 1 >= stored_at:
                columns.traits[slot] |= stored_traits & LONG_LIVED
            else:
                columns.size[slot], columns.traits[slot], columns.used[slot] = size, stored_traits, stored_at
                columns.hits[slot] = columns.tick[slot] = 0
            columns.compile_ms[slot] = compile_ms
            slots.append(slot)
            if len(slots) == _LOAD_STEP:
                yield slots
                slots = []
        columns.free(end, len(columns.size))
        yield slots

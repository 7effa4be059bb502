"""Queues of blobs in order of last use, and a heap that finds the head with the lowest score.

A policy puts blobs that it values alike in one queue, so only heads compete: a use costs O(1) and an
eviction O(log queues), however many blobs there are. Odd queues hold the long-lived blobs.
"""

from collections.abc import Callable
from heapq import heapify, heappop, heappush, heapreplace

from cacheserver.eviction.columns import Columns

MAX_QUEUES = 4096


class Queues:
    def __init__(self, columns: Columns, score: Callable[[int], float]) -> None:
        self._queue, self._older, self._newer = columns.queue, columns.older, columns.newer
        self._score = score
        self._oldest = [0] * MAX_QUEUES
        self._newest = [0] * MAX_QUEUES
        # (score, queue), short-lived and long-lived apart. A later head scores
        # no less, so an entry that is out of date is mended when it comes to the top.
        self._heaps: tuple[list[tuple[float, int]], ...] = ([], [])
        self._in_heap = [False] * MAX_QUEUES

    def append(self, slot: int, queue: int) -> None:
        newest = self._newest[queue]
        self._queue[slot], self._older[slot], self._newer[slot] = queue, newest, 0
        self._newest[queue] = slot
        if newest:
            self._newer[newest] = slot
            return
        self._oldest[queue] = slot
        if not self._in_heap[queue]:
            self._in_heap[queue] = True
            heappush(self._heaps[queue & 1], (self._score(slot), queue))

    def remove(self, slot: int) -> None:
        older, newer = self._older[slot], self._newer[slot]
        if older:
            self._newer[older] = newer
        else:
            self._oldest[self._queue[slot]] = newer
        if newer:
            self._older[newer] = older
        else:
            self._newest[self._queue[slot]] = older

    def move_to_back(self, slot: int, queue: int) -> None:
        """`remove` and then `append`, with a short way for the usual hit."""
        older, newer = self._older[slot], self._newer[slot]
        if older and newer and queue == self._queue[slot]:
            self._newer[older], self._older[newer] = newer, older
            newest = self._older[slot] = self._newest[queue]
            self._newer[newest] = self._newest[queue] = slot
            self._newer[slot] = 0
        else:
            self.remove(slot)
            self.append(slot, queue)

    def lowest(self, long_lived: int) -> tuple[float, int] | None:
        """The score and slot of the lowest head."""
        heap = self._heaps[long_lived]
        while heap:
            known, queue = heap[0]
            slot = self._oldest[queue]
            if not slot:
                self._in_heap[heappop(heap)[1]] = False
            elif (score := self._score(slot)) > known:
                heapreplace(heap, (score, queue))
            else:
                return score, slot
        return None

    def rescore(self) -> None:
        """For a policy whose scores fall as time passes."""
        oldest, score = self._oldest, self._score
        for heap in self._heaps:
            heap[:] = [(score(oldest[queue]) if oldest[queue] else 0.0, queue) for _, queue in heap]
            heapify(heap)

"""Bookkeeping that is put off, and done for many hits at once.

Sending a body pushes the interpreter's data out of the processor's caches, so work that is done between
two replies takes about three times as long as the same work in a tight loop.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_WAITING = 128  # A few milliseconds of work at most.


class Deferred(Generic[T]):
    """Its owner flushes it before anything that reads the result, or that must come after it."""

    def __init__(self, work: Callable[[list[T]], None]) -> None:
        self._work = work
        self._waiting: list[T] = []

    def add(self, item: T) -> None:
        self._waiting.append(item)
        if len(self._waiting) >= _MAX_WAITING:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            waiting, self._waiting = self._waiting, []
            self._work(waiting)

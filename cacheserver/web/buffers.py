"""The memory that bodies in flight may hold, over all connections."""

import contextlib
from collections.abc import Iterator

from cacheserver.model.errors import UnavailableError
from cacheserver.protocol.units import format_size


class Buffers:
    """Each use stops at a `share` of the size, so that one kind of slow client cannot take it all."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._used = 0

    def take(self, size: int, share: float = 1) -> bool:
        if self._used + size > self._size * share:
            return False
        self._used += size
        return True

    def give_back(self, size: int) -> None:
        self._used -= size

    @contextlib.contextmanager
    def holding(self, size: int, share: float) -> Iterator[None]:
        if not self.take(size, share):
            raise UnavailableError(f"bodies in flight hold their part of {format_size(self._size)} of memory")
        try:
            yield
        finally:
            self.give_back(size)

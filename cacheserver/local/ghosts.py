"""Remembers, in fixed memory, which keys were evicted, so that a miss can be put down to eviction."""

from array import array

_CELLS = 1 << 20  # 4 MiB. A newer key takes an older one's cell.


class Ghosts:
    def __init__(self) -> None:
        self._cells = array("I", bytes(4 * _CELLS))

    def add(self, scope_id: bytes, key: str) -> None:
        cell, mark = _place(scope_id, key)
        self._cells[cell] = mark

    def take(self, scope_id: bytes, key: str) -> bool:
        cell, mark = _place(scope_id, key)
        if self._cells[cell] != mark:
            return False
        self._cells[cell] = 0
        return True


def _place(scope_id: bytes, key: str) -> tuple[int, int]:
    hashed = hash((scope_id, key))
    return hashed % _CELLS, hashed >> 32 & 0xFFFFFFFF | 1

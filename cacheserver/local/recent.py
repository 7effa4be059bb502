"""The answers to recent lookups, so that a hot key costs no query."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """The index tells it of every change. Forgetting is always safe, so when it is full it forgets all."""

    def __init__(self, limit: int = 0) -> None:
        self._limit = limit
        self._added = 0
        self.answers: dict[str, dict[bytes, T]] = {}  # By key, then by scope.
        self._keys_by_slot: dict[int, list[str]] = {}

    def add(self, scope_id: bytes, key: str, answer: T, slot: int | None) -> None:
        if not self._limit:
            return
        if self._added >= self._limit:
            self.clear()
        self._added += 1
        self.answers.setdefault(key, {})[scope_id] = answer
        if slot is not None:
            self._keys_by_slot.setdefault(slot, []).append(key)

    def forget_key(self, key: str) -> None:
        self.answers.pop(key, None)

    def forget_slot(self, slot: int) -> None:
        for key in self._keys_by_slot.pop(slot, ()):
            self.answers.pop(key, None)

    def clear(self) -> None:
        self._added = 0
        self.answers.clear()
        self._keys_by_slot.clear()

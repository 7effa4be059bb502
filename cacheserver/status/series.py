"""Hits, misses and compile time saved over time, for a bounded number of scopes. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from cacheserver.protocol.scopes import Scope

Counts = tuple[int, int, int]  # Hits, misses, milliseconds saved.
NOTHING: Counts = (0, 0, 0)


class Period(NamedTuple):
    title: str
    step: int  # Seconds.
    steps: int

    def slots(self, now: float) -> range:
        """Slot n holds the times from n × step up to the next step. The last is still filling."""
        last = int(now // self.step)
        return range(last - self.steps + 1, last + 1)


PERIODS = {
    "1h": Period("last hour", 60, 60),
    "24h": Period("last 24 hours", 1800, 48),
    "30d": Period("last 30 days", 86400, 30),
}


def total(counts: Iterable[Counts]) -> Counts:
    hits = misses = saved_ms = 0
    for one in counts:
        hits += one[0]
        misses += one[1]
        saved_ms += one[2]
    return hits, misses, saved_ms


@dataclass(slots=True)
class Series:
    """One scope's counts: at most 138 slots, and three for a pull request that was built once."""

    long_lived: bool
    latest: float = 0
    slots: dict[str, dict[int, Counts]] = field(default_factory=lambda: {name: {} for name in PERIODS})

    def add(self, now: float, counts: Counts) -> None:
        self.latest = max(self.latest, now)
        for name, period in PERIODS.items():
            self._add(name, int(now // period.step), counts)

    def absorb(self, other: "Series") -> None:
        self.latest = max(self.latest, other.latest)
        for name, slots in other.slots.items():
            for slot, counts in slots.items():
                self._add(name, slot, counts)

    def copy(self) -> "Series":
        return Series(self.long_lived, self.latest, {name: dict(slots) for name, slots in self.slots.items()})

    def _add(self, name: str, slot: int, counts: Counts) -> None:
        slots = self.slots[name]
        slots[slot] = total((slots.get(slot, NOTHING), counts))
        if len(slots) > PERIODS[name].steps:
            del slots[min(slots)]


def merge_idle_rows(table: dict[Scope, Series], limit: int) -> None:
    """Shrinks the table to `limit` rows, at least one, and keeps every count.

    A row that has to go is added to its parent, whose last named field is empty: first the ref goes,
    then the CUDA version, then the project. The longest idle go first, but a long-lived branch counts
    as a week less idle than it is, and a parent outlasts the longest period.
    """

    def worth(scope: Scope) -> float:
        days = 31 if not scope.ref else 7 if table[scope].long_lived else 0
        return table[scope].latest + days * 86400

    while len(table) > limit:
        for scope in sorted(table, key=worth):
            if len(table) <= limit:
                break
            if scope.project:
                parent = Scope(scope.project if scope.cuda else "", scope.cuda if scope.ref else "", "")
                table.setdefault(parent, Series(long_lived=False)).absorb(table.pop(scope))

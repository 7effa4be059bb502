"""Counts over time, for a bounded number of scopes. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from cacheserver.protocol.scopes import Scope


class Counts(NamedTuple):
    """They are stored in this order. A new one goes last."""

    hits: int = 0
    misses: int = 0
    saved_ms: int = 0
    # The rest is what jobs report.
    lost_ms: int = 0
    write_only: int = 0  # Compiles.
    host_hits: int = 0
    host_misses: int = 0
    host_saved_ms: int = 0
    jobs: int = 0  # That have named a cause,
    files: int = 0  # and the files that they put down to it.


NOTHING = Counts()


class Period(NamedTuple):
    title: str
    step: int  # Seconds.
    steps: int

    def span(self, now: float) -> range:
        """Step n holds the times from n × step up to the next. The last is still filling."""
        last = int(now // self.step)
        return range(last - self.steps + 1, last + 1)


PERIODS = {
    "1h": Period("last hour", 60, 60),
    "24h": Period("last 24 hours", 1800, 48),
    "30d": Period("last 30 days", 86400, 30),
}


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


@dataclass(slots=True)
class Series:
    """The counts of one scope or cause: at most 138 steps, and three for a pull request built once."""

    long_lived: bool
    latest: float = 0.0
    steps: dict[str, dict[int, Counts]] = field(default_factory=lambda: {name: {} for name in PERIODS})

    def add(self, now: float, counts: Counts) -> None:
        self.latest = max(self.latest, float(now))
        for name, period in PERIODS.items():
            self._add(name, int(now // period.step), counts)

    def within(self, period: str, now: float) -> dict[int, Counts]:
        span = PERIODS[period].span(now)
        return {step: counts for step, counts in self.steps[period].items() if step in span}

    def absorb(self, other: "Series") -> None:
        self.latest = max(self.latest, other.latest)
        for name, steps in other.steps.items():
            for step, counts in steps.items():
                self._add(name, step, counts)

    def copy(self) -> "Series":
        return Series(self.long_lived, self.latest, {name: dict(steps) for name, steps in self.steps.items()})

    def _add(self, name: str, step: int, counts: Counts) -> None:
        steps = self.steps[name]
        steps[step] = total((steps.get(step, NOTHING), counts))
        if len(steps) > PERIODS[name].steps:
            del steps[min(steps)]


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

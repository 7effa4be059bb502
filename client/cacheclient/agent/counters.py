"""What the agent counts for the summary."""

from __future__ import annotations

import threading
from collections import Counter

from cacheclient.agent.messages import Totals


class Counters:
    def __init__(self, earlier: Totals) -> None:
        self.counts = Counter(earlier.counts)
        self.errors = Counter(earlier.errors)
        self.first_fault = earlier.first_fault  # Later faults mostly follow from it, so it is the warning.
        self.slowness = earlier.slowness  # The warning of a job without a fault.
        self._lock = threading.Lock()

    def add(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self.counts[name] += amount

    def add_to(self, family: str, member: str, amount: int = 1) -> None:
        """For counts that are kept apart by a name, such as a CUDA version."""
        self.add(**{f"{family} {member}": amount})

    def members(self, family: str) -> Counter[str]:
        named = ((name.partition(" "), count) for name, count in self.totals().counts.items())
        return Counter({member: count for (name, _, member), count in named if name == family})

    def fault(self, cause: str, text: object) -> None:
        with self._lock:
            self.errors[cause] += 1
            self.first_fault = self.first_fault or str(text)

    def slow(self, text: str) -> None:
        self.slowness = self.slowness or text

    def totals(self) -> Totals:
        with self._lock:
            return Totals(dict(self.counts), dict(self.errors), self.first_fault, self.slowness)

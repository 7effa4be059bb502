"""What the agent counts for the summary."""

import threading
from collections import Counter


class Ledger:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.first_fault = ""  # Later faults mostly follow from it, so it is the job's one warning.
        self._lock = threading.Lock()

    def add(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self.counts[name] += amount

    def fault(self, cause: str, text: object) -> None:
        with self._lock:
            self.errors[cause] += 1
            self.first_fault = self.first_fault or str(text)

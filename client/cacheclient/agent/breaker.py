"""Decides how long a compile may wait for the server, and when it does not wait at all. No I/O.

A job has BUDGET seconds to lose. A lookup waits for half of what is left, so outages cost 1.5 s, 0.75 s
and so on; time that hits save refills the budget. Once it is spent a lookup still gets MIN_WAIT,
but each further outage keeps the breaker open six times as long, so that those become rare.
"""

import threading

BUDGET = 3.0
MIN_WAIT = 0.25
_FREE_WAIT = 0.5  # An answer that comes within this is what a remote cache costs, not a loss.
_FAILURES_TO_OPEN = 3
_FIRST_PENALTY = 5.0


class Breaker:
    def __init__(self) -> None:
        self.is_open = False
        self.closed_at = 0.0
        self.left = BUDGET
        self.lost = 0.0
        self.rest = 0.0  # How long to stay open before asking whether the server is back.
        self._penalty = _FIRST_PENALTY
        self._failures = 0
        self._charged_until = 0.0
        self._lock = threading.Lock()

    @property
    def wait_limit(self) -> float:
        return max(self.left / 2, MIN_WAIT)

    def answered(self, start: float, end: float) -> None:
        with self._lock:
            self._failures = 0
            self._charge(start + _FREE_WAIT, end)

    def saved(self, seconds: float) -> None:
        with self._lock:
            self.left = min(self.left + seconds, BUDGET)
            if self.left == BUDGET:
                self._penalty = _FIRST_PENALTY

    def failed(self, start: float, end: float, *, timed_out: bool) -> bool:
        """Whether this failure opens the breaker."""
        with self._lock:
            self._charge(start, end)
            self._failures += 1
            overdrawn = self.wait_limit == MIN_WAIT and end - start > MIN_WAIT / 2
            if self.is_open or not (timed_out or overdrawn or self._failures >= _FAILURES_TO_OPEN):
                return False
            self.is_open = True
            self.rest = 0
            if overdrawn:
                self.rest, self._penalty = self._penalty, 6 * self._penalty
            return True

    def close(self, now: float) -> None:
        with self._lock:
            self.is_open, self.closed_at, self._failures = False, now, 0

    def _charge(self, start: float, end: float) -> None:
        """Compiles that wait side by side lose the time once."""
        loss = end - max(start, self._charged_until)
        if loss > 0:
            self._charged_until = end
            self.lost += loss
            self.left = max(self.left - loss, 0)

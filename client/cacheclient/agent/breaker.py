"""Whether the server is taken to be down. While the breaker is open, no compile waits for it. No I/O."""

import threading

_FAILURES_TO_OPEN = 3


class Breaker:
    def __init__(self) -> None:
        self.is_open = False
        self.closed_at = 0.0
        self._failures = 0
        self._lock = threading.Lock()

    def answered(self) -> None:
        self._failures = 0

    def failed(self, *, is_silent: bool) -> bool:
        """Whether this failure opens the breaker. A server that says nothing at all does so at once."""
        with self._lock:
            self._failures += 1
            if self.is_open or not (is_silent or self._failures >= _FAILURES_TO_OPEN):
                return False
            self.is_open = True
            return True

    def close(self, now: float) -> None:
        with self._lock:
            self.is_open, self.closed_at, self._failures = False, now, 0

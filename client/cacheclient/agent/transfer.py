"""How far one lookup has come, and whether it is still worth waiting for. No I/O.

An entry is worth the time that it took to compile. So once the server has announced one, the lookup may take
that much longer than the account allows a silence, as long as it is on course to end by then.
"""

from __future__ import annotations

from typing import Literal

from cacheserver.protocol import batch

Verdict = Literal["wait", "silent", "slow"]

_PAUSE = 2.5  # The longest gap between signs of life. A replica that waits for its bucket sends one a second.
_SETTLING = 1.0  # A new connection needs about this long to show its rate.
_BUCKET_DELAY, _SLOWEST_BUCKET = 2.0, 500e3  # Seconds, and bytes a second. Beyond these it has stalled.


class Transfer:
    def __init__(self, started: float, silence_limit: float) -> None:
        self.started = self.heard_at = started
        self.silence_limit = silence_limit
        self.frame: batch.Frame | None = None  # The latest.
        self.from_bucket = False
        self._flowing_since = 0.0
        self._received = 0

    @property
    def worth(self) -> float:
        return self.frame.compile_ms / 1000 if self.frame else 0

    def announced(self, frame: batch.Frame, now: float) -> None:
        self.from_bucket |= frame.position == batch.PENDING
        self._flowing_since, self._received = now, 0
        self.heard_at, self.frame = now, frame

    def received(self, size: int, now: float) -> None:
        self._received += size
        self.heard_at = now

    def rate(self, now: float) -> float | None:
        """Bytes a second, once the entry has been coming for long enough to tell."""
        elapsed = now - self._flowing_since
        return self._received / elapsed if self._received and elapsed >= _SETTLING else None

    def verdict(self, now: float) -> Verdict:
        frame = self.frame
        if frame is None:
            return "silent" if now >= self.started + self.silence_limit else "wait"
        is_pending = frame.position == batch.PENDING
        pause = _PAUSE if is_pending else max(self.silence_limit, min(self.worth, _PAUSE))
        if now >= self.heard_at + pause:
            return "silent"
        extra = min(self.worth, _BUCKET_DELAY + frame.size / _SLOWEST_BUCKET) if is_pending else self.worth
        rate = self.rate(now)
        expected_end = now + ((frame.size - self._received) / rate if rate else 0)
        return "slow" if expected_end > self.started + self.silence_limit + extra else "wait"

"""How far one lookup has come, and whether it is still worth waiting for. No I/O.

An entry is worth the time that it took to compile. So once the server has announced one, the lookup may take
that much longer than the account allows a silence, as long as it is on course to end by then.
"""

from __future__ import annotations

from typing import Literal

from cacheclient.agent.account import worth
from cacheserver.protocol import batch

Verdict = Literal["wait", "silent", "slow"]

_PAUSE = 2.5  # The longest gap between signs of life. A replica that waits for its bucket sends one a second.
_WINDOW = 1.0  # The rate is measured over so many seconds at a time.
_SPEEDING_UP = 1.25  # A window that beats the one before by this much does not show the final rate.
_BUCKET_DELAY, _SLOWEST_BUCKET = 2.0, 500e3  # Seconds, and bytes a second. Beyond these it has stalled.


class Transfer:
    def __init__(self, started: float, silence_limit: float) -> None:
        self.started = self.heard_at = started
        self.silence_limit = silence_limit
        self.frame: batch.Frame | None = None  # The latest.
        self.from_bucket = False
        self._samples: list[tuple[float, int]] = []  # When the body began, and when each window ended.
        self._received = 0

    @property
    def worth(self) -> float:
        return worth(self.frame.compile_ms, self.frame.size) if self.frame else 0

    def announced(self, frame: batch.Frame, now: float) -> None:
        self.from_bucket |= frame.position == batch.PENDING
        self._samples, self._received = [(now, 0)], 0
        self.heard_at, self.frame = now, frame

    def received(self, size: int, now: float) -> None:
        self._received += size
        self.heard_at = now
        if now >= self._samples[-1][0] + _WINDOW:
            self._samples.append((now, self._received))

    def rate(self) -> float | None:
        """Bytes a second, once the entry has been coming for long enough to tell.

        New connections and busy servers start slowly, so a costly entry is not judged by its start.
        """
        samples = self._samples
        if len(samples) < 2:
            return None
        latest = _rate(samples[-2], samples[-1])
        before = _rate(samples[-3], samples[-2]) if len(samples) > 2 else 0
        if self.worth > self.silence_limit and latest > _SPEEDING_UP * before:
            return None
        return max(latest, _rate(samples[0], samples[-1]))

    def verdict(self, now: float) -> Verdict:
        frame = self.frame
        if frame is None:
            return "silent" if now >= self.started + self.silence_limit else "wait"
        is_pending = frame.position == batch.PENDING
        pause = _PAUSE if is_pending else max(self.silence_limit, min(self.worth, _PAUSE))
        if now >= self.heard_at + pause:
            return "silent"
        extra = min(self.worth, _BUCKET_DELAY + frame.size / _SLOWEST_BUCKET) if is_pending else self.worth
        rate = self.rate()
        expected_end = now + ((frame.size - self._received) / rate if rate else 0)
        return "slow" if expected_end > self.started + self.silence_limit + extra else "wait"


def _rate(earlier: tuple[float, int], later: tuple[float, int]) -> float:
    return (later[1] - earlier[1]) / (later[0] - earlier[0])

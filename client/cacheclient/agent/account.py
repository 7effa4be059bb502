"""What waiting for the server has cost a job, what its hits have saved, and so how long it may wait. No I/O.

Both are in the job's wall time. In a build that runs `width` compiles at once, one compile's wait holds up
1/width of the build, and a hit saves 1/width of its compile time. The deficit is the cost less the saving:

    below 2 s       lookups wait for the server
    up to 3.25 s    they wait only after proof that the job is missing entries that the server has
    up to 4 s       the job's end waits for uploads

The rest of the 5 s that a job may lose is for the wrapper's own start and stop.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import NamedTuple

ALLOWANCE, CEILING, WHOLE_JOB = 2.0, 3.25, 4.0
_SHORTEST_SILENCE, _USUAL_SILENCE, _LONGEST_SILENCE = 0.25, 1.5, 5.0
_LATENCIES = 3  # A server that has been silent for so many of its usual answers has failed.
_RECENT = 128  # How many waits and compiles the width is taken from.
_QUICKEST_COMPILE_MS = 10
_GUESS, _GUESSED_RATE = 0.05, 10e6  # Seconds, and bytes of output a second.


def worth(compile_ms: int, size: int) -> float:
    """The seconds that a result saves. If it came with no time that a compile can have, a low guess."""
    return compile_ms / 1000 if compile_ms >= _QUICKEST_COMPILE_MS else _GUESS + size / _GUESSED_RATE


class Wait(NamedTuple):
    started: float
    clock: float  # The account's clock and `lost` at that moment.
    lost: float


class Account:
    def __init__(self, lost: float = 0, saved: float = 0) -> None:
        self.lost = lost
        self.saved = saved  # In compile time.
        self.latency = 0.0  # How long the server's latest answer took to begin.
        self._allowance = ALLOWANCE
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT)
        self._width = self._widest = 1.0
        self._waiting = 0
        self._clock = 0.0  # Runs at the share of the build that one waiting compile holds up.
        self._clock_read_at = 0.0
        self._lock = threading.Lock()

    @property
    def deficit(self) -> float:
        return self.lost - self.saved / self._widest

    @property
    def may_wait(self) -> bool:
        under_way = self.latency * self._waiting / max(self._waiting, self._width)
        return self.deficit + under_way < self._allowance

    @property
    def silence_limit(self) -> float:
        """How long a lookup may wait for the first sign of an answer."""
        needed = min(max(_USUAL_SILENCE, _LATENCIES * self.latency), _LONGEST_SILENCE)
        return max(min((CEILING - self.deficit) / 2, needed), _SHORTEST_SILENCE)

    def is_only_slow(self, silence: float) -> bool:
        """Whether a lookup was given up before a server as slow as this one had to answer."""
        return silence < min(_LATENCIES * self.latency, _LONGEST_SILENCE)

    def begin_wait(self, now: float) -> Wait:
        with self._lock:
            self._advance(now)
            self._waiting += 1
            self._widest = max(self._widest, self._waiting)
            return Wait(now, self._clock, self.lost)

    def end_wait(self, wait: Wait, now: float, *, saved: float = 0, failed: bool = False) -> None:
        """A wait is charged at its end, so an entry that is still paying its way holds up no other."""
        with self._lock:
            self._advance(now)
            self._waiting -= 1
            self._earn(saved)
            if failed:  # An outage soon holds up every compile. Waits side by side still count once.
                self.lost = max(self.lost, wait.lost + now - wait.started)
                self._recent.clear()
            else:
                self.lost += self._clock - wait.clock
            self._note(wait.started, now)

    def hit(self, saved: float) -> None:
        """A hit that needed no wait."""
        with self._lock:
            self._earn(saved)

    def compiled(self, started: float, now: float) -> None:
        with self._lock:
            self._advance(now)
            self._note(started, now)

    def charge(self, seconds: float) -> None:
        """The whole job has waited."""
        with self._lock:
            self.lost += seconds

    def missed_a_hit(self) -> None:
        """Waiting would have paid, so lookups get half of what is left below the ceiling."""
        with self._lock:
            if self.deficit + self.latency / self._width < CEILING:
                self._allowance = max(self._allowance, (self.deficit + CEILING) / 2)

    def _earn(self, saved: float) -> None:
        self.saved += saved
        if self.deficit < 0:
            self._allowance = ALLOWANCE

    def _advance(self, now: float) -> None:
        if now > self._clock_read_at:
            self._clock += (now - self._clock_read_at) / max(self._waiting, self._width)
            self._clock_read_at = now

    def _note(self, started: float, ended: float) -> None:
        """The width is the recent waits' and compiles' time added up, over the time that they covered."""
        self._recent.append((started, ended))
        total = covered = 0.0
        reached = float("-inf")
        for start, end in sorted(self._recent):
            total += end - start
            if end > reached:
                covered += end - max(start, reached)
                reached = end
        self._width = max(total / covered, 1) if covered else 1
        self._widest = max(self._widest, self._width)

"""When a job that only reads, and has never reached its server, had better compile plainly. No I/O.

Without a local cache, that is all the time. With one, a miss still costs some milliseconds, which shows in a
long row of quick compiles. So after such a row the job compiles plainly for a moment, and then tries again.
"""

from cacheclient.server.backoff import Backoff

_QUICK_MS = 200
_FIRST_ROW, _LATER_ROW = 24, 4


class Offline:
    def __init__(self, *, has_local_cache: bool) -> None:
        self._has_local_cache = has_local_cache
        self._row_left = _FIRST_ROW
        self._pauses = Backoff(2, 4)
        self._plain_until = 0.0

    def hit(self) -> None:
        self._row_left = _FIRST_ROW
        self._pauses.reset()

    def compiled(self, compile_ms: int, now: float) -> None:
        if compile_ms >= _QUICK_MS:
            self._row_left = _FIRST_ROW
        elif self._row_left > 1:
            self._row_left -= 1
        else:
            self._row_left, self._plain_until = _LATER_ROW, now + self._pauses.next_pause()

    def compiles_plainly(self, now: float) -> bool:
        return not self._has_local_cache or now < self._plain_until

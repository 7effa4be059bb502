"""One call's claim, and how long the job's slots stand idle while its calls wait for other jobs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cacheclient.agent.sharing import claims
from cacheclient.agent.sharing.claims import Claims
from cacheclient.context import processes
from cacheclient.link import requests
from cacheserver.protocol.claims import BUSY, ENDED, FREE

_REPLIES: dict[str | None, str] = {
    BUSY: requests.WAIT,
    ENDED: requests.LOOK_AGAIN,
    FREE: requests.CLAIM_AGAIN,
}


class Waits:
    def __init__(self, slots: int, make_claims: Callable[[str], Claims]) -> None:
        self.slots, self.most_calls, self.seconds_waited = slots, 0, 0.0
        self._make_claims = make_claims
        self._claims: dict[str, Claims] = {}  # By CUDA version.
        self._working = self._waiting = 0
        self._timed_at = 0.0
        self._lock = threading.Lock()

    def begin(self, cuda: str) -> SharedCall:
        with self._lock:
            if cuda not in self._claims:
                self._claims[cuda] = self._make_claims(cuda)
        self.count(working=1)
        return SharedCall(self, self._claims[cuda])

    def count(self, *, working: int = 0, waiting: int = 0) -> None:
        with self._lock:
            now, idle = time.monotonic(), max(self.slots - self._working, 0)
            self.seconds_waited += (now - self._timed_at) * min(self._waiting, idle) / self.slots
            self._timed_at = now
            self._working, self._waiting = self._working + working, self._waiting + waiting
            self.most_calls = max(self.most_calls, self._working + self._waiting)

    def finish(self) -> None:
        for each in list(self._claims.values()):
            each.finish()


class SharedCall:
    def __init__(self, waits: Waits, scope_claims: Claims) -> None:
        self._waits, self._claims = waits, scope_claims
        self._name = ""
        self._deadline = time.monotonic() + claims.LONGEST_WAIT
        self.has_waited = self.is_stored = False

    def claim(self, name: str, pid: int) -> str | None:
        self._name = name
        reply = _REPLIES.get(self._claims.take(name, lambda: not _is_stopped(pid)))
        self.has_waited |= reply is not None
        return reply

    def wait(self) -> str | None:
        self._waits.count(working=-1, waiting=1)
        try:
            return _REPLIES.get(self._claims.wait(self._name, self._deadline))
        finally:
            self._waits.count(working=1, waiting=-1)

    def close(self) -> None:
        self._claims.end(self._name, is_stored=self.is_stored)
        self._waits.count(working=-1)


def _is_stopped(pid: int) -> bool:
    """Whether a signal has stopped the process or one below it. Nobody is to wait for such a compile."""
    with suppress(OSError), open(f"/proc/{pid}/task/{pid}/children") as file:
        return processes.is_stopped(pid) or any(_is_stopped(int(child)) for child in file.read().split())
    return processes.is_stopped(pid)

"""Tells the server of the hits and misses that it cannot see for itself."""

from __future__ import annotations

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

from cacheclient.agent.threads import spawn
from cacheclient.errors import ServerError
from cacheclient.server.session import Session
from cacheserver.protocol import batch

_REPORT_EVERY = 5.0
_MOST_WAITING = 200_000


class Usage:
    def __init__(
        self, session: Session, queued: Callable[[], Collection[tuple[str, str]]], *, is_counted: bool
    ) -> None:
        """`queued` names the entries that the server does not have yet, by CUDA version and key."""
        self._session, self._queued, self._is_counted = session, queued, is_counted
        self._hits: defaultdict[str, list[str]] = defaultdict(list)  # By CUDA version.
        self._misses: Counter[tuple[str, str]] = Counter()  # By CUDA version and tool.
        self._lock, self._reporting = threading.Lock(), threading.Lock()
        spawn(self._run)

    def hit(self, cuda: str, key: str) -> None:
        with self._lock:
            if self._is_counted and len(self._hits[cuda]) < _MOST_WAITING:
                self._hits[cuda].append(key)

    def missed(self, cuda: str, tool: str) -> None:
        with self._lock:
            self._misses[cuda, tool] += self._is_counted

    def has_news(self) -> bool:
        with self._lock:
            return any(self._hits.values()) or any(self._misses.values())

    def report(self) -> None:
        """What the server does not take now stays for the next report."""
        with self._reporting, suppress(ServerError):
            queued = self._queued()
            with self._lock:
                ready = {
                    cuda: [key for key in keys if (cuda, key) not in queued]
                    for cuda, keys in self._hits.items()
                }
                misses = +self._misses
            for cuda, keys in ready.items():
                for start in range(0, len(keys), batch.MAX_KEYS):
                    count = misses.pop((cuda, "cacheclient"), 0)
                    self._send(cuda, keys[start : start + batch.MAX_KEYS], "cacheclient", count)
            for (cuda, tool), count in misses.items():
                self._send(cuda, [], tool, count)

    def _send(self, cuda: str, keys: list[str], tool: str, misses: int) -> None:
        path = f"/api/v1/used/{self._session.address(cuda).prefix()}"
        self._session.call("POST", path, {"hits": keys, "misses": misses, "tool": tool})
        with self._lock:
            self._misses[cuda, tool] -= misses
            self._hits[cuda] = list((Counter(self._hits[cuda]) - Counter(keys)).elements())

    def _run(self) -> None:
        while True:
            time.sleep(_REPORT_EVERY)
            if self.has_news():
                self.report()

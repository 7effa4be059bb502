"""The job's claims in one scope. One thread takes, renews, watches and ends them all, in shared requests."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from cacheclient.agent.breaker import Breaker
from cacheclient.agent.threads import spawn
from cacheclient.agent.writes.uploads import Uploads
from cacheclient.errors import ServerError
from cacheclient.server.session import Session
from cacheserver.protocol.claims import BUSY, FREE, LEASE_SECONDS, MAX_NAMES, YOURS

LONGEST_WAIT = 15 * 60.0  # For one compile of another job's, however slow that runner is.
_ANSWER_SECONDS = 1.0
_WATCH_EVERY, _RENEW_EVERY = 0.05, 0.5
_REST_SECONDS = 10.0  # After a request that failed or was slow, no compile waits for claims for this long.
# The least that others wait for an upload. After a long compile it is a quarter of that.
_UPLOAD_SECONDS = 4.0


class _Held(NamedTuple):
    since: float
    is_running: Callable[[], bool]


class _Uploading(NamedTuple):
    deadline: float
    names: set[tuple[str, str]]


class Claims:
    def __init__(self, session: Session, uploads: Uploads, breaker: Breaker, cuda: str) -> None:
        self._session, self._uploads, self._breaker = session, uploads, breaker
        self._cuda, self._job = cuda, os.urandom(8).hex()
        self._asked: dict[str, str | None] = {}  # None until the server has answered.
        self._watched: dict[str, str] = {}
        self._held: dict[str, _Held] = {}
        self._uploading: dict[str, _Uploading] = {}
        self._answered_at = self._resting_until = 0.0
        self._changed = threading.Condition()
        self._has_news = threading.Event()
        spawn(self._run)

    def take(self, name: str, is_running: Callable[[], bool]) -> str | None:
        """A claim is renewed until `end`, but only while `is_running` says so. None: compile without one."""
        with self._changed:
            is_ours = any(name in each for each in (self._asked, self._watched, self._held, self._uploading))
            if is_ours or self._is_resting():
                return None
            self._asked[name] = None
            self._has_news.set()
            self._changed.wait_for(lambda: self._asked[name] or self._is_resting(), _ANSWER_SECONDS)
            state = self._asked.pop(name)
            if state is None:
                self._resting_until = time.monotonic() + _REST_SECONDS
            elif state == YOURS:
                self._held[name] = _Held(time.monotonic(), is_running)
            return None if state == FREE else state

    def wait(self, name: str, deadline: float) -> str | None:
        """Until another job's claim has ENDED, or is FREE because that job has gone. None: give up."""
        with self._changed:
            self._watched.setdefault(name, BUSY)
            self._has_news.set()
            while self._watched.get(name) == BUSY:
                now = time.monotonic()
                if now > min(deadline, self._answered_at + LEASE_SECONDS):
                    break
                self._changed.wait(_RENEW_EVERY)
            state = self._watched.pop(name, BUSY)
            return None if state == BUSY else state

    def end(self, name: str, *, is_stored: bool) -> None:
        """Others hear of it once the result has reached the server."""
        with self._changed:
            if held := self._held.pop(name, None):
                now = time.monotonic()
                deadline = now + max(_UPLOAD_SECONDS, (now - held.since) / 4)
                self._uploading[name] = _Uploading(deadline, self._uploads.queued() if is_stored else set())
                self._has_news.set()

    def finish(self) -> None:
        """Waits a moment for the last ends to be told. Otherwise the claims lapse."""
        with self._changed:
            self._changed.wait_for(lambda: not self._uploading or self._is_resting(), 2 * _RENEW_EVERY)

    def _is_resting(self) -> bool:
        return time.monotonic() < self._resting_until or self._breaker.is_open

    def _run(self) -> None:
        while True:
            self._has_news.wait(_WATCH_EVERY if self._watched or self._uploading else _RENEW_EVERY)
            self._has_news.clear()
            try:
                self._exchange()
            except ServerError:  # Real lookups meet and report the same fault.
                with self._changed:
                    self._resting_until = time.monotonic() + _RENEW_EVERY
                    self._changed.notify_all()
                time.sleep(_RENEW_EVERY)

    def _exchange(self) -> None:
        session, uploads, now = self._session, self._uploads, time.monotonic()
        with self._changed:
            queued = uploads.queued() if self._uploading else set()
            end = [
                name
                for name, each in self._uploading.items()
                if now > each.deadline or not each.names & queued
            ]
            kept = [name for name in self._uploading if name not in end]
            asked = [name for name, state in self._asked.items() if state is None]
            watch, held = list(self._watched), dict(self._held)
        take = [*asked, *kept, *(name for name, each in held.items() if each.is_running())]
        if not uploads.may_write(self._cuda):
            take, watch = [], watch + asked
        if not (take or watch or end):
            return
        body = {
            "job": self._job,
            "take": take[:MAX_NAMES],
            "watch": watch[:MAX_NAMES],
            "end": end[:MAX_NAMES],
        }
        states = session.call("POST", f"/api/v1/claims/{session.address(self._cuda).prefix()}", body)
        with self._changed:
            self._answered_at = time.monotonic()
            for name in end:
                self._uploading.pop(name, None)
            for name in self._asked.keys() & asked:
                self._asked[name] = str(states.get(name, FREE))
            for name in self._watched.keys() & watch:
                self._watched[name] = str(states.get(name, FREE))
            self._changed.notify_all()

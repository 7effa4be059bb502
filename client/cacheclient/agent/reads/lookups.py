"""Lookups that go to the server while a compile waits.

The request runs in a thread of its own, so that no stage of it (a name lookup, an OIDC exchange, a reply
that trickles) can hold the compile for longer than the account allows.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from cacheclient.agent.account import Account
from cacheclient.agent.breaker import Breaker
from cacheclient.agent.counters import Counters
from cacheclient.agent.reads.batches import probe, read_batch
from cacheclient.agent.reads.transfer import Transfer
from cacheclient.agent.spool import Body, Spool, SpoolError, Traits
from cacheclient.agent.threads import spawn
from cacheclient.errors import ServerError
from cacheclient.link.framing import Read
from cacheclient.server.backoff import Backoff
from cacheclient.server.session import Session
from cacheserver.protocol import batch
from cacheserver.protocol.units import format_size

_JUDGE_EVERY = 0.05
_RATE_HOLDS_FOR = 30
_QUICK = 0.25  # An entry that comes within this is fetched, whatever its compile time.
_PROBE_KEY = "~meta/probe"  # No job stores it.
_MAX_DECLINED = 4096

T = TypeVar("T")


class _DeclinedError(Exception):
    """Ends a request whose entry nobody waits for, and so frees the link."""


class _Lookup(Transfer):
    def __init__(self, started: float, silence_limit: float) -> None:
        super().__init__(started, silence_limit)
        self.done = threading.Event()  # Set by whichever thread stops first.
        self.outcome: list[list[Body]] | ServerError | _DeclinedError | None = None


class Lookups:
    def __init__(self, session: Session, spool: Spool, counters: Counters, account: Account) -> None:
        self.breaker = Breaker()
        self.declined: set[tuple[str, str]] = set()  # The server has these, so they need no upload.
        self._session, self._spool, self._counters, self._account = session, spool, counters, account
        self._waiting: set[_Lookup] = set()
        self._heard_at = 0.0
        self._slow_rate, self._slow_until = 1.0, 0.0  # The link's rate, while it is known to be slow.
        self._auditing = threading.Lock()
        self._backoff, self._has_relapsed = Backoff(0.5, 4), False

    def fetch(self, cuda: str, keys: list[str]) -> list[list[Body]] | None:
        """Each key's entries in the chain, or None when the server did not say, or not in time."""
        lookup, bodies = _Lookup(time.monotonic(), self._account.silence_limit), None
        self._waiting.add(lookup)  # Before the check, so that a breaker that opens now still wakes it.
        try:
            if not self._account.may_wait:
                self._note_slow_server()
            elif not self.breaker.is_open:
                spawn(self._request, lookup, cuda, keys)
                bodies = self._wait(lookup, cuda, keys[0])
        finally:
            self._waiting.discard(lookup)
        if bodies is None:
            self._counters.add(unanswered=1)
        return bodies

    def exists(self, cuda: str, key: str) -> bool:
        """False too when the server does not say in time."""
        return bool(
            self._briefly(
                lambda: probe(self._session, self._session.address(cuda), key).position != batch.MISSING
            )
        )

    def writer_of(self, cuda: str, key: str) -> str | None:
        """The id of the token that stored an entry."""

        def ask() -> str | None:
            with self._session.request(
                "HEAD", f"/cache/{self._session.address(cuda).prefix()}/{key}"
            ) as reply:
                return reply.getheader(batch.WRITER_HEADER)

        return self._briefly(ask)

    def presume_down(self, cuda: str) -> None:
        """No compile waits for the server until it has answered a probe."""
        if self.breaker.failed(is_silent=True):
            spawn(self._probe, cuda)

    def audit(self, cuda: str, key: str, size: int, traits: Traits) -> None:
        """While lookups do not wait, asks in the background whether a result had to be compiled at all."""
        if not (self._account.may_wait or self.breaker.is_open) and self._auditing.acquire(blocking=False):
            spawn(self._audit, cuda, key, size, traits.compile_ms)

    def _briefly(self, ask: Callable[[], T]) -> T | None:
        found: list[T] = []

        def run() -> None:
            with suppress(ServerError):
                found.append(ask())

        if self._account.may_wait and not self.breaker.is_open:
            wait = self._account.begin_wait(time.monotonic())
            spawn(run).join(self._account.silence_limit)
            self._account.end_wait(wait, time.monotonic())
        return found[0] if found else None

    def _wait(self, lookup: _Lookup, cuda: str, key: str) -> list[list[Body]] | None:
        wait, verdict = self._account.begin_wait(lookup.started), "wait"
        while verdict == "wait" and not lookup.done.wait(_JUDGE_EVERY):
            verdict = lookup.verdict(time.monotonic())
        outcome, now = lookup.outcome, time.monotonic()
        lookup.done.set()
        if (rate := lookup.rate()) and verdict != "silent" and not lookup.from_bucket:
            self._slow_rate, self._slow_until = rate, now + _RATE_HOLDS_FOR
        if isinstance(outcome, list):
            saved = sum(bodies[0].worth for bodies in outcome if bodies)
            self._account.end_wait(wait, now, saved=saved)
            self.breaker.answered()
            self._has_relapsed = False
            return outcome
        if verdict == "slow" or isinstance(outcome, _DeclinedError):
            self._account.end_wait(wait, now)
            self._decline(lookup, cuda, key)
            return None
        # When the server is talking to other lookups, this one's trouble is its own.
        is_silent = outcome is None and self._heard_at <= lookup.heard_at
        self._account.end_wait(wait, now, failed=is_silent)
        if outcome:
            self._counters.fault(outcome.cause, outcome)
        elif verdict == "silent" and self._account.is_only_slow(now - lookup.heard_at):
            self._note_slow_server()
        elif verdict == "silent":
            text = f"{self._session.pool.name} did not answer within {now - lookup.heard_at:.1f} s"
            self._counters.fault("timeout", text)
        if self.breaker.failed(is_silent=is_silent):
            for other in self._waiting.copy():
                if other.frame is None:
                    other.done.set()
            spawn(self._probe, cuda)
        return None

    def _note_slow_server(self) -> None:
        self._counters.slow(
            f"{self._session.pool.name} is too slow for this build: waiting for it cost more time "
            "than hits saved, so some files were compiled without asking it"
        )

    def _decline(self, lookup: _Lookup, cuda: str, key: str) -> None:
        assert lookup.frame
        # An entry in a slow bucket is stored again, since the replica then has it on its own disk.
        if not lookup.from_bucket and lookup.frame.compile_ms and len(self.declined) < _MAX_DECLINED:
            self.declined.add((cuda, key))
        source = f"{'the bucket behind' if lookup.from_bucket else 'the link to'} {self._session.pool.name}"
        self._counters.slow(
            f"{source} is slow: an entry of {format_size(lookup.frame.size)} would have taken longer to "
            f"fetch than the {lookup.worth:.1f} s that it takes to compile, so it was compiled"
        )

    def _request(self, lookup: _Lookup, cuda: str, keys: list[str]) -> None:
        def announced(frame: batch.Frame) -> None:
            now = time.monotonic()
            if lookup.frame is None:
                self._account.latency = now - lookup.started
            lookup.announced(frame, now)
            self._heard_at = now
            if lookup.done.is_set() or self._fetch_time(frame) > lookup.worth + _QUICK:
                raise _DeclinedError

        def receive(read: Read, size: int) -> Body:
            def watched(count: int) -> bytes:
                data, now = read(count), time.monotonic()
                lookup.received(len(data), now)
                self._heard_at = now
                if lookup.done.is_set():
                    raise _DeclinedError
                return data

            return self._spool.receive(watched, size)

        try:
            address = self._session.address(cuda)
            answers = read_batch(self._session, address, keys[: batch.MAX_KEYS], receive, announced=announced)
            lookup.outcome = [answer.bodies for answer in answers]
        except ServerError as error:  # Copies, since a traceback would keep half of an entry on disk.
            lookup.outcome = ServerError(str(error), error.cause, error.status)
        except _DeclinedError:
            lookup.outcome = _DeclinedError()
        except SpoolError as error:
            self._counters.fault("runner_disk", error)
            lookup.outcome = [[] for _ in keys]
        lookup.done.set()

    def _fetch_time(self, frame: batch.Frame) -> float:
        """0 when the link is not known to be slow, or the entry's compile time is not known."""
        return frame.size / self._slow_rate if frame.compile_ms and time.monotonic() < self._slow_until else 0

    def _audit(self, cuda: str, key: str, size: int, compile_ms: int) -> None:
        started = time.monotonic()
        try:
            with suppress(ServerError):
                frame = probe(self._session, self._session.address(cuda), key)
                latency = self._account.latency = time.monotonic() - started
                own = batch.Frame(0, 0, compile_ms, size)  # The job's own upload may have come first.
                fetch_time = 2 * latency + self._fetch_time(own)  # A manifest's round trip, and the result's.
                if frame.position != batch.MISSING and frame != own and compile_ms / 1000 > fetch_time:
                    self._account.missed_a_hit()
        finally:
            self._auditing.release()

    def _probe(self, cuda: str) -> None:
        """Makes lookups that nobody waits for, until the server answers one in time."""
        if self._has_relapsed:  # It has answered no real lookup since the last probe.
            time.sleep(self._backoff.next_pause())
        else:
            self._backoff.reset()
        self._has_relapsed = True
        while True:
            started, limit = time.monotonic(), self._account.silence_limit
            with suppress(ServerError):
                probe(self._session, self._session.address(cuda), _PROBE_KEY)
                self._account.latency = time.monotonic() - started
                if self._account.latency < limit:
                    self.breaker.close(time.monotonic())
                    return
            time.sleep(max(started + self._backoff.next_pause() - time.monotonic(), 0))

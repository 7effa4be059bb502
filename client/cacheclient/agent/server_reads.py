"""Lookups that go to the server while a compile waits.

The request runs in a thread of its own, so that no stage of it (a name lookup, an OIDC exchange, a reply
that trickles) can hold the compile beyond the breaker's wait_limit.
"""

from __future__ import annotations

import threading
import time

from cacheclient.agent.batches import read_batch
from cacheclient.agent.breaker import Breaker
from cacheclient.agent.ledger import Ledger
from cacheclient.agent.spool import CHUNK, Body, Read, Spool, SpoolError
from cacheclient.agent.threads import spawn
from cacheclient.errors import ServerError
from cacheclient.server.session import Session

_PROBE_EVERY = 0.5


class _Lookup:
    def __init__(self) -> None:
        self.started = self.progressed = time.monotonic()
        self.done = threading.Event()
        self.outcome: list[Body] | ServerError | None = None


class ServerReads:
    def __init__(self, session: Session, spool: Spool, ledger: Ledger) -> None:
        self.breaker = Breaker()
        self._session, self._spool, self._ledger = session, spool, ledger
        self._waiting: set[_Lookup] = set()
        self._latest = ("", "")

    def fetch(self, cuda: str, key: str) -> list[Body] | None:
        """The key's entries in the chain, or None when the server did not say."""
        self._latest = cuda, key
        lookup = _Lookup()
        self._waiting.add(lookup)  # Before the check, so that a breaker that opens now still wakes it.
        try:
            if not self.breaker.is_open:
                spawn(self._request, lookup, cuda, key)
                if (bodies := self._wait(lookup)) is not None:
                    return bodies
        finally:
            self._waiting.discard(lookup)
        self._ledger.add(unanswered=1)
        return None

    def _wait(self, lookup: _Lookup) -> list[Body] | None:
        wait_limit = self.breaker.wait_limit
        while (left := lookup.progressed + wait_limit - time.monotonic()) > 0 and not lookup.done.wait(left):
            pass
        outcome, now = lookup.outcome, time.monotonic()
        if isinstance(outcome, list):
            self.breaker.answered(lookup.started, now)
            return outcome
        if outcome:
            self._ledger.fault(outcome.cause, outcome)
        elif not lookup.done.is_set():
            self._ledger.fault(
                "timeout", f"{self._session.pool.name} did not answer within {wait_limit:.1f} s"
            )
        if self.breaker.failed(lookup.started, now, timed_out=outcome is None):
            for other in self._waiting.copy():
                other.done.set()
            spawn(self._probe)
        return None

    def _request(self, lookup: _Lookup, cuda: str, key: str) -> None:
        def receive(read: Read, size: int) -> Body:
            def watched(count: int) -> bytes:
                data = read(count)
                if len(data) == CHUNK:  # A large entry may take long, as long as it keeps coming.
                    lookup.progressed = time.monotonic()
                return data

            return self._spool.receive(watched, size)

        try:
            (answer,) = read_batch(self._session, self._session.address(cuda), [key], receive)
            lookup.outcome = answer.bodies
        except ServerError as error:
            lookup.outcome = error
        except SpoolError as error:
            self._ledger.fault("runner_disk", error)
            lookup.outcome = []
        lookup.done.set()

    def _probe(self) -> None:
        """Repeats the build's latest lookup, with nobody waiting, until the server answers it in time."""
        time.sleep(self.breaker.rest)
        while True:
            (cuda, key), wait_limit, started = self._latest, self.breaker.wait_limit, time.monotonic()
            try:
                address = self._session.address(cuda)
                list(
                    read_batch(
                        self._session, address, [key], self._spool.receive, prefetch=True, timeout=wait_limit
                    )
                )
                if time.monotonic() - started < wait_limit:
                    self.breaker.close(time.monotonic())
                    return
            except (ServerError, SpoolError):
                pass
            time.sleep(max(started + _PROBE_EVERY - time.monotonic(), 0))

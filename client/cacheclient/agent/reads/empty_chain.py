"""Spares a first build its round trips.

When the chain was empty at the job's start and the first lookups have missed, lookups are answered as
misses at once and checked afterwards, in batches. The first entry that another job has stored ends that.
"""

from __future__ import annotations

import time

from cacheclient.agent.reads.batches import read_batch
from cacheclient.agent.spool import Spool, SpoolError
from cacheclient.agent.threads import spawn
from cacheclient.errors import ServerError
from cacheclient.server.session import Session
from cacheserver.protocol import batch

_MISSES_FIRST = 16
_MOST_WRITTEN = 100_000
_CHECK_EVERY = 0.25


class EmptyChain:
    def __init__(self, session: Session, spool: Spool, cuda: str, *, is_possible: bool) -> None:
        self._session, self._spool, self._cuda = session, spool, cuda
        self._written: set[str] = set()
        self._misses = 0
        self._possible = is_possible
        self._checking = False
        self._unchecked: list[str] = []

    def note_write(self, key: str) -> None:
        if self._possible and len(self._written) < _MOST_WRITTEN:
            self._written.add(key)

    def observe(self, key: str, *, found: bool) -> None:
        """The server's answer to a real lookup."""
        self._misses += not found
        if found and not self._is_own(key):
            self._possible = False
        scope = self._session.scopes.get(self._cuda)
        if (
            self._possible
            and not self._checking
            and self._misses >= _MISSES_FIRST
            and scope
            and all(scope.empty)
        ):
            self._checking = True
            spawn(self._check)

    def presumes_missing(self, key: str) -> bool:
        if not (self._checking and self._possible) or self._is_own(key):
            return False
        self._unchecked.append(key)
        return True

    def _is_own(self, key: str) -> bool:
        return key in self._written or len(self._written) >= _MOST_WRITTEN

    def _check(self) -> None:
        try:
            while self._possible:
                time.sleep(_CHECK_EVERY)
                taken = [self._unchecked.pop() for _ in range(min(len(self._unchecked), batch.MAX_KEYS))]
                if keys := [key for key in taken if not self._is_own(key)]:
                    address = self._session.address(self._cuda)
                    for answer in read_batch(
                        self._session, address, keys, self._spool.receive_ahead, prefetch=True
                    ):
                        self.observe(answer.key, found=answer.position != batch.MISSING)
        except (ServerError, SpoolError):
            self._possible = False  # Real lookups take over, and report the fault.

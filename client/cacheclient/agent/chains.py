"""The job's chains. There is one for each CUDA version that its compilers have."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence

from cacheclient.agent.account import Account
from cacheclient.agent.counters import Counters
from cacheclient.agent.reads.offline import Offline
from cacheclient.agent.reads.prefetch import Prefetcher
from cacheclient.agent.reads.reader import Reader
from cacheclient.agent.receipts.store import Receipts
from cacheclient.agent.spool import Body, Source
from cacheclient.agent.writes.usage import Usage
from cacheclient.agent.writes.writer import Writer
from cacheserver.protocol.keys import LAUNCHER_FORMS, key_form


class Chain:
    """Its parts, and the bookkeeping for an entry that a build has used or made."""

    def __init__(
        self,
        cuda: str,
        reader: Reader,
        writer: Writer,
        prefetcher: Prefetcher,
        usage: Usage,
        account: Account,
        offline: Offline,
        counters: Counters,
    ) -> None:
        self.cuda, self.reader, self.writer, self.prefetcher = cuda, reader, writer, prefetcher
        self.receipts = Receipts(reader, writer)
        self._usage, self._account, self._offline, self._counters = usage, account, offline, counters

    def note_hit(self, key: str, body: Body, beside: Sequence[str] = ()) -> None:
        """`beside` are the launcher's entries that led to this one."""
        for other in beside:
            if self.prefetcher.note_use(other):  # One word a job keeps a piece from being evicted.
                self._usage.hit(self.cuda, other)
        self.prefetcher.note_use(key)
        if body.source is not Source.LOOKUP:  # A lookup is credited as it ends.
            self._account.hit(body.worth)
        if body.source is not Source.LOOKUP or key_form(key) in LAUNCHER_FORMS:
            self._usage.hit(self.cuda, key)
        if body.source is Source.LOCAL:
            self._offline.hit()
        if body.traits.is_result:
            self.prefetcher.reward(key)
            self._counters.add_to("hits", self.cuda)
            self._counters.add_to("saved_ms", self.cuda, body.traits.compile_ms)

    def note_compile(self, started: float, now: float) -> None:
        self._account.compiled(started, now)
        self._offline.compiled(round(1000 * (now - started)), now)
        self._counters.add_to("misses", self.cuda)


class Chains:
    def __init__(self, make: Callable[[str], Chain]) -> None:
        self._make = make
        self._chains: dict[str, Chain] = {}
        self._lock = threading.Lock()

    def __getitem__(self, cuda: str) -> Chain:
        with self._lock:
            if cuda not in self._chains:
                self._chains[cuda] = self._make(cuda)
            return self._chains[cuda]

    def __iter__(self) -> Iterator[Chain]:
        with self._lock:
            return iter(list(self._chains.values()))

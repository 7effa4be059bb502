"""Finds the entries of one chain, in the nearest place that has them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence

from cacheclient.agent.counters import Counters
from cacheclient.agent.reads.empty_chain import EmptyChain
from cacheclient.agent.reads.local_cache import LocalCache
from cacheclient.agent.reads.lookups import Lookups
from cacheclient.agent.reads.prefetch import Prefetcher
from cacheclient.agent.spool import Body, Source

_FIRST_ENTRIES_COME_WITHIN = 0.3  # Seconds. After that no lookup waits for the prefetch.


class Reader:
    def __init__(
        self,
        cuda: str,
        local: LocalCache | None,
        queued: Callable[[str], Sequence[Body] | None],
        prefetcher: Prefetcher,
        empty_chain: EmptyChain,
        lookups: Lookups,
        counters: Counters,
        *,
        reads_nothing: bool,
    ) -> None:
        """`queued` gives what waits for upload under a key: nothing for a delete, and None for no write."""
        self._cuda, self._local, self._queued, self._prefetcher = cuda, local, queued, prefetcher
        self._empty_chain, self._lookups, self._counters = empty_chain, lookups, counters
        self._reads_nothing = reads_nothing
        self._prefetch_due = time.monotonic() + _FIRST_ENTRIES_COME_WITHIN

    def find(self, key: str) -> Sequence[Body]:
        """Only manifests come several at a time, one for each scope."""
        return next(self.sources(key), ())

    def sources(self, key: str) -> Iterator[Sequence[Body]]:
        """What each place has: this machine, the job's own queue, and last the server."""
        if self._reads_nothing:
            return
        yield from self._nearby(key)
        if self._queued(key) != [] and (bodies := self._from_server([key])[0]):
            yield bodies

    def find_all(self, keys: list[str]) -> list[Body | None]:
        """The first entry for each key, with one round trip at most."""
        found = {key: next(self._nearby(key), ()) for key in keys}
        missing = [key for key, bodies in found.items() if not bodies]
        found.update(zip(missing, self._from_server(missing)))
        return [next(iter(found[key]), None) for key in keys]

    def _nearby(self, key: str) -> Iterator[Sequence[Body]]:
        if self._local and (bodies := self._local.get(self._cuda, key)):
            yield bodies
        if queued := self._queued(key):
            yield queued

    def _from_server(self, keys: list[str]) -> list[Sequence[Body]]:
        self._prefetcher.start()
        found: dict[str, Sequence[Body]] = {}
        for key in keys:
            if (left := self._prefetch_due - time.monotonic()) > 0:
                self._prefetcher.wait_for(key, left)
            if (bodies := self._prefetcher.take(key)) is not None:
                found[key] = bodies
                self._counters.add(prefetched_used=bool(bodies))
            elif self._empty_chain.presumes_missing(key):
                found[key] = ()
        asked = [key for key in keys if key not in found]
        if asked and (answers := self._lookups.fetch(self._cuda, asked)) is not None:
            size = sum(body.size for bodies in answers for body in bodies)
            self._counters.add(round_trips=1, downloaded_bytes=size)
            for key, bodies in zip(asked, answers):
                found[key] = bodies
                self._empty_chain.observe(key, found=bool(bodies))
                for body in bodies:
                    body.source = Source.LOOKUP
        return [found.get(key, ()) for key in keys]

"""What ccache's and sccache's remote protocols come to, whichever way they travel.

ccache merges the manifests of several remotes itself, so it is given one remote for each position in the
chain. Position 0 answers with a key's first entry, and takes the writes. The round trip that found it also
brought the other scopes' manifests, and the further positions serve those.
"""

from __future__ import annotations

import io
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import TypeVar

from cacheclient.agent.chains import Chain
from cacheclient.agent.reads.lookups import Lookups
from cacheclient.agent.spool import HEAD, Body, Traits, is_manifest
from cacheclient.link.framing import Read, read_exactly

_MAX_OPEN_MISSES = 4096
_MAX_KEPT_MANIFESTS = 512  # More than the compiles that run at once.

T = TypeVar("T")


class Caller:
    """One connection. ccache opens one for each compile."""

    last_lookup: float | None = None


class StockTools:
    def __init__(self, chain: Chain, lookups: Lookups) -> None:
        self.cuda, self._chain, self._lookups = chain.cuda, chain, lookups
        self.last_call = 0.0
        self._missed_at: OrderedDict[str, float] = OrderedDict()
        self._other_manifests: OrderedDict[str, Sequence[Body]] = OrderedDict()

    def get(self, caller: Caller, key: str, position: int) -> Body | None:
        if position:
            others = self._other_manifests.get(key, ())
            return others[position - 1] if position <= len(others) else None
        sources = self._chain.reader.sources(key)
        bodies = [*next(sources, ())]
        if bodies and not bodies[0].traits.is_result:  # This machine's manifest must not hide the server's.
            bodies += [body for further in sources for body in further]
        caller.last_lookup = self.last_call = time.monotonic()
        _remember(self._other_manifests, key, bodies[1:], _MAX_KEPT_MANIFESTS)
        if not bodies:
            self._chain.prefetcher.note_use(key)
            _remember(self._missed_at, key, caller.last_lookup, _MAX_OPEN_MISSES)
            return None
        self._chain.note_hit(key, bodies[0])
        return bodies[0]

    def put(self, caller: Caller, key: str, read: Read, size: int) -> None:
        now, head = time.monotonic(), read_exactly(read, min(size, HEAD))
        # In depend mode ccache never asks for the result: the compile began at the manifest's lookup.
        began = self._missed_at.pop(key, None) or caller.last_lookup or now
        traits = Traits(is_result=False) if is_manifest(head) else Traits(round(1000 * (now - began)))
        self._chain.prefetcher.note_use(key)
        if traits.is_result:
            self._chain.note_compile(began, now)
            self._lookups.audit(self.cuda, key, size, traits)
        again, uploads = io.BytesIO(head), (self.cuda, key) not in self._lookups.declined
        self._chain.writer.store(
            key, lambda count: again.read(count) or read(count), size, traits, uploads=uploads
        )

    def delete(self, key: str) -> None:
        self._lookups.declined.discard((self.cuda, key))
        self._chain.writer.delete(key)


def _remember(recent: OrderedDict[str, T], key: str, value: T, limit: int) -> None:
    recent[key] = value
    if len(recent) > limit:
        recent.popitem(last=False)

"""Decides what is a hit, what is a miss, and how long a compile took.

A 404 is not a miss. sccache looks up one key for each .cu file that it never stores, and in depend mode
ccache can miss with no 404 at all. What every miss does end in is a store, so stores are counted.
Only a client that cannot store is judged by its 404s.

None of this is inferred for the launcher's own entries. Their jobs say which they used, and how often they
missed.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import starmap

from cacheserver.model.deferred import Deferred
from cacheserver.model.limits import MAX_COMPILE_MS
from cacheserver.model.records import Kind, Record
from cacheserver.model.uses import Chain, Observer, Tier, Use
from cacheserver.protocol.keys import LAUNCHER_FORMS, Form
from cacheserver.telemetry.metrics import Metrics

TOOLS: dict[Form, str] = {
    "receipts": "cacheclient",
    "piece": "cacheclient",
    "result": "cacheclient",
    "part": "cacheclient",
    "ccache": "ccache",
    "sccache": "sccache",
    "vcpkg": "vcpkg",
    "ac": "other",
    "cas": "other",
    "meta": "other",
}

_COMPILER_CACHES = ("ccache", "sccache")  # For any other client, a 404 is a miss.
_MAX_OPEN_LOOKUPS = 50_000
_RESHARED = -1.0
_KINDS = tuple(Kind)
_RESULT = int(Kind.RESULT)


@dataclass(slots=True)
class Visit:
    """What one connection has done. ccache opens one for each compile."""

    first_lookup_at: float = 0
    lookups: int = 0
    missed: bool = False


def _use(now: float, chain: Chain, form: Form, record: Record, position: int = 0, tier: Tier = "disk") -> Use:
    digest, _, _, kind, size, blob_size, _ = record.content
    tool, ms = TOOLS[form], record.compile_ms
    return Use(now, chain, tool, record.key, _KINDS[kind], digest, blob_size, size, ms, position, tier)


class Accounting:
    def __init__(
        self,
        observers: Sequence[Observer],
        metrics: Metrics,
        was_evicted: Callable[[bytes, str], bool],
        clock: Callable[[], float],
    ) -> None:
        self._observers = observers
        self._metrics = metrics
        self._was_evicted = was_evicted
        self._clock = clock
        self._not_found = {tool: metrics.not_found.labels(tool) for tool in TOOLS.values()}
        self._saved = {by: metrics.bytes_saved.labels(by) for by in ("sharing", "compression")}
        self._looked_up_at: OrderedDict[tuple[bytes, str], float] = OrderedDict()
        self._hits = Deferred(self._tell_hits)

    def flush(self) -> None:
        """Observers hear of hits late. Call this before reading what they have counted."""
        self._hits.flush()

    def hit(self, chain: Chain, form: Form, record: Record, position: int, tier: Tier, visit: Visit) -> None:
        now, kind = self._clock(), record.content.kind
        if kind == _RESULT:
            visit.missed = False
        elif kind == Kind.META:
            return
        elif form not in LAUNCHER_FORMS:
            self._note_lookup(chain, record.key, now, visit)
        self._hits.add((now, chain, form, record, position, tier))

    def not_found(self, chain: Chain, form: Form, key: str, visit: Visit, *, will_store: bool) -> None:
        if form == "meta":
            return
        self._not_found[TOOLS[form]].inc()
        if form in LAUNCHER_FORMS:
            return
        self._note_lookup(chain, key, self._clock(), visit)
        if form not in _COMPILER_CACHES or not will_store:
            self.unstored(chain, form, visit)

    def probed(self, chain: Chain, key: str) -> None:
        """ccache sends HEAD only to `reshare` what it already has, so the store that follows is no miss."""
        self._note_lookup(chain, key, _RESHARED, Visit())

    def unstored(self, chain: Chain, form: Form, visit: Visit) -> None:
        """A compile whose result will not come. ccache shows one by up to two 404s and a refused store."""
        if form != "ccache" or not visit.missed:
            self.missed(chain, TOOLS[form], 1)
        visit.missed = True

    def missed(self, chain: Chain, tool: str, count: int, kind: Kind = Kind.RESULT) -> None:
        self.flush()
        now = self._clock()
        for observer in self._observers:
            observer.missed(now, chain, tool, kind, count)

    def judge_store(
        self, chain: Chain, form: Form, key: str, reported_ms: int | None, visit: Visit
    ) -> tuple[int, bool]:
        """The compile time of an entry that is being stored, and whether the client had missed it."""
        since = self._looked_up_at.pop((chain.scope_ids[0], key), 0)
        if since == _RESHARED:
            return 0, False
        if reported_ms is None:
            # In depend mode a result is stored that was never asked for: only its manifest was.
            if not since and form == "ccache" and visit.lookups == 1:
                since = visit.first_lookup_at
            reported_ms = round((self._clock() - since) * 1000) if since else 0
        return min(max(reported_ms, 0), MAX_COMPILE_MS), True

    def stored(
        self, chain: Chain, form: Form, record: Record, *, is_new: bool, replaced: bool, missed: bool
    ) -> None:
        content, metrics = record.content, self._metrics
        metrics.bytes_in.inc(content.size)
        if not is_new:
            self._saved["sharing"].inc(content.size)
        else:
            metrics.bytes_stored.inc(content.blob_size)
            if content.encoding:
                self._saved["compression"].inc(content.size - content.blob_size)
        if content.kind == Kind.META:
            return
        self.flush()
        use = _use(self._clock(), chain, form, record)._replace(replaced=replaced)
        if missed and form in _COMPILER_CACHES:
            self.missed(chain, use.tool, 1, use.kind)
        if (
            missed
            and use.kind == Kind.RESULT
            and any(self._was_evicted(each, use.key) for each in chain.scope_ids)
        ):
            metrics.eviction_misses.inc()
            metrics.seconds_lost.inc(record.compile_ms / 1000)
        for observer in self._observers:
            observer.stored(use)

    def deleted(self, chain: Chain, key: str) -> None:
        self.flush()
        now = self._clock()
        for observer in self._observers:
            observer.deleted(now, chain, key)

    def _tell_hits(self, hits: list[tuple[float, Chain, Form, Record, int, Tier]]) -> None:
        uses = list(starmap(_use, hits))
        for observer in self._observers:
            observer.hits(uses)

    def _note_lookup(self, chain: Chain, key: str, now: float, visit: Visit) -> None:
        visit.first_lookup_at = visit.first_lookup_at or now
        visit.lookups += 1
        self._looked_up_at[chain.scope_ids[0], key] = now
        if len(self._looked_up_at) > _MAX_OPEN_LOOKUPS:
            self._looked_up_at.popitem(last=False)

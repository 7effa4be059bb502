"""Decides what is a hit, what is a miss, and how long a compile took.

A 404 is not a miss. sccache looks up one key for each .cu file that it never stores, and in depend mode
ccache can miss with no 404 at all. What every miss does end in is a store, so stores are counted.
Only a client that cannot store is judged by its 404s.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import starmap

from cacheserver.local.ghosts import Ghosts
from cacheserver.model.deferred import Deferred
from cacheserver.model.limits import MAX_COMPILE_MS
from cacheserver.model.records import Record
from cacheserver.model.uses import Kind, Observer, Tier, Use, View
from cacheserver.protocol.keys import Form
from cacheserver.telemetry.metrics import Metrics

TOOLS: dict[Form, str] = {
    "ccache": "ccache",
    "sccache": "sccache",
    "ac": "other",
    "cas": "other",
    "meta": "other",
}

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


def _use(now: float, view: View, form: Form, record: Record, position: int = 0, tier: Tier = "disk") -> Use:
    digest, _, _, kind, size, blob_size, _ = record.content
    tool, ms = TOOLS[form], record.compile_ms
    return Use(now, view, tool, record.key, _KINDS[kind], digest, blob_size, size, ms, position, tier)


class Accounting:
    def __init__(
        self, observers: Sequence[Observer], metrics: Metrics, ghosts: Ghosts, clock: Callable[[], float]
    ) -> None:
        self._observers = observers
        self._metrics = metrics
        self._ghosts = ghosts
        self._clock = clock
        self._not_found = {tool: metrics.not_found.labels(tool) for tool in TOOLS.values()}
        self._saved = {by: metrics.bytes_saved.labels(by) for by in ("sharing", "compression")}
        self._looked_up_at: OrderedDict[tuple[bytes, str], float] = OrderedDict()
        self._hits = Deferred(self._tell_hits)

    def settle(self) -> None:
        """Observers hear of hits late. Call this before reading what they have counted."""
        self._hits.settle()

    def hit(self, view: View, form: Form, record: Record, position: int, tier: Tier, visit: Visit) -> None:
        now, kind = self._clock(), record.content.kind
        if kind == _RESULT:
            visit.missed = False
        elif kind == Kind.MANIFEST:
            self._note_lookup(view, record.key, now, visit)
        else:
            return
        self._hits.add((now, view, form, record, position, tier))

    def not_found(self, view: View, form: Form, key: str, visit: Visit, *, will_store: bool) -> None:
        if form == "meta":
            return
        self._not_found[TOOLS[form]].inc()
        self._note_lookup(view, key, self._clock(), visit)
        if TOOLS[form] == "other" or not will_store:
            self.unstored(view, form, visit)

    def probed(self, view: View, key: str) -> None:
        """ccache sends HEAD only to `reshare` what it already has, so the store that follows is no miss."""
        self._note_lookup(view, key, _RESHARED, Visit())

    def unstored(self, view: View, form: Form, visit: Visit) -> None:
        """A compile whose result will not come. ccache shows one by up to two 404s and a refused store."""
        if form != "ccache" or not visit.missed:
            self.missed(view, TOOLS[form], 1)
        visit.missed = True

    def missed(self, view: View, tool: str, count: int, kind: Kind = Kind.RESULT) -> None:
        self.settle()
        now = self._clock()
        for observer in self._observers:
            observer.missed(now, view, tool, kind, count)

    def judge_store(
        self, view: View, form: Form, key: str, claim_ms: int | None, visit: Visit
    ) -> tuple[int, bool]:
        """The compile time of an entry that is being stored, and whether the client had missed it."""
        since = self._looked_up_at.pop((view.scope_ids[0], key), 0)
        if since == _RESHARED:
            return 0, False
        if claim_ms is None:
            # In depend mode a result is stored that was never asked for: only its manifest was.
            if not since and form == "ccache" and visit.lookups == 1:
                since = visit.first_lookup_at
            claim_ms = round((self._clock() - since) * 1000) if since else 0
        return min(max(claim_ms, 0), MAX_COMPILE_MS), True

    def stored(
        self, view: View, form: Form, record: Record, *, is_new: bool, replaced: bool, missed: bool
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
        self.settle()
        use = _use(self._clock(), view, form, record)._replace(replaced=replaced)
        if missed and use.tool != "other":
            self.missed(view, use.tool, 1, use.kind)
        if (
            missed
            and use.kind == Kind.RESULT
            and any(self._ghosts.take(each, use.key) for each in view.scope_ids)
        ):
            metrics.eviction_misses.inc()
            metrics.seconds_lost.inc(record.compile_ms / 1000)
        for observer in self._observers:
            observer.stored(use)

    def deleted(self, view: View, key: str) -> None:
        self.settle()
        now = self._clock()
        for observer in self._observers:
            observer.deleted(now, view, key)

    def _tell_hits(self, hits: list[tuple[float, View, Form, Record, int, Tier]]) -> None:
        uses = list(starmap(_use, hits))
        for observer in self._observers:
            observer.hits(uses)

    def _note_lookup(self, view: View, key: str, now: float, visit: Visit) -> None:
        visit.first_lookup_at = visit.first_lookup_at or now
        visit.lookups += 1
        self._looked_up_at[view.scope_ids[0], key] = now
        if len(self._looked_up_at) > _MAX_OPEN_LOOKUPS:
            self._looked_up_at.popitem(last=False)

"""The report that `/api/v1/status` returns, and that the page and the terminal draw. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from cacheserver import __version__
from cacheserver.model.errors import BadRequestError
from cacheserver.protocol.scopes import Scope, SpellingError, normalise_cuda, normalise_project, normalise_ref
from cacheserver.status.jobs import hit_rate, judged
from cacheserver.status.series import NOTHING, PERIODS, Counts, total
from cacheserver.status.snapshot import Snapshot

Report = dict[str, Any]
Slots = dict[int, Counts]

DEFAULT_PERIOD = "24h"
_SCOPES_WITH_SERIES = 50


@dataclass(frozen=True)
class S3Storage:
    url: str
    used: int
    size: int | None  # None or 0: no limit.
    packs: int
    backlog_bytes: int
    backlog_age: float
    follow_lag: float
    problem: str | None


@dataclass(frozen=True)
class Storage:
    """How full the tiers are. Sizes are in bytes, ages in seconds, and times are Unix times."""

    disk_used: int
    disk_size: int
    memory_used: int
    memory_size: int
    blobs: int
    eviction: str
    started_at: float
    s3: S3Storage | None = None


class Query(NamedTuple):
    period: str = DEFAULT_PERIOD
    project: str | None = None
    cuda: str | None = None
    ref: str | None = None

    def matches(self, project: str, cuda: str, ref: str) -> bool:
        return self.project in (None, project) and self.cuda in (None, cuda) and self.ref in (None, ref)


def read_query(given: Mapping[str, str]) -> Query:
    def field(name: str, normalise: Callable[[str], str]) -> str | None:
        return normalise(given[name]) if given.get(name) else None

    period = given.get("period") or DEFAULT_PERIOD
    if period not in PERIODS:
        raise BadRequestError(f"bad period {period!r}: use {', '.join(PERIODS)}")
    try:
        return Query(
            period,
            field("project", normalise_project),
            field("cuda", normalise_cuda),
            field("ref", normalise_ref),
        )
    except SpellingError as error:
        raise BadRequestError(str(error)) from None


def build_report(snapshot: Snapshot, query: Query, now: float, storage: Storage | None) -> Report:
    period = PERIODS[query.period]
    window = period.slots(now)
    rows: dict[Scope, Slots] = {}
    for scope, series in snapshot.table.items():
        slots = {slot: counts for slot, counts in series.slots[query.period].items() if slot in window}
        if slots and query.matches(*scope):
            rows[scope] = slots
    totals = {scope: total(slots.values()) for scope, slots in rows.items()}

    def over_time(*parts: Slots) -> list[Report]:
        return [
            {"at": slot * period.step, **_figures(total(part.get(slot, NOTHING) for part in parts))}
            for slot in window
        ]

    def grouped(field: str) -> list[Report]:
        groups = defaultdict(list)
        for scope, counts in totals.items():
            groups[getattr(scope, field)].append(counts)
        return _busiest_first([{field: name, **_figures(total(group))} for name, group in groups.items()])

    scopes = _busiest_first([{**scope._asdict(), **_figures(counts)} for scope, counts in totals.items()])
    for row in scopes[:_SCOPES_WITH_SERIES]:
        row["series"] = over_time(rows[Scope(row["project"], row["cuda"], row["ref"])])
    jobs = [
        {**job._asdict(), "hit_rate": hit_rate(job.hits, job.misses), "usual_hit_rate": usual, "fell": fell}
        for job, usual, fell in judged(snapshot.jobs)
        if job.ended_at >= window.start * period.step and query.matches(job.project, job.cuda, job.ref)
    ]
    return {
        "version": __version__,
        "now": now,
        "query": query._asdict(),
        "step": period.step,
        "total": {**_figures(total(totals.values())), "series": over_time(*rows.values())},
        "projects": grouped("project"),
        "cuda_versions": grouped("cuda"),
        "scopes": scopes,
        "jobs": jobs[::-1],
        "storage": asdict(storage) if storage else None,
    }


def _figures(counts: Counts) -> Report:
    hits, misses, saved_ms = counts
    return {
        "hits": hits,
        "misses": misses,
        "hit_rate": hit_rate(hits, misses),
        "seconds_saved": saved_ms / 1000,
    }


def _busiest_first(rows: list[Report]) -> list[Report]:
    return sorted(rows, key=lambda row: -row["hits"] - row["misses"])

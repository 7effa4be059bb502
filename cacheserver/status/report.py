"""The report that `/api/v1/status` returns, and that the page and the terminal draw. No I/O."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from cacheserver import __version__
from cacheserver.model.errors import BadRequestError
from cacheserver.protocol.scopes import Scope, SpellingError, normalise_cuda, normalise_project, normalise_ref
from cacheserver.status.jobs import COST_LISTS, JOB_ID, Cause, Job, hit_rate, judged, printable
from cacheserver.status.series import NOTHING, PERIODS, Counts, total
from cacheserver.status.snapshot import Snapshot

Report = dict[str, Any]
Slots = dict[int, Counts]

DEFAULT_PERIOD = "24h"
_SCOPES_WITH_SERIES = 50
_EARLIER_JOBS = 10
_COSTLIEST_CAUSES = 10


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
    was_read: bool = True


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
    name: str | None = None  # Part of a job's name, in any case.
    job: str | None = None  # A job's id.
    page: int = 1  # Of jobs. The report has them all.

    def matches(self, project: str, cuda: str, ref: str) -> bool:
        return self.project in (None, project) and self.cuda in (None, cuda) and self.ref in (None, ref)


def read_query(given: Mapping[str, str]) -> Query:
    def field(name: str, normalise: Callable[[str], str]) -> str | None:
        return normalise(given[name]) if given.get(name) else None

    period = given.get("period") or DEFAULT_PERIOD
    if period not in PERIODS:
        raise BadRequestError(f"bad period {period!r}: use {', '.join(PERIODS)}")
    if not re.fullmatch(r"[1-9][0-9]{0,5}", page := given.get("page") or "1"):
        raise BadRequestError(f"bad page {page!r}: use a whole number from 1")
    if (job := given.get("job") or None) and not JOB_ID.fullmatch(job):
        raise BadRequestError(f"bad job {job!r}: an id has 16 hex digits")
    try:
        return Query(
            period,
            field("project", normalise_project),
            field("cuda", normalise_cuda),
            field("ref", normalise_ref),
            field("name", printable),
            job,
            int(page),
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
    jobs = [
        job
        for job in snapshot.jobs
        if job.ended_at >= window.start * period.step and query.matches(job.project, job.cuda, job.ref)
    ]
    in_cpu_scope = (
        _add_shared_host_compiles(rows, jobs, period.step) if query.cuda not in (None, "cpu") else 0
    )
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
    return {
        "version": __version__,
        "now": now,
        "query": query._asdict(),
        "step": period.step,
        "total": {
            **_figures(total(totals.values())),
            "write_only": sum(job.misses for job in jobs if job.write_only),
            "in_cpu_scope": in_cpu_scope,
            "series": over_time(*rows.values()),
        },
        "lost": _time_lost(jobs, window, period.step),
        "projects": grouped("project"),
        "cuda_versions": grouped("cuda"),
        "scopes": scopes,
        **_job_lists(snapshot.jobs, jobs, query),
        "storage": asdict(storage) if storage else None,
    }


def _add_shared_host_compiles(rows: dict[Scope, Slots], jobs: list[Job], step: int) -> int:
    """Their traffic is the cpu scope's, so narrowing to the job's CUDA version would lose it. Counts them."""
    added = 0
    for job in jobs:
        if not job.write_only and job.host_hits + job.host_misses:
            slots = rows.setdefault(Scope(job.project, job.cuda, job.ref), {})
            slot, counts = (
                int(job.ended_at // step),
                (job.host_hits, job.host_misses, round(job.host_seconds_saved * 1000)),
            )
            slots[slot] = total((slots.get(slot, NOTHING), counts))
            added += job.host_hits + job.host_misses
    return added


def _time_lost(jobs: list[Job], window: range, step: int) -> Report:
    """The compile time that the jobs put down to a cause: in all, over time, and for the costliest causes."""
    by_slot: dict[int, float] = defaultdict(float)
    by_cause: dict[tuple[str, str, str], list[Cause]] = defaultdict(list)
    for job in jobs:
        for cause in job.causes:
            by_slot[int(job.ended_at // step)] += cause.seconds
            by_cause[job.project, cause.kind, cause.subject].append(cause)
    causes: list[Report] = [
        {
            "project": project,
            "kind": kind,
            "subject": subject,
            "jobs": len(each),
            "files": sum(cause.files for cause in each),
            "seconds": sum(cause.seconds for cause in each),
        }
        for (project, kind, subject), each in by_cause.items()
    ]
    return {
        "seconds": sum(by_slot.values()),
        "series": [{"at": slot * step, "seconds": by_slot.get(slot, 0)} for slot in window],
        "causes": sorted(causes, key=lambda cause: -cause["seconds"])[:_COSTLIEST_CAUSES],
    }


def _job_lists(every_job: list[Job], in_view: list[Job], query: Query) -> Report:
    """Newest first. Only a job that is asked for by its id comes with its causes and the jobs before it."""
    verdicts = {job.id: (usual, fell) for job, usual, fell in judged(every_job)}

    def described(job: Job) -> Report:
        usual, fell = verdicts[job.id]
        fields = job._asdict() | {"usual_hit_rate": usual, "fell": fell}
        for name in COST_LISTS:
            del fields[name]
        return fields | {"hit_rate": None if job.write_only else hit_rate(job.hits, job.misses)}

    if not query.job:
        part = (query.name or "").casefold()
        return {"jobs": [described(job) for job in reversed(in_view) if part in job.name.casefold()]}
    for place, job in enumerate(every_job):
        if job.id == query.job:
            kind = job.project, job.cuda, job.name
            earlier = [each for each in every_job[:place] if (each.project, each.cuda, each.name) == kind]
            bases = [each for ref in job.bases for each in reversed(earlier) if each.ref == ref]
            return {
                "jobs": [described(job) | {name: job.as_mapping()[name] for name in COST_LISTS}],
                "base_job": described(bases[0]) if bases else None,
                "earlier_jobs": list(map(described, earlier[::-1][:_EARLIER_JOBS])),
            }
    return {"jobs": [], "earlier_jobs": [], "base_job": None}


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

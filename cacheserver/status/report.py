"""The report that `/api/v1/status` returns, and that the page and the terminal draw. No I/O."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import msgspec

from cacheserver import __version__
from cacheserver.model.errors import BadRequestError
from cacheserver.protocol.scopes import Scope, SpellingError, normalise_cuda, normalise_project, normalise_ref
from cacheserver.status.causes import CauseRow, CauseTable
from cacheserver.status.history import Snapshot
from cacheserver.status.job_list import KeptJob
from cacheserver.status.jobs import DETAILS, JOB_ID, Job, hit_rate, judge, printable
from cacheserver.status.series import NOTHING, PERIODS, Counts, total

Report = dict[str, Any]
Steps = dict[int, Counts]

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
        text = given.get(name, "").strip()
        return normalise(text) if text else None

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
    span = period.span(now)
    rows = {
        scope: series.within(query.period, now)
        for scope, series in snapshot.totals.scopes.items()
        if query.matches(*scope)
    }
    # Shared host compiles are the cpu scope's traffic, so narrowing to a CUDA version would lose them.
    if adds_host := query.cuda not in (None, "cpu"):
        rows = {scope: _with_host_compiles(steps) for scope, steps in rows.items()}
    totals = {scope: total(steps.values()) for scope, steps in rows.items()}
    overall = total(totals.values())
    by_step = {step: total(steps[step] for steps in rows.values() if step in steps) for step in span}
    totals = {scope: counts for scope, counts in totals.items() if counts.hits + counts.misses}
    listed = {each.brief.id for each in snapshot.jobs}

    def over_time(steps: Steps) -> list[Report]:
        return [{"at": step * period.step, **_figures(steps.get(step, NOTHING))} for step in span]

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
            **_figures(overall),
            "write_only": overall.write_only,
            "in_cpu_scope": overall.host_hits + overall.host_misses if adds_host else 0,
            "series": over_time(by_step),
        },
        "lost": {
            "seconds": overall.lost_ms / 1000,
            "series": [{"at": step * period.step, "seconds": by_step[step].lost_ms / 1000} for step in span],
            "causes": _costliest(snapshot.totals.causes, query, now, listed, is_uncacheable=False),
            "uncacheable": _costliest(snapshot.totals.causes, query, now, listed, is_uncacheable=True),
        },
        "projects": grouped("project"),
        "cuda_versions": grouped("cuda"),
        "scopes": scopes,
        **_job_lists(snapshot.jobs, query, since=span.start * period.step),
        "storage": asdict(storage) if storage else None,
    }


def _with_host_compiles(steps: Steps) -> Steps:
    return {
        step: total((counts, Counts(counts.host_hits, counts.host_misses, counts.host_saved_ms)))
        for step, counts in steps.items()
    }


def _costliest(
    table: CauseTable, query: Query, now: float, listed: Container[str], *, is_uncacheable: bool
) -> list[Report]:
    """Each with the last job that named it, if that is still `listed`."""
    by_cause: dict[tuple[str, str, str], CauseRow] = {}
    for key, row in table.items():
        is_wanted = key.is_uncacheable == is_uncacheable and query.matches(*key.scope)
        if is_wanted and row.series.within(query.period, now):
            first = by_cause.setdefault((key.scope.project, key.kind, key.subject), row)
            if first is not row:
                first.absorb(row)
    causes: list[Report] = []
    for (project, _, _), row in by_cause.items():
        counts = total(row.series.within(query.period, now).values())
        figures = {"jobs": counts.jobs, "files": counts.files, "seconds": counts.lost_ms / 1000}
        job = row.job_id if row.job_id in listed else None
        causes.append({"project": project, **msgspec.to_builtins(row.latest), **figures, "last_job": job})
    return sorted(causes, key=lambda cause: (-cause["seconds"], -cause["files"]))[:_COSTLIEST_CAUSES]


def _job_lists(kept: list[KeptJob], query: Query, since: float) -> Report:
    """Newest first. Only a job that is asked for by its id comes with its details and the jobs before it."""
    jobs = [each.brief for each in kept]
    verdicts = {job.id: verdict for job, verdict in zip(jobs, judge(jobs), strict=True)}

    def described(job: Job) -> Report:
        fields = {name: value for name, value in job.as_mapping().items() if name not in DETAILS}
        rate = None if job.write_only else hit_rate(job.hits, job.misses)
        return fields | verdicts[job.id]._asdict() | {"hit_rate": rate}

    if not query.job:
        part = (query.name or "").casefold()
        in_view = (job for job in reversed(jobs) if job.ended_at >= since and query.matches(*job.scope))
        return {"jobs": [described(job) for job in in_view if part in job.name.casefold()]}
    for place, job in enumerate(jobs):
        if job.id == query.job:
            kind = job.project, job.cuda, job.name
            earlier = [each for each in jobs[:place] if (each.project, each.cuda, each.name) == kind]
            bases = [each for ref in job.bases for each in reversed(earlier) if each.ref == ref]
            return {
                "jobs": [described(job) | kept[place].whole().as_mapping()],
                "base_job": described(bases[0]) if bases else None,
                "earlier_jobs": list(map(described, earlier[::-1][:_EARLIER_JOBS])),
            }
    return {"jobs": [], "earlier_jobs": [], "base_job": None}


def _figures(counts: Counts) -> Report:
    return {
        "hits": counts.hits,
        "misses": counts.misses,
        "hit_rate": hit_rate(counts.hits, counts.misses),
        "seconds_saved": counts.saved_ms / 1000,
    }


def _busiest_first(rows: list[Report]) -> list[Report]:
    return sorted(rows, key=lambda row: -row["hits"] - row["misses"])

"""A study as tables, for the terminal, the report and JSON."""

from typing import Any, NamedTuple

from cacheserver.protocol.units import format_duration, format_size
from cacheserver.tuning.advice import Advice
from cacheserver.tuning.study import Row, Study

HOUR_MS = 3_600_000


class Line(NamedTuple):
    cells: list[str]
    mark: str  # Whether it is today's setting, the advised one, or both.


class Table(NamedTuple):
    title: str
    heads: list[str]
    lines: list[Line]

    def text(self) -> str:
        lines = [Line(self.heads, ""), *self.lines]
        widths = [max(map(len, column)) for column in zip(*(line.cells for line in lines), strict=True)]
        rows = (
            "  ".join(["", *map(str.rjust, cells, widths), mark and f"<- {mark}"]) for cells, mark in lines
        )
        return "\n".join([self.title, *map(str.rstrip, rows)])


def marks(study: Study, advice: Advice, row: Row) -> dict[str, bool]:
    return {
        "today": row in (study.current, study.current_bucket),
        "advised": row in (advice.disk, advice.bucket),
    }


def summary(study: Study) -> str:
    workload = study.workload
    return (
        f"{study.unlimited.outcome.requests:,} requests over {format_duration(workload.seconds)}, for "
        f"{format_size(workload.working_set)} in {len(workload.blob_sizes):,} blobs."
    )


def caveats(study: Study) -> list[str]:
    workload = study.workload
    untimed = 1 - workload.timed / workload.requests
    found = {
        "The trace has no compile times, so misses are compared.": not workload.has_times,
        f"{untimed:.0%} of requests have no compile time, and count as free.": workload.has_times
        and untimed > 0.05,
        f"{workload.unstored:,} compiles were never uploaded, and count as misses at every size.": (
            workload.unstored
        ),
        f"{workload.inherited:,} entries were stored before the trace or by another replica. Their first hit "
        "counts as a hit at every size.": workload.inherited,
        "S3 is behind the disk, so a small disk costs fetches, not compiles (--no-s3 leaves S3 out).": (
            study.backed
        ),
    }
    return [text for text, applies in found.items() if applies]


def figures(study: Study, row: Row) -> dict[str, Any]:
    """The row as `--json` has it."""
    outcome, bound = row.outcome, study.unlimited.outcome
    timed = study.workload.has_times
    found = {
        "policy": row.policy,
        "size_bytes": row.size,
        "requests": outcome.requests,
        "misses": outcome.misses,
        "hit_rate": 1 - outcome.misses / outcome.requests,
        "byte_hit_rate": 1 - outcome.missed_bytes / max(outcome.requested_bytes, 1),
        "compile_hours_lost": outcome.compile_ms / HOUR_MS if timed else None,
        "unlimited_misses": bound.misses,
        "unlimited_compile_hours_lost": bound.compile_ms / HOUR_MS if timed else None,
    }
    if row.lifetime:
        return found | {"s3_ttl_seconds": row.lifetime, "monthly_cost_usd": row.monthly_cost}
    return found | {"s3_fetches": row.fetches, "s3_fetch_hours": row.fetch_ms / HOUR_MS}


def tables(study: Study, advice: Advice) -> list[Table]:
    def line(row: Row, *cells: str) -> Line:
        return Line(
            list(cells), ", ".join(name for name, is_so in marks(study, advice, row).items() if is_so)
        )

    heads = ["hit rate", "byte hit rate", "compile hours lost", "over unlimited"]
    disk = Table("Disk", ["size", "policy", *heads, *["S3 fetches", "fetch hours"] * study.backed], [])
    for row in (*study.all_disks, study.unlimited):
        names = ["unlimited", ""] if row is study.unlimited else [format_size(row.size), row.policy]
        fetches = [f"{row.fetches:,}", f"{row.fetch_ms / HOUR_MS:,.3f}"] * study.backed
        disk.lines.append(line(row, *names, *_cells(study, row), *fetches))
    bucket = Table("S3 lifetime", ["lifetime", *heads, "bucket", "a month"], [])
    for row in study.all_buckets:
        cost = [format_size(row.size), f"${row.monthly_cost:,.2f}"]
        bucket.lines.append(line(row, format_duration(row.lifetime), *_cells(study, row), *cost))
    return [table for table in (disk, bucket) if table.lines]


def _cells(study: Study, row: Row) -> list[str]:
    found, bound = figures(study, row), study.loss(study.unlimited)
    hours = found["compile_hours_lost"]
    return [
        f"{found['hit_rate']:.2%}",
        f"{found['byte_hit_rate']:.2%}",
        "-" if hours is None else f"{hours:,.3f}",
        f"{study.loss(row) / bound - 1:+.1%}" if bound else "-",
    ]

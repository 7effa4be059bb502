"""How the page and the terminal both put a report into words."""

from typing import NamedTuple

from cacheserver.protocol.scopes import BRANCH_PREFIX
from cacheserver.protocol.units import format_duration, format_size
from cacheserver.status.jobs import printable
from cacheserver.status.report import Report
from cacheserver.status.series import PERIODS


class Gauge(NamedTuple):
    title: str
    text: str
    note: str
    share: float | None  # Of the limit, where there is one.


def percent(rate: float | None) -> str:
    """Only a perfect rate reads 100%, and only no hit at all reads 0%."""
    if rate is None:
        return "–"
    return f"{rate:.0%}" if rate in (0, 1) else f"{min(max(rate, 0.01), 0.99):.0%}"


def count(number: int, noun: str = "") -> str:
    plural = "" if number == 1 or not noun else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{plural}".strip()


def duration(seconds: float) -> str:
    return format_duration(round(seconds) if seconds >= 10 else seconds)


def ago(seconds: float) -> str:
    return "just now" if seconds < 10 else f"{duration(seconds)} ago"


def name(field: str) -> str:
    """A project, CUDA version or ref. An empty one stands for rows that were merged."""
    short = field.removeprefix(BRANCH_PREFIX)
    return printable(field if short.startswith("refs/") else short) or "(others)"


def subject(report: Report) -> str:
    query = report["query"]
    chosen = [name(query[field]) for field in ("project", "cuda", "ref") if query[field]]
    return ", ".join([*chosen, PERIODS[query["period"]].title])


def shown_jobs(report: Report, limit: int) -> list[Report]:
    """The newest, and older ones that fell: on a busy server those would scroll away within minutes."""
    jobs = report["jobs"]
    return [*jobs[:limit], *[job for job in jobs[limit:] if job["fell"]][:limit]]


def gauges(storage: Report) -> list[Gauge]:
    def usage(title: str, used: int, size: int | None, note: str) -> Gauge:
        if not size:
            return Gauge(title, format_size(used), note, None)
        return Gauge(title, f"{format_size(used)} of {format_size(size)}", note, min(1, used / size))

    blobs = f"{count(storage['blobs'], 'blob')}, {storage['eviction']} eviction"
    local = [
        usage("Memory", storage["memory_used"], storage["memory_size"], "copies of hot blobs"),
        usage("Disk", storage["disk_used"], storage["disk_size"], blobs),
    ]
    if not (s3 := storage["s3"]):
        return [*local, Gauge("S3", "not used", "entries live on this disk only", None)]
    backlog = f"oldest {duration(s3['backlog_age'])}" if s3["backlog_bytes"] else "all uploaded"
    lag = f"bucket read {ago(s3['follow_lag'])}"
    return [
        *local,
        usage("S3", s3["used"], s3["size"], f"{count(s3['packs'], 'pack')} in {s3['url']}"),
        Gauge("Upload backlog", format_size(s3["backlog_bytes"]), f"{backlog}, {lag}", None),
    ]


def advice(report: Report) -> str | None:
    """What to do when there is nothing to show."""
    if report["scopes"] or report["jobs"]:
        return None
    if (
        report["storage"]
        and not report["storage"]["blobs"]
        and not (report["storage"]["s3"] or {}).get("packs")
    ):
        return (
            "The cache is empty. Paste the lines below into a build: its first run stores, and the next hits."
        )
    return (
        f"No build has used this replica ({subject(report)}). "
        "Choose a longer period, or paste the lines below into a build."
    )

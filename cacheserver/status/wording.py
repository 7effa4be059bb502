"""How the page and the terminal both put a report into words."""

from typing import NamedTuple

from cacheserver.auth.grants import Grant
from cacheserver.auth.tokens import format_time
from cacheserver.protocol.scopes import BRANCH_PREFIX
from cacheserver.protocol.units import format_duration, format_size
from cacheserver.status.jobs import printable
from cacheserver.status.report import Report
from cacheserver.status.series import PERIODS

JOBS_PER_PAGE = 20
_TROUBLED_JOBS = 10


class Paging(NamedTuple):
    page: int
    pages: int
    text: str


class Gauge(NamedTuple):
    title: str
    text: str
    note: str
    share: float | None  # Of the limit, where there is one.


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


def as_sentence(text: str) -> str:
    """A first word such as `--verify` or `nvcc_flags` keeps its spelling."""
    first = text.partition(" ")[0]
    return (text[:1].upper() + text[1:] if first.isalpha() else text).removesuffix(".") + "."


def whose(grant: Grant) -> str:
    owner = "Admin" if grant.admin else f"Project {grant.project}" if grant.project else "Metrics"
    return f"{owner}, token {grant.writer}, until {format_time(grant.expires_at)}"


def subject(report: Report) -> str:
    query = report["query"]
    chosen = [name(query[field]) for field in ("project", "cuda", "ref") if query[field]]
    return ", ".join([*chosen, PERIODS[query["period"]].title])


def paging(report: Report) -> Paging:
    total, size = len(report["jobs"]), JOBS_PER_PAGE
    pages = max(-(-total // size), 1)
    page = min(report["query"]["page"], pages)
    return Paging(page, pages, f"Jobs {(page - 1) * size + 1:,} to {min(page * size, total):,} of {total:,}.")


def shown_jobs(report: Report) -> list[Report]:
    jobs: list[Report] = report["jobs"]
    return jobs[(paging(report).page - 1) * JOBS_PER_PAGE :][:JOBS_PER_PAGE]


def troubled_jobs(report: Report) -> list[Report]:
    """For the first page: older jobs with a wrong hit or a fall, which on a busy server would scroll away."""
    older = report["jobs"][JOBS_PER_PAGE:] if paging(report).page == 1 else []
    troubled = [job for job in older if job["wrong_hits"] or job["fell"]]
    return sorted(troubled, key=lambda job: not job["wrong_hits"])[:_TROUBLED_JOBS]


def ref_of(row: Report) -> str:
    """Of a scope or a job."""
    return f"{name(row['unconfirmed_ref'])} (unconfirmed)" if row.get("unconfirmed_ref") else name(row["ref"])


def sentence(cause: Report) -> str:
    """A report need not have one. Then its subject is a phrase, or else a name that needs its kind."""
    kind, subject = cause["kind"].replace("_", " "), cause["subject"]
    is_phrase = " " in subject or kind in (subject, "uncacheable")
    return str(cause["text"] or (subject if is_phrase else f"{kind} {subject}".strip()))


def total_notes(report: Report) -> list[str]:
    total, notes = report["total"], []
    if total["write_only"]:
        compiles = count(total["hits"] + total["misses"] + total["write_only"], "compile")
        notes.append(f"{compiles} in all: write-only jobs made {total['write_only']:,}, and asked for none.")
    if total["in_cpu_scope"]:
        notes.append(
            f"With {count(total['in_cpu_scope'], 'host compile')} that --share-host sent to the cpu scope."
        )
    return notes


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
    lag = f"bucket read {ago(s3['follow_lag'])}" if s3["was_read"] else "bucket not read yet"
    return [
        *local,
        usage("S3", s3["used"], s3["size"], f"{count(s3['packs'], 'pack')} in {s3['url']}"),
        Gauge("Upload backlog", format_size(s3["backlog_bytes"]), f"{backlog}, {lag}", None),
    ]


def advice(report: Report) -> str | None:
    """What to do when there is nothing to show."""
    if report["scopes"] or report["jobs"] or report["lost"]["seconds"] or report["query"]["name"]:
        return None
    storage = report["storage"]
    if storage and not storage["blobs"] and not (storage["s3"] and storage["s3"]["packs"]):
        return (
            "The cache is empty. Paste the lines below into a build: its first run stores, and the next hits."
        )
    return (
        f"No build has used this replica ({subject(report)}). "
        "Choose a longer period, or paste the lines below into a build."
    )

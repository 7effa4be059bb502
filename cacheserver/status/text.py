"""A report, for a terminal."""

from cacheserver.protocol.units import format_percent as percent
from cacheserver.status import wording
from cacheserver.status.jobs import printable
from cacheserver.status.paste import paste_lines
from cacheserver.status.report import Report
from cacheserver.status.wording import count, duration, name

_ROWS = 20
_LEVELS = "▁▂▃▄▅▆▇█"


def render_text(report: Report, url: str) -> str:
    total, advice = report["total"], wording.advice(report)
    parts = [f"cacheserver {report['version']} at {url} ({wording.subject(report)})"]
    if not advice:
        most = max(point["seconds_saved"] for point in total["series"]) or 1
        rates = _sparkline([point["hit_rate"] for point in total["series"]])
        saved = _sparkline([point["seconds_saved"] / most or None for point in total["series"]])
        counts = f"{count(total['hits'], 'hit')}, {count(total['misses'], 'miss')}"
        headline = [
            ["Hit rate", percent(total["hit_rate"]), rates, counts],
            ["Compile time saved", duration(total["seconds_saved"]), saved, ""],
        ]
        parts += [_table(headline), *wording.total_notes(report), _scopes(report), _jobs(report)]
    if storage := report["storage"]:
        parts.append(_table([[gauge.title, gauge.text, gauge.note] for gauge in wording.gauges(storage)]))
        if storage["s3"] and storage["s3"]["problem"]:
            parts.append(f"S3 problem: {printable(storage['s3']['problem'])}")
    if advice:
        project, branch = report["query"]["project"], report["default_branch"]
        parts += [advice, paste_lines(url, project=project, branch=branch, tokens=report["tokens"])]
    return "\n\n".join(part for part in parts if part)


def _scopes(report: Report) -> str:
    rows = [[*_row(scope), duration(scope["seconds_saved"])] for scope in report["scopes"][:_ROWS]]
    table = _table([["PROJECT", "CUDA", "REF", "HIT RATE", "HITS", "MISSES", "SAVED"], *rows])
    more = len(report["scopes"]) - len(rows)
    return table + (f"\nand {more} more: narrow with --project, --cuda or --ref" if more else "")


def _jobs(report: Report) -> str:
    if not report["jobs"]:
        return ""
    paging, text = wording.paging(report), _job_table(wording.shown_jobs(report), report["now"])
    if paging.pages > 1:
        text += f"\n{paging.text} See others with --page or --name."
    if troubled := wording.troubled_jobs(report):
        text += f"\n\nOlder jobs that need a look:\n{_job_table(troubled, report['now'])}"
    return text


def _job_table(jobs: list[Report], now: float) -> str:
    rows = [
        [
            job["name"] or "(unnamed)",
            *_row(job),
            count(job["errors"]),
            wording.ago(now - job["ended_at"]),
            _remark(job),
        ]
        for job in jobs
    ]
    heading = ["JOB", "PROJECT", "CUDA", "REF", "HIT RATE", "HITS", "MISSES", "ERRORS", "ENDED", ""]
    return _table([heading, *rows])


def _remark(job: Report) -> str:
    if job["wrong_hits"]:
        return f"<- {count(job['wrong_hits'], 'wrong hit')}"
    if job["write_only"]:
        return "write-only"
    return f"<- fell from {percent(job['usual_hit_rate'])}" if job["fell"] else ""


def _row(row: Report) -> list[str]:
    scope = [name(row["project"]), name(row["cuda"]), wording.ref_of(row)]
    return [*scope, percent(row["hit_rate"]), count(row["hits"]), count(row["misses"])]


def _sparkline(shares: list[float | None]) -> str:
    return "".join("·" if share is None else _LEVELS[round(share * (len(_LEVELS) - 1))] for share in shares)


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

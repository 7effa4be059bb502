"""What a job did: as JSON, as text, and as Markdown for GitHub's step summary."""

import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cacheclient.context.origin import default_branch_note
from cacheserver.protocol.units import format_duration, format_size

if TYPE_CHECKING:
    from cacheclient.build import Tally
    from cacheclient.job.lifetime import Job

_TRANSFERS = (
    "round_trips",
    "unanswered",
    "prefetched",
    "prefetched_used",
    "downloaded_bytes",
    "uploaded",
    "uploaded_bytes",
    "dropped",
)


class Summary(NamedTuple):
    """These fields are the JSON report's."""

    version: int
    name: str
    tool: str
    project: str
    cuda: str
    ref: str
    chain: list[str]
    mode: str
    hits: int
    misses: int
    languages: dict[str, dict[str, int]]
    uncacheable: dict[str, int]
    errors: dict[str, int]
    seconds: float
    seconds_saved: float
    seconds_lost: float
    transfers: dict[str, int]
    fault: str | None  # What --strict fails on.
    warnings: list[str]
    notes: list[str]


def summarise(job: "Job", tally: "Tally", state: Mapping[str, Any] | None, seconds: float) -> Summary:
    """`state` is the agent's last report, and None without an agent."""
    state = state or {}
    counts, terms = state.get("counts", {}), state.get("terms")
    tool_fault = f"{job.tool} had cache errors: {_listed(tally.errors)}" if tally.errors else None
    fault = next(filter(None, (*job.faults, state.get("fault"), tool_fault)), None)
    warnings = [*([fault] if fault else []), *job.warnings, *([] if job.faults else tally.warnings)]
    if not fault and not tally.calls:
        warnings.append(
            "the build made no cache calls. That is right for a configure step or a build that is up to "
            "date; any other was configured outside cacheclient, and runs the compilers directly"
        )
    notes = [*job.origin.notes, state.get("refusal") if state.get("refusal") != fault else None]
    if terms:
        notes.append(default_branch_note(job.origin, terms["default_branch"]))
    read_only = job.origin.read_only or (terms and not terms["can_write"])
    return Summary(
        version=1,
        name=job.origin.job_name,
        tool=job.tool,
        project=job.origin.project,
        cuda=job.cuda,
        ref=state.get("ref", job.origin.ref),
        chain=terms["chain"] if terms else [],
        mode="read-only" if read_only else "write-only" if job.options.write_only else "read-write",
        hits=sum(tally.hits.values()),
        misses=sum(tally.misses.values()),
        languages={
            language: {"hits": tally.hits.get(language, 0), "misses": tally.misses.get(language, 0)}
            for language in sorted({*tally.hits, *tally.misses})
        },
        uncacheable=tally.uncacheable,
        errors=tally.errors | state.get("errors", {}),
        seconds=round(seconds, 3),
        seconds_saved=counts.get("saved_ms", 0) / 1000,
        seconds_lost=round(state.get("seconds_lost", 0), 3),
        transfers={name: counts.get(name, 0) for name in _TRANSFERS},
        fault=fault,
        warnings=list(dict.fromkeys(warnings)),
        notes=list(filter(None, notes)),
    )


def publish(summary: Summary, report: str | None, environ: Mapping[str, str]) -> None:
    if summary.tool:
        say(_title(summary))
        for label, text in _rows(summary):
            print(plain(f"  {label:<12} {text}"), file=sys.stderr)
    for note in summary.notes:
        say(f"note: {note}")
    for warning in summary.warnings:
        say(f"warning: {warning}")
    for path, mode, text in (
        (report, "w", json.dumps(summary._asdict(), indent=2) + "\n"),
        (environ.get("GITHUB_STEP_SUMMARY"), "a", markdown(summary)),
    ):
        if path:
            try:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                with open(path, mode, encoding="utf-8") as file:
                    file.write(text)
            except OSError as error:
                say(f"warning: cannot write the summary to {path}: {error.strerror}")


def say(text: str) -> None:
    print(plain(f"cacheclient: {text}"), file=sys.stderr, flush=True)


def plain(text: str) -> str:
    """One line that neither a terminal nor a CI system takes for a command."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"##(?=(?:vso)?\[)", "## ", printable, flags=re.IGNORECASE)


def markdown(summary: Summary) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#@!:]", lambda match: f"&#{ord(match[0])};", plain(text))

    rows = _rows(summary) + [("warning", text) for text in summary.warnings]
    rows += [("note", text) for text in summary.notes]
    table = "".join(f"| {escaped(label)} | {escaped(text)} |\n" for label, text in rows)
    return f"\n### Compile cache\n\n{escaped(_title(summary))}\n\n| | |\n|---|---|\n{table}\n"


def _title(summary: Summary) -> str:
    mode = "" if summary.mode == "read-write" else f", {summary.mode}"
    return f"{summary.project}/{summary.cuda}/{summary.ref} ({summary.tool or 'no tool'}{mode})"


def _rows(summary: Summary) -> list[tuple[str, str]]:
    rows = []
    for language, counts in summary.languages.items():
        hits, misses = counts["hits"], counts["misses"]
        rows.append((language, f"{hits} hit, {misses} missed ({100 * hits // max(hits + misses, 1)}%)"))
    if summary.seconds_saved:
        rows.append(("saved", f"{format_duration(summary.seconds_saved)} of compile time"))
    if summary.uncacheable:
        rows.append(("uncacheable", _listed(summary.uncacheable)))
    moved = summary.transfers
    if moved["downloaded_bytes"] or moved["uploaded"] or moved["dropped"]:
        text = f"{format_size(moved['downloaded_bytes'])} down, {format_size(moved['uploaded_bytes'])} up"
        if moved["prefetched"]:
            text += f"; {moved['prefetched_used']} of {moved['prefetched']} prefetched entries used"
        rows.append(("transfers", text + (f"; {moved['dropped']} not stored" if moved["dropped"] else "")))
    if summary.errors:
        rows.append(("cache errors", _listed(summary.errors)))
    return rows


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in sorted(counts.items(), key=lambda item: -item[1]))

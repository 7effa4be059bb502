"""What a job did: as JSON, as text, and as Markdown for GitHub's step summary."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from cacheclient.agent.messages import Status
from cacheclient.build import Tally
from cacheclient.context.origin import default_branch_note
from cacheclient.job import parallelism
from cacheclient.job.state import Job
from cacheserver import __version__
from cacheserver.protocol.units import format_duration, format_percent, format_size

_NOTICEABLE = 1.0  # Seconds.
_RANKED = 8


class Summary(NamedTuple):
    """These fields are the JSON report's."""

    version: int
    name: str
    tool: str
    project: str
    cuda: str
    ref: str
    run: str | None
    chain: list[str]
    mode: str
    hits: int
    misses: int
    languages: dict[str, dict[str, int]]
    packages: dict[str, int]
    tied: dict[str, int]
    moved: dict[str, float]
    device_code: dict[str, Any]
    reused_objects: dict[str, float]
    verify: dict[str, Any]
    uncacheable: dict[str, int]
    uncacheable_seconds: dict[str, float]
    causes: list[dict[str, Any]]
    errors: dict[str, int]
    seconds: float
    seconds_saved: float
    seconds_lost: float
    transfers: dict[str, int]
    fault: str | None  # What --strict fails on.
    warnings: list[str]
    notes: list[str]
    page: str | None
    shared: dict[str, float] | None


def summarise(job: Job, tally: Tally, status: Status | None, seconds: float, unseen: int) -> Summary:
    """`status` is the agent's last, and None without an agent. `unseen` objects passed no launcher."""
    status = status or Status(job.origin.ref, job.cuda, chain=[], errors={})
    fault, objects = _first_fault(job, tally, status), tally.reuse("clang")
    return Summary(
        version=1,
        name=job.origin.job_name,
        tool=f"cacheclient {__version__}" if job.port else "",
        project=job.origin.project,
        cuda=status.cuda,
        ref=status.ref,
        run=job.origin.run_id or None,
        chain=status.chain,
        mode=_mode(job, status),
        hits=sum(tally.hits.values()),
        misses=sum(tally.misses.values()),
        languages={
            language: {"hits": tally.hits.get(language, 0), "misses": tally.misses.get(language, 0)}
            for language in sorted({*tally.hits, *tally.misses})
        },
        packages={"hits": status.packages_restored, "misses": status.packages_missed},
        tied=tally.tied,
        moved={"files": len(tally.moved), "seconds": round(sum(event.seconds for event in tally.moved), 3)},
        device_code={
            "ptx": tally.reuse("cicc").steps,
            "cubins": tally.reuse("ptxas").steps,
            "seconds_saved": tally.reuse("cicc", "ptxas").seconds_saved,
            "not_split": tally.unsplit,
        },
        reused_objects={"files": objects.steps, "seconds_saved": objects.seconds_saved},
        verify={
            "same": tally.verified["verified"],
            "different": tally.verified["differed"],
            "not_compared": {
                why: n for why, n in tally.verified.items() if why not in ("verified", "differed")
            },
        },
        uncacheable=tally.uncacheable,
        uncacheable_seconds={reason: tally.plain_seconds(reason) for reason in tally.plain},
        causes=[cause._asdict() for cause in status.causes],
        errors={**tally.errors, **status.errors},
        seconds=round(seconds, 3),
        seconds_saved=round(status.seconds_saved, 3),
        seconds_lost=round(status.seconds_lost, 3),
        transfers=status.transfers._asdict(),
        fault=fault,
        warnings=_warnings(job, tally, status, fault),
        notes=[*_notes(job, status, fault), *_notes_on_hits(job, tally, unseen)],
        page=status.page or None,
        shared=_shared(status),
    )


def _shared(status: Status) -> dict[str, float] | None:
    if not (sharing := status.sharing):
        return None
    return {"compiles": sharing.compiles, "seconds_waited": sharing.seconds_waited, "slots": sharing.slots}


def _first_fault(job: Job, tally: Tally, status: Status) -> str | None:
    if tally.wrong:
        return wrong_hits(tally)[0]
    if job.faults:
        return job.faults[0]
    if status.fault:
        return status.fault
    if tally.errors:
        return f"the launcher had cache errors: {_listed(tally.errors)}"
    return None


def wrong_hits(tally: Tally) -> list[str]:
    return [f"a hit was wrong, and a fresh compile has taken its place: {which}" for which in tally.wrong][
        :10
    ]


def _mode(job: Job, status: Status) -> str:
    if job.origin.read_only or not status.can_write:
        return "read-only"
    return "write-only" if job.options.write_only else "read-write"


def _warnings(job: Job, tally: Tally, status: Status, fault: str | None) -> list[str]:
    trouble = fault or status.slowness
    warnings = [trouble] if trouble else []
    warnings += wrong_hits(tally)
    for writer in status.wrong_writers if tally.wrong else ():
        purge = f"cacheserver purge --project {job.origin.project} --writer {writer}"
        warnings.append(
            f"the token {writer} stored a wrong entry, and `{purge}` removes all that it has stored"
        )
    warnings += job.warnings
    if status.accident:
        warnings.append(status.accident)
    if job.origin.run_id and not (status.can_write or job.origin.read_only):
        warnings.append(
            f"this job may not store for run {job.origin.run_id}: its token must write {status.ref}, and "
            "an OIDC token must be that run's own"
        )
    if not (trouble or tally.calls or status.packages_restored or status.packages_missed):
        warnings.append(
            "the build made no cache calls. That is right for a configure step or a build that is up to "
            "date; any other was configured outside cacheclient, and runs the compilers directly"
        )
    return list(dict.fromkeys(warnings))


def _notes(job: Job, status: Status, fault: str | None) -> list[str]:
    notes = list(job.origin.notes)
    if status.refusal and status.refusal != fault:
        notes.append(status.refusal)
    if (
        status.chain
        and not job.origin.run_id
        and (note := default_branch_note(job.origin, status.default_branch))
    ):
        notes.append(note)
    sharing = status.sharing
    if sharing and sharing.seconds_waited >= _NOTICEABLE and sharing.most_calls < 2 * sharing.slots:
        notes.append(
            f"the build kept at most {sharing.most_calls} compiles open, so it waited for other jobs "
            f"in place of going on to other files: give it -j{parallelism.level(sharing.slots)}"
        )
    return notes


def _notes_on_hits(job: Job, tally: Tally, unseen: int) -> Iterator[str]:
    """What keeps the job from hitting, beside its misses' causes."""
    if moved := tally.moved:
        cost = f"{_files(len(moved))} ({format_duration(sum(event.seconds for event in moved))} of compiling)"
        remedy = "keep it out of the code" if job.options.portable_paths else "give --portable-paths"
        yield (
            f"{cost} missed only because the {moved[0].text} has another path than in the jobs that stored "
            f"them: give all runners the same path, or {remedy}"
        )
    for role, count in tally.tied.items() if not moved else ():
        holds, hits = ("1 result holds", "it hits") if count == 1 else (f"{count} results hold", "they hit")
        yield f"{holds} the path of the {role}, so {hits} only where that path is the same"
    for reason, count in tally.unsplit.items():
        yield f"{_files(count)} could reuse no device code: {reason}"
    if unseen:
        cause = "the build names a compiler by its path, or puts its folder before the shims on PATH"
        if job.named_by_path:
            cause = f"{' and '.join(job.named_by_path)} must name a compiler on PATH, and not by its path"
        yield (
            f"at least {_files(unseen)} compiled uncached, without passing the launcher: {cause}. "
            '"$CMAKE_C_COMPILER_LAUNCHER" can also go before any compiler'
        )


def _files(count: int) -> str:
    return f"{count} file{'s' * (count != 1)}"


def publish(summary: Summary, report: str | None, environ: Mapping[str, str]) -> None:
    if summary.tool:
        say(_title(summary))
        for label, text in _rows(summary):
            print(plain(f"  {label:<12} {text}"), file=sys.stderr)
        for heading, costs in _rankings(summary):
            print(f"  {heading}", file=sys.stderr)
            for time, files, text in costs:
                print(plain(f"  {time:>10} {files:>11}  {text}"), file=sys.stderr)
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
    cells = [(label, escaped(text)) for label, text in rows if label != "page"]
    if summary.page:
        cells.append(("page", f"[This job on the server]({quote(summary.page, safe=':/?=%')})"))
    table = "".join(f"| {escaped(label)} | {text} |\n" for label, text in cells)
    for heading, costs in _rankings(summary):
        table += f"\n| | | {heading} |\n|--:|--:|---|\n"
        table += "".join(f"| {time} | {files} | {escaped(text)} |\n" for time, files, text in costs)
    return f"\n### Compile cache\n\n{escaped(_title(summary))}\n\n| | |\n|---|---|\n{table}\n"


def _title(summary: Summary) -> str:
    mode = "" if summary.mode == "read-write" else f", {summary.mode}"
    if summary.run:
        mode += f", run {summary.run} only"
    return f"{summary.project}/{summary.cuda}/{summary.ref}" + (f" ({mode[2:]})" if mode else "")


def _rows(summary: Summary) -> list[tuple[str, str]]:
    rows = []
    packages = {"vcpkg": summary.packages} if any(summary.packages.values()) else {}
    for language, counts in {**summary.languages, **packages}.items():
        hits, misses = counts["hits"], counts["misses"]
        rows.append(
            (language, f"{hits} hit, {misses} missed ({format_percent(hits / max(hits + misses, 1))})")
        )
    if summary.seconds_saved:
        rows.append(("saved", f"{format_duration(summary.seconds_saved)} of compile time"))
    if (device := summary.device_code)["ptx"] or device["cubins"]:
        saved = format_duration(device["seconds_saved"])
        reused = f"{device['ptx']} PTX and {device['cubins']} cubin"
        rows.append(("device code", f"misses reused {reused}, which saved {saved}"))
    if count := int(summary.reused_objects["files"]):
        saved = format_duration(summary.reused_objects["seconds_saved"])
        rows.append(("same code", f"{_files(count)} that missed reused an object, which saved {saved}"))
    if summary.shared:
        waited = format_duration(summary.shared["seconds_waited"])
        rows.append(
            ("shared", f"{summary.shared['compiles']} compiled by other jobs, for {waited} of waiting")
        )
    if summary.seconds_lost >= _NOTICEABLE:
        rows.append(("waited", f"{format_duration(summary.seconds_lost)} for the cache"))
    if any((verify := summary.verify).values()):
        others = f"; not compared: {_listed(verify['not_compared'])}" if verify["not_compared"] else ""
        rows.append(("verified", f"{verify['same']} the same, {verify['different']} different{others}"))
    moved = summary.transfers
    if moved["downloaded_bytes"] or moved["uploaded"] or moved["dropped"]:
        text = f"{format_size(moved['downloaded_bytes'])} down, {format_size(moved['uploaded_bytes'])} up"
        if moved["prefetched"]:
            text += f"; {moved['prefetched_used']} of {moved['prefetched']} prefetched entries used"
        rows.append(("transfers", text + (f"; {moved['dropped']} not stored" if moved["dropped"] else "")))
    if summary.errors:
        rows.append(("cache errors", _listed(summary.errors)))
    if summary.page:
        rows.append(("page", summary.page))
    return rows


def _rankings(summary: Summary) -> Iterator[tuple[str, list[tuple[str, str, str]]]]:
    """Headings, each with its costliest causes as time, files and text."""
    missed = [(cause["seconds"], cause["files"], cause["text"]) for cause in summary.causes]
    plainly = [
        (summary.uncacheable_seconds.get(text, 0), count, text) for text, count in summary.uncacheable.items()
    ]
    for what, costs in (("missed", missed), ("uncacheable", plainly)):
        if not costs:
            continue
        costs.sort(reverse=True)
        seconds, files = sum(cost[0] for cost in costs), sum(cost[1] for cost in costs)
        if len(rest := costs[_RANKED:]) > 1:
            costs[_RANKED:] = [
                (sum(c[0] for c in rest), sum(c[1] for c in rest), f"{len(rest)} other causes")
            ]
        verb = "" if what == "missed" else "was " if files == 1 else "were "
        yield (
            f"why {files} {verb}{what} ({format_duration(seconds)} of compiling)",
            [(format_duration(time), _files(count), text) for time, count, text in costs],
        )


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in sorted(counts.items(), key=lambda item: -item[1]))

"""`cacheserver tune`: replays a trace, and says what to set."""

import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path

import click
from tqdm import tqdm

from cacheserver.cli.options import bar_options
from cacheserver.eviction.evictor import POLICIES
from cacheserver.model.errors import SetupError
from cacheserver.settings import values
from cacheserver.settings.server import DECLARATIONS, Settings
from cacheserver.tuning import tables
from cacheserver.tuning.advice import Advice, advise
from cacheserver.tuning.disk_model import Setup
from cacheserver.tuning.reader import TraceReader
from cacheserver.tuning.reference_policies import REFERENCE_POLICIES
from cacheserver.tuning.study import Study, study, usual_lifetimes, usual_sizes
from cacheserver.tuning.verdict import verdict
from cacheserver.tuning.workload import Workload

_ALL_POLICIES = (*POLICIES, *REFERENCE_POLICIES)
_SHARE = DECLARATIONS["short_lived_share"]


@click.command("tune")
@click.argument("trace", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--policy",
    "policies",
    multiple=True,
    type=click.Choice(_ALL_POLICIES, case_sensitive=False),
    help="A policy to try; may be repeated. By default, all.",
)
@click.option(
    "--size",
    "sizes",
    multiple=True,
    type=values.size(1),
    metavar="SIZE",
    help="A --disk-size to try; may be repeated. By default, today's and some powers of two.",
)
@click.option(
    "--s3-ttl",
    "lifetimes",
    multiple=True,
    type=values.duration(1),
    metavar="DURATION",
    help="An S3 lifetime to try; may be repeated. By default, some that are shorter than the trace.",
)
@click.option(
    "--s3/--no-s3",
    "backed",
    default=None,
    help="Whether S3 is behind the disk. By default, as on the server.",
)
@click.option(
    "--short-lived-share", type=values.share, metavar="SHARE", help=f"{_SHARE.help} By default, the server's."
)
@click.option("--json", "as_json", is_flag=True, help="Print a list of rows, and the rest on standard error.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write a page with the curves (HTML)."
)
def command(
    trace: Path,
    policies: tuple[str, ...],
    sizes: tuple[int, ...],
    lifetimes: tuple[float, ...],
    backed: bool | None,
    short_lived_share: float | None,
    as_json: bool,
    report: Path | None,
) -> None:
    """Replay recorded traffic, and recommend a policy, a disk size and an S3 lifetime.

    TRACE is a server's data directory, its trace folder, a file of that, or a *.oracleGeneral.bin file.
    """
    if report:
        _check_report(report)
    reader = TraceReader(trace)
    workload, known = _read(trace, reader), reader.settings
    if backed is None:
        backed = known.s3_ttl is not None if known else workload.s3_hits > 0
    share = short_lived_share or (known or Settings).short_lived_share
    setups = [
        Setup(policy, size, backed, share)
        for size in sorted(set(sizes or [*usual_sizes(workload), *([known.disk_size] if known else [])]))
        for policy in dict.fromkeys(policies or _ALL_POLICIES)
    ]
    tried = sorted(set(lifetimes or usual_lifetimes(workload)))
    current = Setup(known.eviction, known.disk_size, backed, known.short_lived_share) if known else None
    current_lifetime = known.s3_ttl if known and backed and tried else None
    with tqdm(total=3 + len(setups) + len(tried), desc="replaying", unit="run", **bar_options()) as progress:
        found = study(workload, setups, tried, progress.update, current, current_lifetime)
    advice = advise(found)
    notes = reader.notes + tables.caveats(found)

    click.echo("\n".join([*_lead(found, advice), *(f"Note: {note}" for note in notes)]), err=as_json)
    if as_json:
        rows = [*found.disks, *(found.buckets if lifetimes else ())]
        listed = [tables.figures(found, row) | tables.marks(found, advice, row) for row in rows]
        click.echo(json.dumps(listed, indent=2))
    else:
        click.echo("\n".join(f"\n{table.text()}" for table in tables.tables(found, advice)))
    if report:
        _write_report(report, click.format_filename(trace.resolve().name), found, advice, notes)


def _lead(found: Study, advice: Advice) -> Iterator[str]:
    today, advised, worth = verdict(found, advice)
    yield f"{tables.summary(found)}\n"
    if today:
        yield f"Today: {today.setting}\n  {today.figures}"
    yield f"Use: {advised.setting}\n  {advised.figures}" if advised else "No recommendation."
    if worth:
        yield f"  {worth}"
    yield from (f"  - {reason}" for reason in advice.reasons)


def _read(trace: Path, reader: TraceReader) -> Workload:
    with tqdm(reader, desc="reading", unit=" events", unit_scale=True, **bar_options()) as events:
        workload = Workload(events, reader.from_server)
    if not workload.requests:
        empty = f"{trace} is empty: it has no result that was served or stored. Run some builds first."
        raise SetupError(" ".join([empty, *reader.notes]))
    return workload


def _check_report(path: Path) -> None:
    """Before the replays, which may take minutes."""
    if importlib.util.find_spec("matplotlib") is None:
        raise SetupError("--report needs matplotlib: pip install matplotlib")
    if not path.parent.is_dir():
        raise SetupError(f"cannot write the report: there is no folder {path.parent}")


def _write_report(path: Path, name: str, found: Study, advice: Advice, notes: list[str]) -> None:
    from cacheserver.tuning.report import page

    try:
        path.write_text(page(name, found, advice, notes), encoding="utf-8")
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None

"""`cacheserver tune`: replays a trace, and says what to set."""

import importlib.util
import json
from pathlib import Path

import click
from tqdm import tqdm

from cacheserver.cli.options import bar_options
from cacheserver.eviction.evictor import POLICIES
from cacheserver.model.errors import SetupError
from cacheserver.settings import values
from cacheserver.settings.server import DECLARATIONS
from cacheserver.tuning import tables
from cacheserver.tuning.advice import Advice, advise
from cacheserver.tuning.disk_model import Setup
from cacheserver.tuning.reader import TraceReader
from cacheserver.tuning.reference_policies import REFERENCE_POLICIES
from cacheserver.tuning.study import Study, study, usual_lifetimes, usual_sizes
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
    help="A --disk-size to try; may be repeated. By default, powers of two up to what holds everything.",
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
    help="Whether S3 is behind the disk. By default, whether the trace has a hit from S3.",
)
@click.option(
    "--short-lived-share", type=values.share, default=_SHARE.default, metavar="SHARE", help=_SHARE.help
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
    short_lived_share: float,
    as_json: bool,
    report: Path | None,
) -> None:
    """Replay recorded traffic, and recommend a policy, a disk size and an S3 lifetime.

    TRACE is a server's data directory, its trace folder, a file of that, or a *.oracleGeneral.bin file.
    """
    if report:
        _check_report(report)
    workload, notes = _read(trace)
    setups = [
        Setup(policy, size, workload.s3_hits > 0 if backed is None else backed, short_lived_share)
        for size in sorted(set(sizes or usual_sizes(workload)))
        for policy in dict.fromkeys(policies or _ALL_POLICIES)
    ]
    tried = sorted(set(lifetimes or ([] if as_json and not report else usual_lifetimes(workload))))
    with tqdm(total=1 + len(setups) + len(tried), desc="replaying", unit="run", **bar_options()) as progress:
        found = study(workload, setups, tried, progress.update)
    advice = advise(found)
    notes += tables.caveats(found)

    click.echo("\n".join([tables.summary(found), *(f"Note: {note}" for note in notes)]), err=as_json)
    if as_json:
        rows = [*found.disks, *(found.buckets if lifetimes else ())]
        click.echo(json.dumps([tables.figures(found, row) for row in rows], indent=2))
    else:
        click.echo("".join(f"\n{table.text()}\n" for table in tables.tables(found)))
    verdict = f"Use: cacheserver serve {advice.flags}" if advice.flags else "No recommendation."
    click.echo("\n  - ".join([verdict, *advice.reasons]), err=as_json)
    if report:
        _write_report(report, click.format_filename(trace.resolve().name), found, advice, notes)


def _read(trace: Path) -> tuple[Workload, list[str]]:
    reader = TraceReader(trace)
    with tqdm(reader, desc="reading", unit=" events", unit_scale=True, **bar_options()) as events:
        workload = Workload(events, reader.from_server)
    if not workload.requests:
        empty = f"{trace} is empty: it has no result that was served or stored. Run some builds first."
        raise SetupError(" ".join([empty, *reader.notes]))
    return workload, reader.notes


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

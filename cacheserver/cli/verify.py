"""`cacheserver verify`."""

import asyncio
import sqlite3

import click
from tqdm import tqdm

from cacheserver.cli.options import bar_options, settings_options
from cacheserver.local import inspection
from cacheserver.local.directory import DataDirectory
from cacheserver.model.errors import SetupError
from cacheserver.protocol.units import format_size
from cacheserver.remote.objects import StoreError
from cacheserver.replica import verifying
from cacheserver.settings.server import Settings
from cacheserver.settings.values import BucketUrl
from cacheserver.telemetry.metrics import Metrics


@click.command("verify")
@settings_options(("data_dir", "s3_url", "s3_endpoint"))
def command(settings: Settings) -> None:
    """Check the disk and the bucket for damage.

    Takes the same settings as `serve`, and may run beside it. Changes nothing: a server heals what is
    damaged when it is next read or stored. Exits with 1 if there is damage.
    """
    directory = DataDirectory(settings.data_dir)
    has_disk = directory.check_format()
    if not has_disk and not settings.s3_url:
        raise SetupError(f"{directory.root} is not a data directory: give --data-dir, --s3-url or both")
    problems = _check_disk(directory) if has_disk else 0
    if settings.s3_url:
        problems += asyncio.run(_check_bucket(settings.s3_url, settings.s3_endpoint))
    click.get_current_context().exit(1 if problems else 0)


def _check_disk(directory: DataDirectory) -> int:
    problems = 0
    try:
        total = inspection.count_records(directory)
        with tqdm(desc="disk", total=total, unit=" records", **bar_options()) as bar:
            for problem in inspection.check_disk(directory, bar.update):
                problems += 1
                bar.write(": ".join(problem))
    except sqlite3.Error as error:
        click.echo(f"{directory.index} cannot be read: {error}")
        return problems + 1
    click.echo(f"disk: {total:,} records checked, {problems:,} damaged")
    return problems


async def _check_bucket(bucket: BucketUrl, endpoint: str | None) -> int:
    from cacheserver.remote.s3 import S3Store

    objects, problems = S3Store(bucket, endpoint, Metrics()), 0
    try:
        listed = await verifying.list_ours(objects)
        size = sum(each.size for each in listed)
        with tqdm(
            desc="bucket", total=size, unit="B", unit_scale=True, unit_divisor=1024, **bar_options()
        ) as bar:
            async for problem in verifying.check_bucket(objects, listed, bar.update):
                problems += 1
                bar.write(": ".join(problem))
    except StoreError as error:
        raise SetupError(str(error)) from None
    finally:
        objects.close()
    click.echo(f"bucket: {len(listed):,} objects ({format_size(size)}) checked, {problems:,} damaged")
    return problems

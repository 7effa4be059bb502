"""Fills a data directory or a bucket with many entries, through the server's own code but without HTTP."""

import asyncio
import time
from pathlib import Path

from cacheserver.local.directory import DataDirectory
from cacheserver.remote.s3 import S3Store
from cacheserver.replica.accounting import Visit
from cacheserver.replica.lifecycle import Replica
from cacheserver.replica.writing import Upload
from cacheserver.settings.projects import Project, Projects
from cacheserver.settings.server import Settings
from cacheserver.settings.values import BucketUrl
from cacheserver.telemetry.metrics import Metrics
from testbed.entries import ccache_entry, ccache_key, noise

DISK_SIZE = 20 << 30
ENTRIES_PER_PACK = 200  # As many as a full pack holds at the usual 80 KB an entry.
_SCOPES = [
    f"p/{cuda}/{branch}" for cuda in ("cpu", "12.4", "12.6", "13.0") for branch in ("main", "release/1")
]


def path_of(number: int) -> str:
    return f"/cache/{_SCOPES[number // ENTRIES_PER_PACK % len(_SCOPES)]}/{ccache_key(number)}"


def entry(number: int) -> bytes:
    return ccache_entry(noise(number, 200))


async def fill_disk(data: Path, count: int) -> None:
    settings, projects = Settings(data_dir=data, disk_size=DISK_SIZE, trace_size=0), Projects({}, Project())
    with DataDirectory(data).own():
        replica = Replica(settings, None, Metrics())
        await replica.store.load()

        async def store(numbers: range) -> None:
            for number in numbers:
                chain = projects.chain_of_prefix(_SCOPES[number // ENTRIES_PER_PACK % len(_SCOPES)])
                await replica.writer.put(
                    chain, "ccache", ccache_key(number), entry(number), Upload("", 1000), Visit()
                )

        await asyncio.gather(*(store(range(first, count, 32)) for first in range(32)))
        await replica.stop(0)


async def publish(data: Path, bucket: str, endpoint: str) -> None:
    """Uploads a filled directory, and writes a checkpoint."""
    # The pack size follows the bucket's size. This gives small entries as many packs as usual ones.
    size = 16 * ENTRIES_PER_PACK * len(entry(0))
    settings = Settings(data_dir=data, disk_size=DISK_SIZE, s3_url=BucketUrl(bucket, ""), s3_size=size)
    metrics = Metrics()
    objects = S3Store(BucketUrl(bucket, ""), endpoint, metrics)
    replica = Replica(settings, objects, metrics, time.time)
    await replica.store.load()
    await replica.remote.drain(3600)
    await replica.remote.checkpoints.write()
    await replica.stop(0)
    objects.close()

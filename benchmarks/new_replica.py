"""A new replica on a bucket of ten million entries, from its start until it has served a whole warm build.

Filling the bucket takes a quarter of an hour and 3 GB, so `--keep FOLDER` keeps it for later runs.
`--upkeep` also measures what takes minutes: reading the whole index, and writing a checkpoint and a key map.
"""

import argparse
import asyncio
import contextlib
import gc
import itertools
import multiprocessing
import os
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import aiohttp
import psutil
import uvloop

from benchmarks import large_bucket
from benchmarks.figures import Figure, report
from benchmarks.large_bucket import BUILD_KEYS, MAIN, Entry
from benchmarks.peers import memory
from cacheserver.protocol import batch
from cacheserver.remote import names
from cacheserver.remote.s3 import S3Store
from cacheserver.replica.lifecycle import Replica
from cacheserver.settings.server import Settings
from cacheserver.settings.values import BucketUrl
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web.service import configure_process
from testbed.delayed_link import Link
from testbed.processes import Minio, Server, loopback_aws_environment, wait_for

BUCKET = "large"
ROUND_TRIP = 0.030
RECENT_PACKS = 160  # A key map is due after an hour and 100 packs, and this bucket gains 60 in an hour.
# A pull request reads its own scope, its base's and the main branch's.
CHAIN = f"{MAIN.project}/{MAIN.cuda},base=release/refs/pull/1"
BUILDS = {
    "together": "in 5 packs",
    "recent": "newer than the key map",
    "scattered": "each in another pack",
}
_KEYS_PER_BATCH = 128  # As the wrapper's prefetch asks for them.
_COMPILES_AT_ONCE = 16

Build = Callable[[aiohttp.ClientSession, list[Entry]], Awaitable[None]]


async def prefetch(session: aiohttp.ClientSession, entries: list[Entry]) -> None:
    for first in range(0, len(entries), _KEYS_PER_BATCH):
        some = entries[first : first + _KEYS_PER_BATCH]
        keys = batch.encode_keys(entry.key for entry in some)
        async with session.post(f"/api/v1/batch/{CHAIN}?prefetch=1", data=keys) as reply:
            await reply.content.readexactly(len(batch.MAGIC))
            for entry in some:
                frame = batch.decode_frame(await reply.content.readexactly(batch.FRAME.size))
                _check(entry, await reply.content.readexactly(frame.size))


async def get_each(session: aiohttp.ClientSession, entries: list[Entry]) -> None:
    waiting = iter(entries)

    async def work() -> None:
        for entry in waiting:
            async with session.get(f"/cache/{CHAIN}/{entry.key}") as reply:
                _check(entry, await reply.read())

    await asyncio.gather(*(work() for _ in range(_COMPILES_AT_ONCE)))


def _check(entry: Entry, body: bytes) -> None:
    if body != entry.body:
        raise RuntimeError(f"{entry.key} was no hit, or not its newest entry: {body[:40]!r}")


def run_build(server: Server, build: Build, entries: list[Entry]) -> None:
    async def run() -> None:
        async with aiohttp.ClientSession(server.url) as session:
            await build(session, entries)

    uvloop.run(run())


def replica_on(folder: Path, endpoint: str, *arguments: str) -> Server:
    shutil.rmtree(folder, ignore_errors=True)
    return Server(folder, "--s3-url", f"s3://{BUCKET}", "--s3-endpoint", endpoint, *arguments)


def starts(folder: Path, link: Link, keys: int, rounds: int) -> Iterator[Figure]:
    ready, peak = [], 0.0
    ways = {"prefetched": prefetch, f"by GETs, {_COMPILES_AT_ONCE} at once": get_each}
    for (name, where), (how, build) in itertools.product(BUILDS.items(), ways.items()):
        entries, times = [large_bucket.build_entry(name, number) for number in range(keys)], []
        for _ in range(rounds):
            replica = replica_on(folder / "new", link.url)
            started = time.perf_counter()
            with replica:
                ready.append(time.perf_counter() - started)
                run_build(replica, build, entries)
                times.append(time.perf_counter() - started)
                peak = max(peak, memory(replica, "VmHWM"))
        yield Figure(f"Start and {keys:,} hits {where}, {how}", statistics.median(times), "s", target=5)
    yield Figure("Of that, until the replica is ready", statistics.median(ready), "s")
    yield Figure("Its peak memory", peak, "MiB", target=512)


def catching_up(folder: Path, link: Link) -> Iterator[Figure]:
    """Leaves the data directory for `writing`."""
    replica = replica_on(folder / "whole", link.url)
    started = time.perf_counter()
    with replica:
        for name in BUILDS:
            run_build(replica, prefetch, [large_bucket.build_entry(name, each) for each in range(BUILD_KEYS)])
        wait_for(lambda: "the index has caught up" in replica.log, timeout=3600, interval=0.5)
        yield Figure("Start until the index is whole", time.perf_counter() - started, "s")
        yield Figure("Peak memory until then, with three builds", memory(replica, "VmHWM"), "MiB", target=512)
        yield Figure("The index", replica.metric("index_bytes") / 1e9, "GB")
        replica.stop()


def writing(data: Path, endpoint: str) -> list[Figure]:
    """A replica without HTTP, in a process of its own. A timer's lateness shows the event loop's pauses."""

    async def timed(name: str, work: Awaitable[object]) -> list[Figure]:
        task, pauses = asyncio.ensure_future(work), []
        started, cpu_before = time.perf_counter(), time.process_time()
        while not task.done():
            before = time.perf_counter()
            await asyncio.sleep(0.005)
            pauses.append((time.perf_counter() - before - 0.005) * 1000)
        task.result()
        return [
            Figure(name, time.perf_counter() - started, "s"),
            Figure("Its CPU", time.process_time() - cpu_before, "s"),
            Figure("The event loop's longest pause meanwhile", max(pauses), "ms"),
            Figure("The 99th percentile of its pauses", statistics.quantiles(pauses, n=100)[-1], "ms"),
        ]

    async def run() -> list[Figure]:
        url, metrics = BucketUrl(BUCKET, ""), Metrics()
        objects = S3Store(url, endpoint, metrics)
        replica = Replica(Settings(data_dir=data, s3_url=url), objects, metrics)
        gc.freeze()  # As the service does.
        await replica.store.load()
        remote = replica.remote

        async def follow() -> None:
            while await remote.follower.follow():
                pass

        figures = await timed("A restart until it has listed the whole bucket", follow())
        figures += await timed("Writing a checkpoint", remote.checkpoints.write())
        figures += await timed("Writing a key map", remote.key_maps.write(remote.follower.listed_at))
        await replica.stop(0)
        objects.close()
        return figures

    configure_process()
    figures = uvloop.run(run())
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return [*figures, Figure("Peak memory of those three", peak, "MiB", target=512)]


def upkeep(folder: Path, link: Link) -> Iterator[Figure]:
    yield from catching_up(folder, link)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield from process.submit(writing, folder / "whole/data", link.url).result()


def first_key_map(folder: Path, link: Link) -> Iterator[Figure]:
    """The bucket has no key map, and a replica gives it its first."""
    replica = replica_on(folder / "first", link.url)
    started = time.perf_counter()
    with replica:
        for event, work in (
            ("the index has caught up", "Without a key map: start until the index is whole"),
            ("wrote key map", "Start until it has written the first key map"),
        ):
            wait_for(lambda event=event: event in replica.log, timeout=3600, interval=0.5)
            yield Figure(work, time.perf_counter() - started, "s")
        yield Figure("Its peak memory", memory(replica, "VmHWM"), "MiB", target=512)
    shutil.rmtree(replica.directory)


def filling(folder: Path, link: Link, client) -> Iterator[Figure]:
    """What a checkpoint is worth. It is hidden by taking its head out of the bucket for a while."""

    def fill() -> tuple[float, float]:
        with replica_on(folder / "filled", link.url) as replica:
            wait_for(lambda: "the index has caught up" in replica.log, timeout=7200, interval=0.5)
            process = psutil.Process(replica.process.pid)
            return sum(process.cpu_times()[:2]), process.io_counters().write_chars / 1e9

    with_checkpoint = fill()
    heads = [name for name in listed(client, names.CHECKPOINTS) if name.endswith(names.HEAD)]
    with contextlib.ExitStack() as restoring:
        for name in heads:
            body = client.get_object(Bucket=BUCKET, Key=name)["Body"].read()
            restoring.callback(client.put_object, Bucket=BUCKET, Key=name, Body=body)
            client.delete_object(Bucket=BUCKET, Key=name)
        without = fill()
    measures = ("CPU to fill the index", "s"), ("Written meanwhile", "GB")
    for (work, unit), ours, other in zip(measures, with_checkpoint, without, strict=True):
        yield Figure(work, ours, unit, "without a checkpoint", other, "cost")


def listed(client, prefix: str, after: str = "") -> list[str]:
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix, StartAfter=after)
    return [each["Key"] for page in pages for each in page.get("Contents", ())]


@contextlib.contextmanager
def recent_packs(client) -> Iterator[None]:
    """Whatever a run adds to the bucket is taken out again, also after one that was cut short."""

    def take_out() -> None:
        first_map = min(listed(client, names.KEY_MAPS)).removeprefix(names.KEY_MAPS).partition("/")[0]
        for prefix in (names.PACKS, names.CHECKPOINTS, names.KEY_MAPS):
            for name in listed(client, prefix, f"{prefix}{first_map}~"):
                client.delete_object(Bucket=BUCKET, Key=name)

    take_out()
    large_bucket.add_recent_packs(client, BUCKET, RECENT_PACKS)
    try:
        yield
    finally:
        take_out()


def measure(options: argparse.Namespace, folder: Path, minio: Minio, link: Link) -> Iterator[Figure]:
    client = minio.client()
    if not client.list_buckets()["Buckets"]:
        client.create_bucket(Bucket=BUCKET)
        large_bucket.fill(client, BUCKET, options.entries)
    if not listed(client, names.CHECKPOINTS):
        raise RuntimeError(f"the filling of {minio.directory} was cut short: delete it")
    if options.checkpoints:
        yield from filling(folder, link, client)
        return
    if not listed(client, names.KEY_MAPS):
        yield from first_key_map(folder, link)
    with recent_packs(client):
        yield from starts(folder, link, options.keys, options.rounds)
        if options.upkeep:
            yield from upkeep(folder, link)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=10_000_000, help="of a bucket that is not yet filled")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--keys", type=int, default=600, help=f"of a build, up to {BUILD_KEYS}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--upkeep", action="store_true")
    parser.add_argument("--checkpoints", action="store_true", help="only fill the index with one and without")
    options, figures = parser.parse_args(), []
    if not 0 < options.keys <= BUILD_KEYS:
        parser.error(f"--keys must be from 1 to {BUILD_KEYS}")
    os.environ.update(loopback_aws_environment())
    with (
        tempfile.TemporaryDirectory() as name,
        Minio((options.keep or Path(name)) / "minio") as minio,
        Link(minio.port, ROUND_TRIP) as link,
    ):
        for figure in measure(options, Path(name), minio, link):
            print(*figure.cells(), sep="  ", flush=True)
            figures.append(figure)
    report("new_replica", figures)


if __name__ == "__main__":
    main()

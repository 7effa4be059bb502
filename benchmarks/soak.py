"""1,000 connections, a disk a tenth the size of the data, and a slow and failing S3: `make soak`."""

import argparse
import asyncio
import hashlib
import itertools
import random
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import aiohttp
import uvloop

from benchmarks.figures import Figure, report
from benchmarks.peers import MIB, memory
from testbed.delayed_link import Link, s3_error
from testbed.entries import ac_key, noise
from testbed.processes import Minio, Server, new_token

CONNECTIONS = 1000
PAUSE = 4.0  # The mean time between one connection's requests.
# Stores are refused, by design, once half the disk waits for S3. In an outage nearly every request misses
# and stores, which is 18 MB a second for the outage's 8 s, a pack's 4 s and a retry's 2 s: 250 MB.
# So the disk must have 500 MB, and the data ten times that.
KEYS = 80_000
POOL = noise("pool", 8 * MIB)


class Weather(NamedTuple):
    """What S3 does for a while. The fields after `seconds` are the link's."""

    seconds: int
    mode: str = "up"
    failing: float = 0
    rate: int | None = None
    empty_pages: bool = False


WEATHER = [
    Weather(20),
    Weather(30, failing=0.3, empty_pages=True),
    Weather(8, "down"),
    Weather(24, failing=0.05),
    Weather(10, rate=4_000_000, empty_pages=True),
    Weather(20),
    Weather(8, "silent"),
]
# All along, one pack in 16 can be neither read nor deleted, and one in 256 is never answered.
LASTING_FAULTS = {
    r"(GET|DELETE) \S*/packs/\S*0\.(long|short)": s3_error(403, "AccessDenied", "Not this pack."),
    r"GET \S*/packs/\S*ff\.(long|short)": None,
}


class Sample(NamedTuple):
    """In MiB."""

    memory: float
    backlog: float


def body(key: int, version: int) -> bytes:
    """It starts with its key and version, so that a reader can tell what it must be."""
    chance = random.Random(key)
    size = 3 * MIB if key % 500 == 0 else min(int(chance.lognormvariate(10.6, 0.9)), MIB)
    start = int.from_bytes(hashlib.sha256(b"%d.%d" % (key, version)).digest()[:4]) % (4 * MIB)
    return b"%10d%10d" % (key, version) + POOL[start : start + size]


async def connection(url: str, token: str, seed: int, until: float, outcomes: Counter) -> None:
    chance, headers = random.Random(seed), {"Authorization": f"Bearer {token}"}
    async with aiohttp.ClientSession(
        headers=headers, connector=aiohttp.TCPConnector(keepalive_timeout=600)
    ) as session:
        while await asyncio.sleep(chance.expovariate(1 / PAUSE), time.monotonic() < until):
            key = int(KEYS * chance.random() ** 2)
            path = f"{url}/cache/p/cpu/{'main' if key % 3 else f'refs/pull/{key % 20}'}/{ac_key(key)}"
            try:
                async with session.get(path) as reply:
                    found = await reply.read()
                outcomes[f"GET {reply.status}"] += 1
                if reply.status == 200 and found != body(key, int(found[10:20])):
                    outcomes["wrong"] += 1
                if reply.status == 404 or chance.random() < 0.02:
                    async with session.put(path, data=body(key, chance.randrange(10**9))) as reply:
                        outcomes[f"PUT {reply.status}"] += 1
            except aiohttp.ClientError:
                outcomes["cut short"] += 1


async def soak(server: Server, link: Link, token: str, seconds: int) -> tuple[Counter, list[Sample]]:
    async def weather() -> None:
        link.broken = LASTING_FAULTS
        for length, link.mode, link.failing, link.rate, link.empty_pages in itertools.cycle(WEATHER):
            link.cut()
            await asyncio.sleep(length)

    until, outcomes, samples = time.monotonic() + seconds, Counter(), []
    changing = asyncio.create_task(weather())
    clients = asyncio.gather(
        *(connection(server.url, token, seed, until, outcomes) for seed in range(CONNECTIONS))
    )
    while time.monotonic() < until:
        await asyncio.sleep(1 - time.monotonic() % 1)
        backlog = await asyncio.to_thread(server.metric, "s3_backlog_bytes", token)
        samples.append(Sample(memory(server), backlog / MIB))
        if len(samples) % 30 == 0:
            print(
                f"{len(samples):4} s  {samples[-1].memory:4.0f} MiB  {dict(sorted(outcomes.items()))}",
                flush=True,
            )
    await clients
    changing.cancel()
    return outcomes, samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    seconds = parser.parse_args().seconds
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4 * CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    disk_size = sum(len(body(key, 0)) for key in range(KEYS)) // 10
    with (
        tempfile.TemporaryDirectory() as name,
        Minio(Path(name, "minio")) as minio,
        Link(minio.port, 0.01) as link,
    ):
        token = new_token(key_file := Path(name, "key"), "--admin")
        options = ["--disk-size", disk_size, "--memory-size", "32MiB", "--auth-key-file", key_file]
        options += ["--s3-url", f"s3://{minio.new_bucket()}", "--s3-endpoint", link.url]
        with Server(Path(name, "server"), *options) as server:
            outcomes, samples = uvloop.run(soak(server, link, token, seconds))
            stored, s3_errors = (
                server.metric(f"{each}_total", token) for each in ("stored_bytes", "s3_errors")
            )
            for line in server.get("/metrics", token=token).text.splitlines():
                if line.startswith("cacheserver_errors"):
                    print(line)
    (memories, backlogs), quarter = zip(*samples, strict=True), len(samples) // 4
    early, late = statistics.median(memories[quarter : 2 * quarter]), statistics.median(memories[-quarter:])
    failed = sum(count for kind, count in outcomes.items() if " 5" in kind)
    figures = [
        Figure(f"Wrong replies among {outcomes['GET 200']:,} hits", outcomes["wrong"], "", target=0),
        Figure(f"5xx among {outcomes.total():,} requests", failed, "", target=0),
        Figure("Replies cut short, which a tool takes as misses", outcomes["cut short"], ""),
        Figure("Memory in the last quarter", late, "MiB", "second quarter", early, "cost", 1.1),
        Figure("Written", stored / MIB, "MiB", "the disk size", disk_size / MIB, "cost"),
        Figure("Failed S3 requests", s3_errors, ""),
        Figure("The largest backlog", max(backlogs), "MiB", "its limit", disk_size / 2 / MIB, "cost"),
    ]
    report("soak", figures)
    sys.exit(not all(figure.is_met for figure in figures))


if __name__ == "__main__":
    main()

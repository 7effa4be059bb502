"""A 1 GiB entry, and a million entries on disk and in a bucket: `make benchmark-scale`."""

import argparse
import asyncio
import hashlib
import http.client
import itertools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import filling, load
from benchmarks.figures import Figure, report
from benchmarks.peers import MIB, cpu_seconds, memory
from benchmarks.serving import entries, medians
from testbed.delayed_link import Link
from testbed.entries import ac_key, noise
from testbed.processes import Minio, Server, loopback_aws_environment, wait_for

ROUND_TRIP = 0.030
DISK = "--disk-size", str(filling.DISK_SIZE)


def large_entry(folder: Path) -> Iterator[Figure]:
    for name, block in (
        ("incompressible", noise(1, MIB)),
        ("compressible", noise(1, MIB // 2).hex().encode()),
    ):
        with Server(folder / name) as server:
            before, sent, received = memory(server), hashlib.sha256(), hashlib.sha256()

            def chunks(block: bytes = block, sent=sent) -> Iterator[bytes]:
                for number in range(1024):
                    sent.update(chunk := b"%08d" % number + block[8:])
                    yield chunk

            server.put(f"/{ac_key(1)}", chunks(), headers={"Content-Length": str(1024 * MIB)})
            connection = http.client.HTTPConnection("127.0.0.1", server.port)
            connection.request("GET", f"/{ac_key(1)}")
            reply = connection.getresponse()
            while chunk := reply.read(MIB):
                received.update(chunk)
            if sent.digest() != received.digest():
                raise RuntimeError("the large entry came back changed")
            yield Figure(
                f"Extra memory for 1 GiB in and out, {name}",
                memory(server, "VmHWM") - before,
                "MiB",
                target=64,
            )


def wait_until_idle(server: Server) -> None:
    def is_idle() -> bool:
        before = cpu_seconds(server)
        time.sleep(1)
        return cpu_seconds(server) - before < 0.02

    wait_for(is_idle, timeout=600)


def sample(count: int, size: int) -> list[int]:
    return random.Random(1).sample(range(count), min(count, size))


def hit_costs(few: Server, many: Server, count: int) -> Iterator[Figure]:
    """The memory tier is off. First both serve 10,000 entries that the kernel has cached, spread over the
    whole index. Then hardly an entry comes twice, so what the kernel has dropped is read from the device."""
    cases = (few, sample(10_000, 10_000)), (many, sample(count, 10_000)), (many, sample(count, 200_000))
    costs = [
        lambda server=server, numbers=numbers: (
            load.read(server, list(map(filling.path_of, numbers)), 4).cpu_us
        )
        for server, numbers in cases
    ]
    for warm_up in costs[:2] * 2:
        warm_up()
    peer, ours = medians(*costs[:2])
    yield Figure(f"CPU per hit with {count:,} entries", ours, "µs", "with 10,000", peer, "cost", 1.5)
    yield Figure("The same, on entries that are not in use", costs[2](), "µs", "with 10,000", peer, "cost")


def many_on_disk(folder: Path, count: int) -> Iterator[Figure]:
    few = Server(folder / "few", *DISK, "--memory-size", "0")
    many = Server(folder / "many", *DISK, "--memory-size", "0")
    asyncio.run(filling.fill_disk(few.data, 10_000))
    asyncio.run(filling.fill_disk(many.data, count))
    started = time.perf_counter()
    with many:
        yield Figure(f"Ready with {count:,} entries", time.perf_counter() - started, "s", target=5)
        with few:
            wait_until_idle(many)
            yield from hit_costs(few, many, count)
        yield Figure(f"Peak memory with {count:,} entries", memory(many, "VmHWM"), "MiB", target=300)
        yield Figure("Index, for each entry", many.metric("index_bytes") / count, "B")


def many_in_a_bucket(folder: Path, count: int, minio: Minio, link: Link) -> Iterator[Figure]:
    bucket = minio.new_bucket()
    asyncio.run(filling.publish(folder / "many/data", bucket, minio.url))
    started = time.perf_counter()
    with Server(folder / "new", *DISK, "--s3-url", f"s3://{bucket}", "--s3-endpoint", link.url) as replica:
        seconds = time.perf_counter() - started
        if any(replica.get(filling.path_of(each)).body != filling.entry(each) for each in sample(count, 100)):
            raise RuntimeError("the new replica was ready, and lacked entries")
        packs = int(wait_for(lambda: replica.metric("s3_packs")))
        yield Figure(f"New replica ready, {count:,} entries in {packs:,} packs", seconds, "s", target=30)
        yield Figure("Its peak memory", memory(replica, "VmHWM"), "MiB", target=500)
        yield Figure("Its index, for each entry", replica.metric("index_bytes") / count, "B")
    yield from eviction_pauses(folder, ("--s3-url", f"s3://{bucket}", "--s3-endpoint", minio.url))


def eviction_pauses(folder: Path, bucket: tuple[str, ...]) -> Iterator[Figure]:
    """The full replica restarts with a tenth less room. A probe's longest wait bounds the loop's pauses."""
    with Server(folder / "many", *DISK, *bucket) as server:
        size = int(0.9 * server.metric("disk_used_bytes"))
        server.stop()
    with Server(folder / "many", "--disk-size", size, *bucket) as server:
        wait_for(lambda: server.metric("evictions_total"), interval=0.5)
        probe, waits, before = (
            http.client.HTTPConnection("127.0.0.1", server.port),
            [],
            server.metric("evictions_total"),
        )
        for _ in range(3000):
            started = time.perf_counter()
            probe.request("GET", "/healthz")
            probe.getresponse().read()
            waits.append((time.perf_counter() - started) * 1000)
        evicted = int(server.metric("evictions_total") - before)
    yield Figure(f"Longest of 3,000 probes while {evicted:,} blobs are evicted", max(waits), "ms", target=20)
    yield Figure("Their 99th percentile", statistics.quantiles(waits, n=100)[-1], "ms")


def acknowledgements(folder: Path, minio: Minio, link: Link) -> Iterator[Figure]:
    """One client stores 100 entries a second in each server by turns, so packs are uploaded meanwhile."""
    bucket = "--s3-url", f"s3://{minio.new_bucket()}", "--s3-endpoint", link.url
    with Server(folder / "backed", *bucket) as backed, Server(folder / "alone") as alone:
        clients = {http.client.HTTPConnection("127.0.0.1", each.port): [] for each in (backed, alone)}
        for (path, body), (client, times) in itertools.product(
            entries("acks", 2000, 64 << 10), clients.items()
        ):
            time.sleep(0.005)
            started = time.perf_counter()
            client.request("PUT", path, body)
            reply = client.getresponse()
            if reply.read() or reply.status != 201:
                raise RuntimeError("a store was refused")
            times.append((time.perf_counter() - started) * 1000)
        ours, peer = map(statistics.median, clients.values())
        yield Figure(
            "Median time to acknowledge 64 KiB, S3 30 ms away", ours, "ms", "without S3", peer, "cost", 1.2
        )
        wait_for(lambda: not backed.metric("s3_backlog_bytes"))
        link.requests.clear()
        if {backed.get(f"/cache/p/12.4/refs/pull/1/{ac_key(number)}").status for number in range(1000)} != {
            404
        }:
            raise RuntimeError("a miss was no 404")
        yield Figure("S3 requests, other than listings, for 1,000 misses", _unlisted(link), "", target=0)


def propagation(folder: Path, minio: Minio, link: Link) -> Iterator[Figure]:
    bucket = "--s3-url", f"s3://{minio.new_bucket()}", "--s3-endpoint", link.url
    with Server(folder / "writer", *bucket) as writer, Server(folder / "reader", *bucket) as reader:
        path, delays = f"/{ac_key(1)}", []
        for body in (b"stored", b"overwritten", b"again"):
            writer.put(path, body)
            started = time.perf_counter()
            wait_for(lambda body=body: reader.get(path).body == body)
            delays.append(time.perf_counter() - started)
            time.sleep(len(delays) * 0.9)  # So that the stores meet the listings at different moments.
    yield Figure("Longest of three stores to show on another replica", max(delays), "s", target=10)


def _unlisted(link: Link) -> int:
    return link.requests.total() - link.requests["LIST"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    count, figures = parser.parse_args().entries, []
    os.environ.update(loopback_aws_environment())
    with (
        tempfile.TemporaryDirectory() as name,
        Minio(Path(name, "minio")) as minio,
        Link(minio.port, ROUND_TRIP) as link,
    ):
        folder = Path(name)
        for figure in itertools.chain(
            large_entry(folder),
            acknowledgements(folder, minio, link),
            propagation(folder, minio, link),
            many_on_disk(folder, count),
            many_in_a_bucket(folder, count, minio, link),
        ):
            print(*figure.cells(), sep="  ", flush=True)
            figures.append(figure)
    report("scale", figures)


if __name__ == "__main__":
    main()

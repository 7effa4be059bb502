"""What the server spends on a request, beside nginx and MinIO: `python -m benchmarks.serving`."""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import zstandard

from benchmarks import load
from benchmarks.figures import Figure, report
from benchmarks.own_disk import OwnDisk
from benchmarks.peers import MIB, Nginx
from cacheserver.protocol import batch
from cacheserver.protocol.keys import wrapper_key
from testbed.entries import ac_key, ccache_entry, ccache_key, noise
from testbed.processes import Minio, Process, Server, new_token, request, wait_for

ROUNDS = 7
SCOPE = "p/12.4/main"
KIB = 1024
MANY_THOUSANDS = 22  # Of keys. A replica remembers the answers for 20,000.


def entries(name: object, count: int, size: int) -> list[tuple[str, bytes]]:
    """Valid ccache entries that all differ, so that each is checked, split and written."""
    names = [(name, number) for number in range(count)]
    return [(f"/cache/{SCOPE}/{ccache_key(each)}", ccache_entry(noise(each, size))) for each in names]


def fill(servers: Iterable[Process], number: int) -> list[str]:
    stored = entries(("many", number), 1000, 64 * KIB)
    for server in servers:
        load.send(server, "PUT", stored)
    return [path for path, _ in stored]


def medians(*measures: Callable[[], float]) -> list[float]:
    """Takes turns, so that a slow spell of the machine falls on all alike."""
    rounds = [[measure() for measure in measures] for _ in range(ROUNDS)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def beside_nginx(folder: Path) -> Iterator[Figure]:
    stored, small = entries("hits", 1000, 64 * KIB), entries("batch", 1000, 16 * KIB)
    paths, numbers = [path for path, _ in stored], itertools.count()
    token = new_token(key_file := folder / "key", "--project", "p", "--write", "main")
    with (
        Nginx(folder / "nginx") as nginx,
        Server(folder / "memory") as server,
        Server(folder / "disk", "--memory-size", "0") as from_disk,
        Server(folder / "tokens", "--auth-key-file", key_file) as guarded,
    ):
        for each in (nginx, server, from_disk, guarded):
            load.send(each, "PUT", stored + small, token)
        peer, memory, disk, checked = medians(
            *(lambda each=each: load.read(each, paths).cpu_us for each in (nginx, server, from_disk)),
            lambda: load.read(guarded, paths, token=token).cpu_us,
        )
        yield Figure("CPU per 64 KiB hit from memory", memory, "µs", "nginx", peer, "cost", 3)
        yield Figure("CPU per 64 KiB hit from disk", disk, "µs", "nginx", peer, "cost", 2)
        yield Figure("CPU per hit with a token", checked, "µs", "without", memory, "cost", 1.1)

        many = [path for number in range(MANY_THOUSANDS) for path in fill((nginx, from_disk), number)]
        peer, disk = medians(
            *(lambda each=each: load.read(each, many, 4).cpu_us for each in (nginx, from_disk))
        )
        yield Figure("The same from disk, with a lookup in the index", disk, "µs", "nginx", peer, "cost", 2)

        def store(each: Server) -> float:
            return load.send(each, "PUT", entries(next(numbers), 1500, 64 * KIB))[0] / 1500 * 1e6

        peer, ours = medians(lambda: store(nginx), lambda: store(server))
        yield Figure("CPU per 64 KiB store", ours, "µs", "nginx WebDAV", peer, "cost", 2)

        def read_batches() -> float:
            keys = batch.encode_keys(path.removeprefix(f"/cache/{SCOPE}/") for path, _ in small)
            cpu, received = load.send(
                server, "POST", [(f"/api/v1/batch/{SCOPE}?prefetch=1", keys)] * 60, at_once=4
            )
            if received < 60 * len(small) * 16 * KIB:
                raise RuntimeError("the batches did not hit")
            return cpu / 60 / len(small) * 1e6

        peer, ours = medians(lambda: load.read(nginx, [path for path, _ in small]).cpu_us, read_batches)
        yield Figure("CPU per 16 KiB entry of a batch", ours, "µs", "nginx per GET", peer, "cost", 1)


def lookups(folder: Path) -> Iterator[Figure]:
    """As an agent asks for a key that it has not prefetched: a batch of one, with a token and a chain."""
    token = new_token(key_file := folder / "key", "--project", "p", "--write", "main")
    keys = [wrapper_key("result", ac_key(number)[3:]) for number in range(MANY_THOUSANDS * 1000)]
    route = "/api/v1/batch/p/12.4/refs/pull/1?pending=1"
    with (
        Nginx(folder / "nginx") as nginx,
        Server(folder / "memory", "--auth-key-file", key_file) as server,
        Server(folder / "disk", "--auth-key-file", key_file, "--memory-size", "0") as from_disk,
    ):
        for each, stored in ((nginx, keys[:1000]), (server, keys[:1000]), (from_disk, keys)):
            load.send(each, "PUT", ((f"/cache/{SCOPE}/{key}", noise(key, 64 * KIB)) for key in stored), token)

        def look_up(each: Server, asked: list[str], *headers: str) -> float:
            before = each.metric("sent_bytes_total", token=admin)
            reads = load.read(
                each, [f"{route} {key}" for key in asked], 2, token, [*headers, "Accept-Encoding: zstd"]
            )
            if (each.metric("sent_bytes_total", token=admin) > before) != (asked[0] == keys[0]):
                raise RuntimeError("the lookups did not find what they should")
            return reads.cpu_us

        admin = new_token(key_file, "--metrics")
        cases = {
            "from memory": lambda: look_up(server, keys[:1000]),
            "from memory, through aiohttp": lambda: look_up(server, keys[:1000], "Upgrade: none"),
            "from disk": lambda: look_up(from_disk, keys[:1000]),
            "from disk, with a lookup in the index": lambda: look_up(from_disk, keys),
            "that is absent": lambda: look_up(server, keys[1000:2000]),
        }
        paths = [f"/cache/{SCOPE}/{key}" for key in keys[:1000]]
        peer, *ours = medians(lambda: load.read(nginx, paths).cpu_us, *cases.values())
        yield from rest_of_a_job(from_disk, keys, token)
    for case, cpu in zip(cases, ours, strict=True):
        work, target = f"CPU per batch of one 64 KiB entry {case}", None if "aiohttp" in case else 2
        yield Figure(work, cpu, "µs", "nginx per GET", peer, "cost", target)


def rest_of_a_job(server: Server, keys: list[str], token: str) -> Iterator[Figure]:
    """There are too many keys to remember, so each is looked up in the index."""
    scope, numbers = "p/12.4/refs/pull/1", itertools.count()
    groups = [keys[start : start + 125] for start in range(0, len(keys), 125)]

    def post(path: str, bodies: list[bytes]) -> float:
        return load.send(server, "POST", [(path, body) for body in bodies], token, 4)[0] / len(keys) * 1e6

    def store() -> float:
        names = [wrapper_key("result", ac_key(("new", next(numbers)))[3:]) for _ in range(300)]
        puts = [
            (f"/cache/{SCOPE}/{key}", zstandard.compress(noise(key, 64 * KIB).hex().encode()))
            for key in names
        ]
        return (
            load.send(server, "PUT", puts, token, headers={"Content-Encoding": "zstd"})[0] / len(puts) * 1e6
        )

    prefetched, used, stored = medians(
        lambda: post(f"/api/v1/batch/{scope}?prefetch=1", list(map(batch.encode_keys, groups))),
        lambda: post(f"/api/v1/used/{scope}", [json.dumps({"hits": group}).encode() for group in groups]),
        store,
    )
    yield Figure("CPU per prefetched 64 KiB entry from disk", prefetched, "µs")
    yield Figure("CPU per key that a job reports as used", used, "µs")
    yield Figure("CPU per store of 128 KiB that comes as 64 KiB of zstd", stored, "µs")


def beside_minio(folder: Path) -> Iterator[Figure]:
    stored = entries("hits", 300, 64 * KIB)
    with Minio(folder / "minio") as minio, Server(folder / "rate") as server:
        client, bucket = minio.client(), minio.new_bucket()
        rule = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": "s3:GetObject",
            "Resource": f"arn:aws:s3:::{bucket}/*",
        }
        client.put_bucket_policy(
            Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        )
        for path, body in stored:
            client.put_object(Bucket=bucket, Key=path[1:], Body=body)
        load.send(server, "PUT", stored)
        peer, ours = medians(
            lambda: load.read(minio, [f"/{bucket}{path}" for path, _ in stored]).per_second,
            lambda: load.read(server, [path for path, _ in stored]).per_second,
        )
    yield Figure("64 KiB hits", ours, "/s", "MinIO", peer, "gain", 5)


def upload_for_ever(port: int) -> None:
    os.nice(19)
    body = bytearray(noise("large", 32 * MIB))
    for number in itertools.count():
        body[:16] = os.urandom(16)
        request(port, "PUT", f"/cache/{SCOPE}/{ac_key(number)}", body)


def under_pressure(folder: Path, disk: OwnDisk | None = None) -> Iterator[Figure]:
    """MinIO and the uploader stand for other machines, so they get only the CPU that is left."""
    small = entries("small", 300, 16 * KIB)
    paths = [path for path, _ in small]
    with Minio(folder / "minio", niceness=19) as minio:
        bucket = ["--s3-url", f"s3://{minio.new_bucket()}", "--s3-endpoint", minio.url]
        data = disk.folder / "data" if disk else None
        with Server(folder / "pressed", "--disk-size", "400MiB", *bucket, data=data) as server:
            load.send(server, "PUT", small)
            wait_for(lambda: not server.metric("s3_backlog_bytes"))
            idle = statistics.median(load.read(server, paths, 3).p99_ms for _ in range(3))
            uploader = multiprocessing.Process(target=upload_for_ever, args=[server.port])
            uploader.start()
            try:
                wait_for(lambda: server.metric("evictions_total"), timeout=120, interval=0.5)
                with disk.stalling(seconds=2, every=4) if disk else contextlib.nullcontext():
                    rounds = [busy_p99(server, paths) for _ in range(ROUNDS)]
            finally:
                uploader.kill()
    print("p99 of each round:", *(f"{each:.1f}" for each in rounds))
    work = "p99 of 16 KiB hits during uploads, eviction and S3" + (", on a stalling disk" if disk else "")
    yield Figure(f"{work}: the worst round", max(rounds), "ms", "idle", idle, "cost", 3)


def on_a_stalling_disk(folder: Path) -> Iterator[Figure]:
    with OwnDisk(folder / "disk", 1024 * MIB) as disk:
        yield from under_pressure(folder, disk)


def busy_p99(server: Server, paths: list[str]) -> float:
    names = "received_bytes_total", "evicted_bytes_total", "s3_bytes_total"
    before = [server.metric(name) for name in names]
    p99 = load.read(server, paths, 10).p99_ms
    moved = [(server.metric(name) - start) / MIB for name, start in zip(names, before, strict=True)]
    if not all(moved):
        raise RuntimeError(f"the background work stood still: {moved}")
    print("Meanwhile: {:.0f} MiB uploaded, {:.0f} MiB evicted, {:.0f} MiB to and from S3".format(*moved))
    return p99


PARTS = {
    "lookups": lookups,
    "nginx": beside_nginx,
    "minio": beside_minio,
    "pressure": under_pressure,
    "stalls": on_a_stalling_disk,
}


def measure(parts: Iterable[str] = PARTS) -> Iterator[Figure]:
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            for figure in PARTS[part](Path(folder)):
                print(*figure.cells(), sep="  ", flush=True)
                yield figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="may be repeated")
    report("serving", list(measure(parser.parse_args().only or PARTS)))

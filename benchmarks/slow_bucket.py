"""What a new replica serves from a bucket that is slow: `python -m benchmarks.slow_bucket`."""

import http.client
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure, report
from benchmarks.peers import MIB
from cacheserver.protocol.batch import COMPILE_MS_HEADER
from testbed.delayed_link import Link
from testbed.entries import ccache_entry, ccache_key, noise
from testbed.processes import Minio, Server


class Entry(NamedTuple):
    project: str
    number: int
    size: int

    @property
    def path(self) -> str:
        return f"/cache/{self.project}/cpu/main/{ccache_key(self)}"

    @property
    def body(self) -> bytes:
        return ccache_entry(noise(self, self.size))


class Case(NamedTuple):
    name: str
    rate: int  # Bytes a second for each connection.
    at_once: int
    entries: list[Entry]


def some(count: int, size: int, project: str = "p") -> list[Entry]:
    return [Entry(project, number, size) for number in range(count)]


CASES = [
    Case("2 MB/s, 60 entries of 100 KB", 2_000_000, 4, some(60, 100_000)),
    Case(
        "1 MB/s, one entry of 20 MiB and 10 small ones of other projects",
        1_000_000,
        1,
        [Entry("p", 0, 20 * MIB), *(Entry(f"q{number}", 0, 10_000) for number in range(10))],
    ),
    Case(
        "5 MB/s, 32 at once, 24 entries of 12 MiB and 40 small",
        5_000_000,
        32,
        some(24, 12 * MIB) + some(40, 100_000),
    ),
]


def read(server: Server, entry: Entry) -> tuple[bool, float]:
    """Whether it hit, and the seconds that it took."""
    started = time.monotonic()
    try:
        body = server.get(entry.path).body
    except (OSError, http.client.HTTPException):
        body = None
    seconds = time.monotonic() - started
    return body == entry.body, seconds


def measure(folder: Path, minio: Minio, case: Case) -> Iterator[Figure]:
    bucket = ["--s3-url", f"s3://{minio.new_bucket()}", "--s3-endpoint"]
    with Server(folder / "writer", *bucket, minio.url) as writer:
        for entry in case.entries:
            writer.put(entry.path, entry.body, headers={COMPILE_MS_HEADER: "60000"})
        writer.stop()
    with (
        Link(minio.port, 0.01, rate=case.rate) as link,
        Server(folder / "reader", *bucket, link.url) as reader,
        ThreadPoolExecutor(case.at_once) as pool,
    ):
        hits, seconds = zip(*pool.map(lambda entry: read(reader, entry), case.entries), strict=True)
    small = [each for each, entry in zip(seconds, case.entries, strict=True) if entry.size < MIB]
    yield Figure(f"{case.name}: misses of {len(hits)}", hits.count(False), "", target=0)
    yield Figure("The longest wait for a small entry", max(small), "s")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Minio(Path(name, "minio")) as minio:
        figures = [
            figure
            for number, case in enumerate(CASES)
            for figure in measure(Path(name, str(number)), minio, case)
        ]
    report("slow_bucket", figures)


if __name__ == "__main__":
    main()

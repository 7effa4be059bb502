"""Whole builds, cold and warm, beside the peers: `python -m benchmarks.builds [--quick]`."""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import projects
from benchmarks.figures import Figure, report
from benchmarks.peers import Nginx
from benchmarks.projects import Build, Project, Wrapped
from tests.support import builds
from tests.support.link import Link
from tests.support.processes import Minio, Server, wait_for
from tests.support.tools import tool

ROUND_TRIP = 0.030
WARM_RUNS = 5

_numbers = itertools.count()


class Times(NamedTuple):
    cold: float
    warm: float


def cold_then_warm(name: str, build: Callable[[], Build]) -> Times:
    first, others = build(), [build() for _ in range(WARM_RUNS)]
    if first.counts.hits or any(each.counts.misses or not each.counts.hits for each in others):
        raise RuntimeError(f"{name}: the cold build must miss and the warm ones hit: {first}, {others}")
    times = Times(first.seconds, statistics.median(each.seconds for each in others))
    print(f"{name:<58}cold {times.cold:6.2f} s   warm {times.warm:5.2f} s", flush=True)
    return times


class Unwrapped:
    """A project, built with a tool as its launcher."""

    def __init__(self, project: Project, folder: Path, executable: Path) -> None:
        self._folder, self._executable = folder, executable
        builds.configure(project.source, folder / "build", *project.options)
        builds.use_launcher(folder / "build", executable)

    def build(self, url: str | None = None, *, kept: str | None = None, **settings: str) -> Build:
        local = self._folder / (kept or f"empty-{next(_numbers)}")
        command = projects.ninja(self._folder / "build")
        with builds.runner(self._executable, local, url, **settings) as runner:
            started = time.perf_counter()
            runner.run(*command)
            return Build(time.perf_counter() - started, runner.counts())


def with_ccache(project: Project, folder: Path, *, has_targets: bool) -> Iterator[Figure]:
    ccache, name = tool("ccache", "4.14"), project.name
    with (
        Nginx(folder / "nginx") as nginx,
        Server(folder / "server") as server,
        Link(nginx.port, ROUND_TRIP) as far_nginx,
        Link(server.port, ROUND_TRIP) as far_server,
    ):
        plain, wrapped = (
            Unwrapped(project, folder / "plain", ccache),
            Wrapped(project, folder / "wrapped", ccache, server.url),
        )
        local = cold_then_warm(f"{name}: ccache, local disk", lambda: plain.build(kept="local"))
        peer = cold_then_warm(f"{name}: ccache to nginx, 30 ms", lambda: plain.build(f"{far_nginx.url}/far"))
        ours = cold_then_warm(
            f"{name}: wrapper and ccache, 30 ms", lambda: wrapped.build(far_server.url, "far")
        )
        targets = (3, 1.6) if has_targets else (None, None)
        yield Figure(
            f"{name}, warm, 30 ms away", ours.warm, "s", "ccache to nginx", peer.warm, "gain", targets[0]
        )
        yield Figure(f"{name}, warm, 30 ms away", ours.warm, "s", "ccache on local disk", local.warm, "cost")
        yield Figure(
            f"{name}, cold, 30 ms away", ours.cold, "s", "ccache to nginx", peer.cold, "gain", targets[1]
        )
        if has_targets:
            peer = cold_then_warm(
                f"{name}: ccache to nginx, loopback", lambda: plain.build(f"{nginx.url}/near")
            )
            ours = cold_then_warm(
                f"{name}: wrapper and ccache, loopback", lambda: wrapped.build(server.url, "near")
            )
            yield Figure(
                f"{name}, warm, loopback", ours.warm, "s", "ccache to nginx", peer.warm, "extra", 0.5
            )


def with_sccache(project: Project, folder: Path) -> Iterator[Figure]:
    sccache, name = tool("sccache", "0.16"), project.name
    with Minio(folder / "minio") as minio, Link(minio.port, ROUND_TRIP) as link:
        bucket, requests = minio.new_bucket(), []
        direct = {"SCCACHE_BUCKET": bucket, "SCCACHE_ENDPOINT": link.url, "SCCACHE_REGION": "us-east-1"}
        plain = Unwrapped(project, folder / "plain", sccache)

        @contextlib.contextmanager
        def counting() -> Iterator[None]:
            link.requests.clear()
            yield
            requests.append(link.requests.total())

        def straight_to_s3() -> Build:
            with counting():
                return plain.build(**direct)

        def new_replica() -> Server:
            return Server(
                folder / f"replica-{next(_numbers)}",
                "--s3-url",
                f"s3://{bucket}/ours",
                "--s3-endpoint",
                link.url,
            )

        def on_a_new_replica() -> Build:
            with new_replica() as replica, counting():
                build = wrapped.build(replica.url, "p")
                wait_for(lambda: not replica.metric("s3_backlog_bytes"))
            return build

        with Server(folder / "configure") as server:
            wrapped = Wrapped(project, folder / "wrapped", sccache, server.url)
        local = cold_then_warm(f"{name}: sccache, local disk", lambda: plain.build(kept="local"))
        # With any remote cache, sccache runs the preprocessor for every hit. This is the limit for those.
        limit = cold_then_warm(
            f"{name}: sccache, local disk, preprocessing",
            lambda: plain.build(kept="limit", SCCACHE_DIRECT="false"),
        )
        peer = cold_then_warm(f"{name}: sccache to S3, 30 ms", straight_to_s3)
        ours = cold_then_warm(f"{name}: wrapper and sccache, new replica, S3 30 ms", on_a_new_replica)
    work = f"{name}, warm, empty replica, S3 30 ms away"
    yield Figure(work, ours.warm, "s", "sccache to S3", peer.warm, "gain", 2)
    yield Figure(work, ours.warm, "s", "sccache on local disk", local.warm, "cost")
    yield Figure(work, ours.warm, "s", "the same, preprocessing", limit.warm, "cost")
    theirs, mine = requests[0], requests[1 + WARM_RUNS]
    yield Figure(f"{name}, cold: S3 requests", mine, "", "sccache to S3", theirs, "cost", 0.05)


def measure(quick: bool = False) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = projects.small_files(folder / "source")
        yield from with_ccache(files, folder / "ccache", has_targets=True)
        yield from with_sccache(files, folder / "sccache")
        for project in () if quick else (projects.gtest(), projects.cuda()):
            yield from with_ccache(project, folder / project.name.replace(" ", "-"), has_targets=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out googletest and the CUDA project")
    report("builds", list(measure(parser.parse_args().quick)))

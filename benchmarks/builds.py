"""Whole builds, cold and warm, beside the peers: `python -m benchmarks.builds [--only PART]`."""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import projects
from benchmarks.figures import Figure, report
from benchmarks.peers import Nginx
from benchmarks.projects import Build, Project, Wrapped
from testbed import builds
from testbed.delayed_link import Link
from testbed.processes import Minio, Server, wait_for
from testbed.tools import tool

ROUND_TRIP = 0.030
COLD_RUNS, WARM_RUNS = 3, 7
FUNCTIONS = 6  # In each C file, so that 300 of them take about 10 s cold on local disk.
OURS, LOCAL, NGINX = "cacheserver", "ccache on local disk", "ccache to nginx"
OURS_NEAR, NGINX_NEAR = "cacheserver on loopback", "nginx on loopback"

Builder = Callable[[int], Build]  # Takes the number of the cache to use.

_numbers = itertools.count()


class Times(NamedTuple):
    """Medians, in seconds."""

    whole: float
    inside_the_job: float  # Without the wrapper's start and stop.


def take_turns(
    project: Project, builders: dict[str, Builder], caches: Sequence[int], *, warm: bool
) -> dict[str, Times]:
    """Each builds once with each cache, in turn, so that a slow spell falls on all alike."""
    done: dict[str, list[Build]] = {name: [] for name in builders}
    for cache, (name, builder) in itertools.product(caches, builders.items()):
        build = builder(cache)
        if bool(build.counts.hits) != warm or bool(build.counts.misses) == warm:
            raise RuntimeError(f"{name}: a cold build must only miss, and a warm one only hit: {build}")
        done[name].append(build)
    times = {}
    for name, runs in done.items():
        title = f"{project.name}, {'warm' if warm else 'cold'}: {name}"
        print(f"{title:<60}", *(f"{run.seconds:6.2f}" for run in runs), flush=True)
        times[name] = Times(
            statistics.median(run.seconds for run in runs),
            statistics.median(run.seconds - run.wrapper_seconds for run in runs),
        )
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


@contextlib.contextmanager
def ccache_builders(project: Project, folder: Path) -> Iterator[dict[str, Builder]]:
    ccache = tool("ccache", "4.14")
    with (
        Nginx(folder / "nginx") as nginx,
        Server(folder / "server") as server,
        Link(nginx.port, ROUND_TRIP) as far_nginx,
        Link(server.port, ROUND_TRIP) as far_server,
    ):
        plain = Unwrapped(project, folder / "plain", ccache)
        wrapped = Wrapped(project, folder / "wrapped", server.url)
        yield {
            LOCAL: lambda cache: plain.build(kept=f"local-{cache}"),
            OURS: lambda cache: wrapped.build(far_server.url, f"p{cache}"),
            NGINX: lambda cache: plain.build(f"{far_nginx.url}/{cache}"),
            OURS_NEAR: lambda cache: wrapped.build(server.url, f"p{cache}"),
            NGINX_NEAR: lambda cache: plain.build(f"{nginx.url}/{cache}"),
        }


def beside_nginx(
    project: Project, folder: Path, extra_target: float | None = None, cold_target: float | None = None
) -> Iterator[Figure]:
    """Whole jobs, with the wrapper's start and stop."""
    with ccache_builders(project, folder) as builders:
        far = {name: builders[name] for name in (LOCAL, OURS, NGINX)}
        cold = take_turns(project, far, range(COLD_RUNS), warm=False)
        warm = take_turns(project, builders, [0] * WARM_RUNS, warm=True)
    for state, times in (("warm", warm), ("cold", cold)):
        ours = f"{project.name}, {state}, 30 ms away", times[OURS].whole, "s"
        if extra_target and state == "warm":
            yield Figure(*ours, NGINX, times[NGINX].whole, "extra", extra_target)
        else:
            yield Figure(*ours, NGINX, times[NGINX].whole, "gain")
        yield Figure(*ours, LOCAL, times[LOCAL].whole, "cost", cold_target if state == "cold" else None)
    ours = f"{project.name}, warm, loopback", warm[OURS_NEAR].whole, "s"
    yield Figure(*ours, NGINX, warm[NGINX_NEAR].whole, "extra")


def beside_local_disk(
    project: Project,
    folder: Path,
    *,
    whole: float | None = None,
    inside: float | None = None,
    ours: str = OURS,
) -> Iterator[Figure]:
    """`whole` and `inside` are the targets for a warm job, with and without the wrapper's start and stop."""
    with ccache_builders(project, folder) as builders:
        both = {name: builders[name] for name in (LOCAL, ours)}
        cold = take_turns(project, both, [0], warm=False)
        warm = take_turns(project, both, [0] * WARM_RUNS, warm=True)
    where = "30 ms away" if ours == OURS else "loopback"
    for state, seconds, peer, bound in (
        ("warm", warm[ours].whole, warm[LOCAL], whole),
        ("warm, inside a job", warm[ours].inside_the_job, warm[LOCAL], inside),
        ("cold", cold[ours].whole, cold[LOCAL], None),
    ):
        yield Figure(f"{project.name}, {state}, {where}", seconds, "s", LOCAL, peer.whole, "cost", bound)


def with_sccache(project: Project, folder: Path) -> Iterator[Figure]:
    sccache = tool("sccache", "0.16")
    plain = Unwrapped(project, folder / "plain", sccache)
    with Server(folder / "configure") as server:
        wrapped = Wrapped(project, folder / "wrapped", server.url)
    with Minio(folder / "minio") as minio, Link(minio.port, ROUND_TRIP) as link:
        bucket, requests = minio.new_bucket(), {}
        direct = {"SCCACHE_BUCKET": bucket, "SCCACHE_ENDPOINT": link.url, "SCCACHE_REGION": "us-east-1"}
        behind = "--s3-url", f"s3://{bucket}/ours", "--s3-endpoint", link.url

        @contextlib.contextmanager
        def counting(name: str) -> Iterator[None]:
            """Keeps the count of the first build, which is the cold one."""
            link.requests.clear()
            yield
            requests.setdefault(name, link.requests.total())

        def straight_to_s3(_: int) -> Build:
            with counting("S3"):
                return plain.build(**direct)

        def on_a_new_replica(_: int) -> Build:
            with Server(folder / f"replica-{next(_numbers)}", *behind) as replica, counting("ours"):
                build = wrapped.build(replica.url, "p")
                wait_for(lambda: not replica.metric("s3_backlog_bytes"))
            return build

        builders: dict[str, Builder] = {
            "sccache on local disk": lambda _: plain.build(kept="local"),
            "sccache to S3": straight_to_s3,
            OURS: on_a_new_replica,
        }
        cold = take_turns(project, builders, [0], warm=False)
        warm = take_turns(project, builders, [0] * WARM_RUNS, warm=True)
    for state, times, target in (("warm", warm, 2), ("cold", cold, None)):
        ours = f"{project.name}, {state}, empty replica, S3 30 ms away", times[OURS].whole, "s"
        yield Figure(*ours, "sccache to S3", times["sccache to S3"].whole, "gain", target)
        yield Figure(*ours, "sccache on local disk", times["sccache on local disk"].whole, "cost")
    work = f"{project.name}, cold: S3 requests"
    yield Figure(work, requests["ours"], "", "sccache to S3", requests["S3"], "cost", 0.05)


def _small_files(folder: Path, files: int = projects.FILES) -> Project:
    return projects.small_files(folder / "source", "C files", FUNCTIONS, files)


PARTS: dict[str, Callable[[Path], Iterator[Figure]]] = {
    "c": lambda folder: beside_nginx(_small_files(folder), folder, cold_target=1.2),
    "four": lambda folder: beside_nginx(_small_files(folder, 4), folder, extra_target=0.1),
    "c++": lambda folder: beside_local_disk(projects.real_headers(folder / "source"), folder, whole=1.2),
    "cuda": lambda folder: beside_local_disk(projects.kernels(folder / "source"), folder, whole=1.2),
    "quick": lambda folder: beside_local_disk(projects.quick_files(folder / "source"), folder, inside=1.1),
    "debug": lambda folder: beside_local_disk(
        projects.debug_objects(folder / "source"), folder, whole=1.5, ours=OURS_NEAR
    ),
    "sccache": lambda folder: with_sccache(_small_files(folder), folder),
}


def measure(parts: Iterable[str] = PARTS) -> Iterator[Figure]:
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            yield from PARTS[part](Path(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="may be repeated")
    report("builds", list(measure(parser.parse_args().only or PARTS)))

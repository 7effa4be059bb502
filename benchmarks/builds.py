"""Whole builds, cold and warm, beside the peers: `python -m benchmarks.builds [--quick]`."""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import projects
from benchmarks.figures import Figure, report
from benchmarks.peers import Nginx
from benchmarks.projects import Build, Project, Wrapped
from testbed import builds
from testbed.delayed_link import Link
from testbed.processes import Minio, Server, wait_for
from testbed.tools import tool

ROUND_TRIP = 0.030
COLD_RUNS, WARM_RUNS = 3, 5
FUNCTIONS = 6  # In each file: the targets are set for a build that takes about 10 s cold on local disk.

Builder = Callable[[int], Build]  # Takes the number of the cache to use.

_numbers = itertools.count()


def take_turns(
    project: Project, builders: dict[str, Builder], caches: Sequence[int], *, warm: bool
) -> dict[str, float]:
    """Median seconds. Each builds once with each cache, in turn, so that a slow spell falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in builders}
    for cache, (name, builder) in itertools.product(caches, builders.items()):
        took, counts = builder(cache)
        if bool(counts.hits) != warm or bool(counts.misses) == warm:
            raise RuntimeError(f"{name}: a cold build must only miss, and a warm one only hit: {counts}")
        seconds[name].append(took)
    for name, times in seconds.items():
        title = f"{project.name}, {'warm' if warm else 'cold'}: {name}"
        print(f"{title:<60}", *(f"{each:6.2f}" for each in times), flush=True)
    return {name: statistics.median(times) for name, times in seconds.items()}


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
    ccache = tool("ccache", "4.14")
    with (
        Nginx(folder / "nginx") as nginx,
        Server(folder / "server") as server,
        Link(nginx.port, ROUND_TRIP) as far_nginx,
        Link(server.port, ROUND_TRIP) as far_server,
    ):
        plain = Unwrapped(project, folder / "plain", ccache)
        wrapped = Wrapped(project, folder / "wrapped", ccache, server.url)
        far: dict[str, Builder] = {
            "local disk": lambda cache: plain.build(kept=f"local-{cache}"),
            "nginx": lambda cache: plain.build(f"{far_nginx.url}/{cache}"),
            "ours": lambda cache: wrapped.build(far_server.url, f"p{cache}"),
        }
        near: dict[str, Builder] = {
            "nginx on loopback": lambda cache: plain.build(f"{nginx.url}/{cache}"),
            "ours on loopback": lambda cache: wrapped.build(server.url, f"p{cache}"),
        }
        cold = take_turns(project, far, range(COLD_RUNS), warm=False)
        warm = take_turns(project, far | near if has_targets else far, [0] * WARM_RUNS, warm=True)
    for state, times, target in (("warm", warm, 3), ("cold", cold, 1.6)):
        ours = f"{project.name}, {state}, 30 ms away", times["ours"], "s"
        yield Figure(*ours, "ccache to nginx", times["nginx"], "gain", target if has_targets else None)
        yield Figure(*ours, "ccache on local disk", times["local disk"], "cost")
    if has_targets:
        ours = f"{project.name}, warm, loopback", warm["ours on loopback"], "s"
        yield Figure(*ours, "ccache to nginx", warm["nginx on loopback"], "extra", 0.5)


def with_sccache(project: Project, folder: Path) -> Iterator[Figure]:
    sccache = tool("sccache", "0.16")
    plain = Unwrapped(project, folder / "plain", sccache)
    with Server(folder / "configure") as server:
        wrapped = Wrapped(project, folder / "wrapped", sccache, server.url)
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
            # With any remote cache, sccache runs the preprocessor for every hit. This is the limit for those.
            "the same, preprocessing": lambda _: plain.build(kept="limit", SCCACHE_DIRECT="false"),
            "sccache to S3": straight_to_s3,
            "ours with sccache": on_a_new_replica,
        }
        take_turns(project, builders, [0], warm=False)
        warm = take_turns(project, builders, [0] * WARM_RUNS, warm=True)
    ours = f"{project.name}, warm, empty replica, S3 30 ms away", warm.pop("ours with sccache"), "s"
    yield Figure(*ours, "sccache to S3", warm.pop("sccache to S3"), "gain", 2)
    for name, seconds in warm.items():
        yield Figure(*ours, name, seconds, "cost")
    work = f"{project.name}, cold: S3 requests"
    yield Figure(work, requests["ours"], "", "sccache to S3", requests["S3"], "cost", 0.05)


def measure(quick: bool = False) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = projects.small_files(folder / "source", "files", functions=FUNCTIONS)
        yield from with_ccache(files, folder / "ccache", has_targets=True)
        yield from with_sccache(files, folder / "sccache")
        if not quick:
            slower = projects.small_files(folder / "slower", "slower files", functions=19)
            for number, project in enumerate((slower, projects.gtest(), projects.cuda())):
                yield from with_ccache(project, folder / str(number), has_targets=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the builds that have targets")
    report("builds", list(measure(parser.parse_args().quick)))

"""Builds a small project cold, and then warm on an empty runner: `make demo`."""

import sys
import tempfile
from pathlib import Path

from benchmarks import projects
from testbed.processes import Server
from testbed.tools import find


def main() -> None:
    if not (find("cmake") and find("ninja")):
        sys.exit("The demo needs cmake, ninja and a C++ compiler.")
    project = projects.cuda()
    with tempfile.TemporaryDirectory() as name, Server(Path(name, "server")) as server:
        print(f"Configuring a small {project.name}, with a server at {server.url}", flush=True)
        wrapped = projects.Wrapped(project, Path(name, "checkout"), server.url)
        seconds = []
        for title, branch in (
            ("Cold, on main", "main"),
            ("Warm, as a pull request on an empty runner", "refs/pull/1"),
        ):
            build = wrapped.build(server.url, "demo", branch)
            seconds.append(build.seconds)
            print(
                f"{title:<44}{build.seconds:5.1f} s   {build.counts.hits} hits, {build.counts.misses} misses",
                flush=True,
            )
    print(f"{'Saved':<44}{seconds[0] - seconds[1]:5.1f} s   {1 - seconds[1] / seconds[0]:.0%} of the build")


if __name__ == "__main__":
    main()

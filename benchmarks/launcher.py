"""What the launcher adds to a compile: `python -m benchmarks.launcher [--runs N]`.

Each case is a cache hit, made alternately through the launcher and by calling the tool with the same settings
and the same agent. The difference of the medians is the launcher's cost. One case is a miss, beside nvcc.
"""

import argparse
import os
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from cacheclient.launcher.call import Call
from testbed.jobs import BOTH_TOOLS, CCACHE, Job, write
from testbed.processes import Server
from testbed.tools import tool

SOURCES = {
    "a.cpp": "#include <vector>\nstd::vector<int> numbers;\n",
    "a.cu": "#include <vector>\n__global__ void kernel(int *out) { *out = VALUE; }\n",
    "a.c": '#include "a.h"\n',
    "a.h": "int a;\n",
}


Cost = tuple[float, float]
"""Milliseconds on the clock, and of CPU in the command and its children (not in sccache's daemon)."""


def cost(command: list[str], cwd: Path, environment: dict[str, str]) -> Cost:
    def now() -> Cost:
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = now()
    subprocess.run(command, cwd=cwd, env=environment, check=True, capture_output=True)
    after = now()
    return (after[0] - before[0]) * 1000, (after[1] - before[1]) * 1000


def row(name: str, peer: list[Cost], ours: list[Cost]) -> None:
    (before, cpu_before), (after, cpu_after) = (
        map(statistics.median, zip(*costs, strict=True)) for costs in (peer, ours)
    )
    figures = f"{before:>9.1f}{after:>10.1f}{after / before:>7.2f}"
    print(f"{name:<38}{figures}{after - before:>8.1f}{cpu_after - cpu_before:>11.1f}", flush=True)


def hit(job: Job, name: str, command: list[str], runs: int) -> None:
    route = "cuda" if name.startswith("nvcc") else "host"
    bare = Call(job.environment["CACHECLIENT_BUILD"], job.environment)
    counted = {"CCACHE_STATSLOG": os.path.join(bare.folder, "host.log")}
    ways = [
        ([bare.tool_path, *command], bare.tool_environ(route, "peer") | counted),
        ([job.launcher, *command], job.environment),
    ]
    for line, environment in ways:
        cost(line, job.checkout, environment)
        outcome = job.run(*line, **environment)
        if outcome.kind != "hit":
            raise SystemExit(f"{' '.join(line)} does not hit: {outcome}")
    times = [[cost(line, job.checkout, environment) for line, environment in ways] for _ in range(runs)]
    row(f"{job.which[0]}: {name}", *map(list, zip(*times, strict=True)))


def miss(job: Job, command: list[str], runs: int) -> None:
    plain, ours = [], []
    for value in range(1, runs + 1):
        plain.append(cost([*command, f"-DVALUE={value}"], job.checkout, job.outside))
        ours.append(cost([job.launcher, *command, f"-DVALUE={value}"], job.checkout, job.environment))
    row("ccache: nvcc miss, beside plain nvcc", plain, ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    runs = parser.parse_args().runs
    print(f"{'median ms':<38}{'tool':>9}{'launcher':>10}{'ratio':>7}{'added':>8}{'added CPU':>11}")
    with tempfile.TemporaryDirectory() as name, Server(Path(name, "server")) as server:
        checkout = write(Path(name, "checkout"), SOURCES)
        for source in SOURCES:
            os.utime(checkout / source, (0, 0))
        (cl := Path(name, "cl")).symlink_to(tool("clang-cl-19"))
        nvcc = [str(tool("nvcc")), "-c", "a.cu", "-MD", "-MF", "a.d"]
        for which in BOTH_TOOLS:
            job = Job(server.url, "launcher", which, checkout)
            try:
                hit(job, "g++", [str(tool("g++")), "-c", "a.cpp"], runs)
                hit(job, "cl", [str(cl), "/c", "/Z7", "a.c"], runs)
                hit(job, "cl /showIncludes", [str(cl), "/c", "/showIncludes", "a.c"], runs)
                hit(job, "nvcc", [*nvcc, "-DVALUE=0"], runs if which == CCACHE else runs // 4 + 1)
                if which == CCACHE:
                    miss(job, nvcc, runs // 10 + 1)
            finally:
                job.stop()


if __name__ == "__main__":
    main()

"""What the launcher adds to a compile: `python -m benchmarks.launcher [--runs N]`.

Each case is a cache hit, made alternately through the launcher and by calling the tool with the same settings
and the same agent. The difference of the medians is the launcher's cost. One case is a miss, beside nvcc.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from cacheclient.launcher.call import Call
from tests.compilers.jobs import BOTH_TOOLS, CCACHE, Job, write
from tests.support.processes import Server
from tests.support.tools import tool

SOURCES = {
    "a.cpp": "#include <vector>\nstd::vector<int> numbers;\n",
    "a.cu": "#include <vector>\n__global__ void kernel(int *out) { *out = VALUE; }\n",
    "a.c": '#include "a.h"\n',
    "a.h": "int a;\n",
}


def seconds(command: list[str], cwd: Path, environment: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, cwd=cwd, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def row(name: str, peer: list[float], ours: list[float], target: str) -> None:
    before, after = (statistics.median(times) * 1000 for times in (peer, ours))
    print(
        f"{name:<38}{before:>9.1f}{after:>10.1f}{after - before:>8.1f}{after / before:>7.2f}   {target}",
        flush=True,
    )


def hit(job: Job, name: str, command: list[str], runs: int, target: str) -> None:
    route = "cuda" if name.startswith("nvcc") else "host"
    bare = Call(job.environment["CACHECLIENT_BUILD"], job.environment)
    ways = [
        ([bare.tool_path, *command], bare.tool_environ(route, "peer")),
        ([job.launcher, *command], job.environment),
    ]
    for line, environment in ways:
        seconds(line, job.checkout, environment)
        outcome = job.run(*line, **environment)
        # The job counts ccache's nvcc compiles in the launcher only, so the peer's leaves no count.
        if outcome.kind != "hit" and (line[0] == job.launcher or outcome.kind != "plain"):
            raise SystemExit(f"{' '.join(line)} does not hit: {outcome}")
    times = [[seconds(line, job.checkout, environment) for line, environment in ways] for _ in range(runs)]
    row(f"{job.which[0]}: {name}", *map(list, zip(*times, strict=True)), target)


def miss(job: Job, command: list[str], runs: int) -> None:
    plain, ours = [], []
    for value in range(1, runs + 1):
        plain.append(seconds([*command, f"-DVALUE={value}"], job.checkout, job.outside))
        ours.append(seconds([job.launcher, *command, f"-DVALUE={value}"], job.checkout, job.environment))
    row("ccache: nvcc miss, beside plain nvcc", plain, ours, "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    runs = parser.parse_args().runs
    print(f"{'median ms':<38}{'tool':>9}{'launcher':>10}{'added':>8}{'ratio':>7}   target")
    with tempfile.TemporaryDirectory() as name, Server(Path(name, "server")) as server:
        checkout = write(Path(name, "checkout"), SOURCES)
        for source in SOURCES:
            os.utime(checkout / source, (0, 0))
        (cl := Path(name, "cl")).symlink_to(tool("clang-cl-19"))
        nvcc = [str(tool("nvcc")), "-c", "a.cu", "-MD", "-MF", "a.d"]
        for which in BOTH_TOOLS:
            job = Job(server.url, "launcher", which, checkout)
            try:
                hit(job, "g++", [str(tool("g++")), "-c", "a.cpp"], runs, "no Python")
                hit(job, "cl", [str(cl), "/c", "/Z7", "a.c"], runs, "30 ms")
                hit(job, "cl /showIncludes", [str(cl), "/c", "/showIncludes", "a.c"], runs, "30 ms")
                hit(job, "nvcc", [*nvcc, "-DVALUE=0"], runs if which == CCACHE else runs // 4 + 1, "30 ms")
                if which == CCACHE:
                    miss(job, nvcc, runs // 10 + 1)
            finally:
                job.stop()


if __name__ == "__main__":
    main()

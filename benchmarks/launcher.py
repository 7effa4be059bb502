"""What one compile costs through the launcher: `python -m benchmarks.launcher [--runs N] [--beside COMMIT]`.

The contenders take turns, and each row gives their medians. They are this wrapper, the wrapper of another
commit with the same server, and a peer: ccache by itself on the local disk for a hit, and the plain compiler
for a miss.
"""

import argparse
import io
import os
import statistics
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from testbed.jobs import BOTH_TOOLS, CCACHE, Job, write
from testbed.processes import Server
from testbed.tools import ROOT, tool

HEADERS = "".join(f"#include <{name}>\n" for name in ("algorithm", "iostream", "map", "memory", "vector"))
SOURCES = {
    "a.c": '#include "a.h"\nint value = VALUE;\n',
    "a.h": "int a;\n",
    "a.cpp": HEADERS + "std::map<int, std::vector<int>> numbers{{VALUE, {}}};\n",
    "a.cu": "#include <vector>\n__global__ void kernel(int *out) { *out = VALUE; }\n",
}


class Contender(NamedTuple):
    prefix: list[str]
    environment: dict[str, str]


def milliseconds(contender: Contender, command: list[str], cwd: Path) -> float:
    for output in ("a.o", "a.obj", "a.d"):
        (cwd / output).unlink(missing_ok=True)
    started = time.perf_counter()
    subprocess.run(
        [*contender.prefix, *command], cwd=cwd, env=contender.environment, check=True, capture_output=True
    )
    return (time.perf_counter() - started) * 1000


def row(name: str, contenders: list[Contender], commands: list[list[str]], cwd: Path) -> None:
    """The first command is not timed."""
    turns = [[milliseconds(contender, command, cwd) for contender in contenders] for command in commands]
    peer, other, ours = map(statistics.median, zip(*turns[1:], strict=True))
    print(
        f"{name:<28}{peer:>8.1f}{other:>9.1f}{ours:>8.1f}{ours - other:>+8.1f}{ours / other:>7.2f}",
        flush=True,
    )


def unpack(commit: str, folder: Path) -> dict[str, str]:
    """The variables that make `cacheclient` the one of that commit."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="tar")
    return {"PYTHONPATH": os.pathsep.join(map(str, [folder, folder / "client"]))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--beside", default="bac5f50", metavar="COMMIT", help="default: the first release")
    options = parser.parse_args()
    print(f"{'median ms':<28}{'peer':>8}{options.beside[:8]:>9}{'this':>8}{'added':>8}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as name, Server(Path(name, "server")) as server:
        checkout, other = write(Path(name, "checkout"), SOURCES), unpack(options.beside, Path(name, "other"))
        (cl := Path(name, "cl")).symlink_to(tool("clang-cl-19"))
        time.sleep(2)  # ccache does not trust a header that is new.
        listing = ["-MD", "-MF", "a.d"]
        commands = {
            "gcc, one header": [str(tool("gcc")), "-c", f"{checkout}/a.c", *listing],
            "g++": [str(tool("g++")), "-c", f"{checkout}/a.cpp", *listing],
            "cl": [str(cl), "/c", "/showIncludes", "a.c"],
            "nvcc": [str(tool("nvcc")), "-c", f"{checkout}/a.cu", *listing],
        }
        for which in BOTH_TOOLS:
            jobs = [Job(server.url, "launcher", which, checkout, environment=own) for own in (other, {})]
            try:
                wrappers = [Contender([job.launcher], job.environment) for job in jobs]
                local = Contender([str(tool(*CCACHE))], jobs[1].outside | {"CCACHE_DIR": f"{name}/local"})
                plain, misses = Contender([], jobs[1].outside), 0
                for compiler, command in commands.items():
                    runs = options.runs if which == CCACHE else options.runs // 6 + 1
                    row(
                        f"{which[0]} hit: {compiler}",
                        [local, *wrappers],
                        [[*command, "-DVALUE=0"]] * (runs + 1),
                        checkout,
                    )
                    misses += 1
                    if which == CCACHE and compiler in ("g++", "nvcc"):
                        changed = [[*command, f"-DVALUE={value + 1}"] for value in range(runs // 12 + 2)]
                        row(f"{which[0]} miss: {compiler}", [plain, *wrappers], changed, checkout)
                        misses += len(changed)
            finally:
                summaries = [job.stop() for job in jobs]
            if summaries[1]["misses"] != misses or any(s["errors"] or s["uncacheable"] for s in summaries):
                raise SystemExit(f"A row did not measure what it says: {summaries}")


if __name__ == "__main__":
    main()

"""Hit rates on a second runner, with real projects: `python -m benchmarks.layouts [LAYOUT...]`.

Each layout is built on two runners that have no folder in common, each in a job of its own. The projects are
googletest, from Debian's package, and two that pip fetches as source archives.
"""

import argparse
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from testbed.jobs import PATH_MODES, Job, run, write
from testbed.processes import Server
from testbed.tools import ROOT, googletest, tool, unpack_source

CMAKE = 'cmake -G Ninja -S "$SOURCES" -B "$BUILD" -Dgtest_build_samples=ON {} && cmake --build "$BUILD"'
# The demo's kernels stand beside googletest, since no CUDA project comes as a package.
WITH_CUDA = """cmake_minimum_required(VERSION 3.20)
project(layout C CXX CUDA)
add_subdirectory(googletest)
add_library(kernels OBJECT kernels/reduce.cu kernels/saxpy.cu)
"""
PRECOMPILES = "target_precompile_headers(gmock PRIVATE <map> <sstream> <string> <vector>)\n"


class Layout(NamedTuple):
    project: str
    """`googletest`, or what pip is asked for."""
    start: str
    """Where the job starts. This and `build` are below the runner's folder."""
    build: str
    script: str
    lists: str = WITH_CUDA


PIP = f'{sys.executable} -m pip wheel --quiet --no-deps --no-cache-dir --wheel-dir "$BUILD" "$SOURCES"'
LAYOUTS = {
    "pytorch": Layout("googletest", "work", "work/project/build", CMAKE.format("")),
    "onnxruntime": Layout("googletest", "temp", "temp/Release", CMAKE.format(""), WITH_CUDA + PRECOMPILES),
    "unity": Layout("googletest", "temp", "temp/build", CMAKE.format("-DCMAKE_UNITY_BUILD=ON")),
    "setuptools": Layout("mapbox_earcut==1.0.1", "work/project", "temp/wheels", PIP),
    "scikit-build-core": Layout("iminuit==2.30.1", "work/project", "temp/wheels", PIP),
}


def lay_out_sources(layout: Layout, sources: Path) -> None:
    if layout.project == "googletest":
        shutil.copytree(googletest(), sources / "googletest")
        shutil.copytree(ROOT / "testbed/demo_project", sources / "kernels")
        write(sources, {"CMakeLists.txt": layout.lists})
        return
    sources.parent.mkdir(parents=True)
    unpack_source(layout.project, sources)


def build(server: Server, name: str, mode: tuple[str, ...], runner: Path) -> dict:
    layout, sources = LAYOUTS[name], runner / "work/project"
    lay_out_sources(layout, sources)
    (runner / "temp").mkdir()
    variables = {"SOURCES": str(sources), "BUILD": str(runner / layout.build), "TMPDIR": str(runner / "temp")}
    variables |= {"CUDACXX": str(tool("nvcc"))} | {
        k: v for k, v in os.environ.items() if k.startswith("PIP_")
    }
    options = ["--checkout", str(sources)] if layout.start == "temp" else []
    job = Job(server.url, name, runner / layout.start, *mode, *options, environment=variables)
    try:
        run(["sh", "-c", layout.script], job.checkout, job.environment, timeout=3600)
    finally:
        summary = job.stop()
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", metavar="LAYOUT", help=", ".join(LAYOUTS))
    options = parser.parse_args()
    print(f"{'on the second runner':<40}{'hits':>6}{'misses':>8}{'rate':>7}  uncacheable")
    for name, mode in itertools.product(options.layouts or LAYOUTS, PATH_MODES):
        with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "server")) as server:
            build(server, name, mode, Path(folder, "first"))
            second = build(server, name, mode, Path(folder, "a/second-runner"))
        hits, misses, title = second["hits"], second["misses"], " ".join([name, *mode])
        others = second["uncacheable"] | second["errors"]
        print(f"{title:<40}{hits:>6}{misses:>8}{hits / (hits + misses):>7.0%}  {others or ''}", flush=True)


if __name__ == "__main__":
    main()

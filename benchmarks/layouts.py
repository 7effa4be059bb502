"""Hit rates on a second runner, with real projects: `python -m benchmarks.layouts [LAYOUT...]`.

Each layout is built on two runners that have no folder in common, each in a job of its own. The projects are
googletest, from Debian's package, and two that pip fetches as source archives.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from testbed.jobs import CCACHE, SCCACHE, Job, run, write
from testbed.processes import Server
from testbed.tools import ROOT, googletest, tool

ARCHIVES = ROOT / ".tools/sources"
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
    folder = ARCHIVES / layout.project
    if not list(folder.glob("*.tar.gz")):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        subprocess.run(
            [*download, "--no-binary", layout.project.partition("=")[0], layout.project], check=True
        )
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(sources.parent, filter="data")
    next(sources.parent.iterdir()).rename(sources)


def build(server: Server, name: str, which: tuple[str, str], runner: Path) -> dict:
    layout, sources = LAYOUTS[name], runner / "work/project"
    lay_out_sources(layout, sources)
    (runner / "temp").mkdir()
    variables = {"SOURCES": str(sources), "BUILD": str(runner / layout.build), "TMPDIR": str(runner / "temp")}
    variables |= {"CUDACXX": str(tool("nvcc"))} | {
        k: v for k, v in os.environ.items() if k.startswith("PIP_")
    }
    options = ["--checkout", str(sources)] if layout.start == "temp" else []
    job = Job(server.url, name, which, runner / layout.start, *options, environment=variables)
    try:
        run(["sh", "-c", layout.script], job.checkout, job.environment, timeout=3600)
    finally:
        summary = job.stop()
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", metavar="LAYOUT", help=", ".join(LAYOUTS))
    parser.add_argument("--tool", choices=["ccache", "sccache"], default="ccache")
    options = parser.parse_args()
    which = CCACHE if options.tool == "ccache" else SCCACHE
    print(f"{'on the second runner':<22}{'hits':>6}{'misses':>8}{'rate':>7}  uncacheable")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "server")) as server:
        for name in options.layouts or LAYOUTS:
            build(server, name, which, Path(folder, name, "first"))
            second = build(server, name, which, Path(folder, name, "a/second-runner"))
            hits, misses = second["hits"], second["misses"]
            others = second["uncacheable"] | second["errors"]
            print(f"{name:<22}{hits:>6}{misses:>8}{hits / (hits + misses):>7.0%}  {others or ''}", flush=True)


if __name__ == "__main__":
    main()

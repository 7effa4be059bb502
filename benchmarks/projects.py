"""The projects that the benchmarks build, and a timed build through the wrapper."""

import base64
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from testbed import builds
from testbed.builds import Counts
from testbed.entries import noise
from testbed.tools import SCRIPTS, find, googletest

FILES = 300


class Project(NamedTuple):
    name: str
    source: Path
    options: tuple[str, ...] = ()


class Build(NamedTuple):
    seconds: float
    counts: Counts


def small_files(folder: Path, name: str, functions: int) -> Project:
    """Each file compiles in tens of milliseconds, to an entry of about 60 KB."""
    folder.mkdir(parents=True)
    for number in range(FILES):
        table = base64.b64encode(noise(number, 58_000)).decode()
        code = (
            f"int f{number}_{step}(int n) {{ int s = 0; while (n--) s += t{number}[n * {step}]; return s; }}"
            for step in range(1, functions + 1)
        )
        (folder / f"f{number}.c").write_text(f'const char t{number}[] = "{table}";\n' + "\n".join(code))
    lines = (
        "cmake_minimum_required(VERSION 3.20)",
        "project(files C)",
        "file(GLOB all *.c)",
        "add_library(files OBJECT ${all})",
    )
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
    return Project(f"{FILES} {name}", folder, ("-DCMAKE_C_FLAGS=-O1",))


def gtest() -> Project:
    return Project("googletest", googletest(), ("-DCMAKE_BUILD_TYPE=Release",))


def cuda() -> Project:
    nvcc = find("nvcc")
    option = f"-DCMAKE_CUDA_COMPILER={nvcc}" if nvcc else "-DWITH_CUDA=OFF"
    return Project(
        "CUDA project" if nvcc else "C++ project", builds.CUDA_PROJECT, ("-DCMAKE_BUILD_TYPE=Release", option)
    )


def ninja(build: Path) -> list[object]:
    builds.run(["ninja", "-C", build, "-t", "clean"])
    os.sync()  # So that no build pays for writing out the one before.
    return ["ninja", "-j4", "-C", build]


class Wrapped:
    """A project, configured once through the wrapper. Each build is a job of its own on an empty runner."""

    def __init__(self, project: Project, folder: Path, tool: Path, url: str) -> None:
        self._build, self._source, self._report = folder / "build", project.source, folder / "report.json"
        folder.mkdir(parents=True, exist_ok=True)
        self._environment = builds.plain_environment() | {
            "PATH": f"{tool.parent}{os.pathsep}{os.environ['PATH']}",
            "CACHECLIENT_TOOL": tool.name,
        }
        self._run(
            url,
            "configure",
            "main",
            ["cmake", "-G", "Ninja", "-S", project.source, "-B", self._build, *project.options],
        )

    def build(self, url: str, project: str, branch: str = "main") -> Build:
        command = ninja(self._build)
        started = time.perf_counter()
        self._run(url, project, branch, command)
        seconds, report = time.perf_counter() - started, json.loads(self._report.read_text())
        return Build(seconds, Counts(report["hits"], report["misses"]))

    def _run(self, url: str, project: str, branch: str, command: list[object]) -> None:
        options = [
            "--server",
            url,
            "--project",
            project,
            "--branch",
            branch,
            "--report",
            self._report,
            "--strict",
        ]
        builds.run(
            [SCRIPTS / "cacheclient", "run", *options, "--", *command], self._environment, self._build.parent
        )

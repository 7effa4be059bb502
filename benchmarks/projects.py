"""The projects that the benchmarks build, and a timed build through the wrapper."""

import base64
import json
import os
import random
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from testbed import builds
from testbed.builds import Counts
from testbed.entries import noise
from testbed.tools import SCRIPTS, find, googletest, tool

FILES = 300
_STANDARD_HEADERS = ("algorithm", "array", "chrono", "deque", "functional", "list", "mutex", "queue")
_TEMPLATES = """#include <map>
#include <string>
#include <utility>
#include <vector>
template <int N> struct ItemNUMBER { int value; };
template <int N> using Table = std::map<std::string, std::vector<ItemNUMBER<N>>>;
template <int N> int use() { Table<N> table; table["a"].push_back({N}); return table.size(); }
template <int... N> int use_all(std::integer_sequence<int, N...>) { return (use<N>() + ...); }
int fNUMBER() { return use_all(std::make_integer_sequence<int, 90>()); }
"""
# Runs a command, and writes its seconds into a file.
_TIMED = 'TIMEFORMAT=%3R; { time "$@" 2>&3; } 3>&2 2>"$0"'


class Project(NamedTuple):
    name: str
    source: Path
    options: tuple[str, ...] = ()


class Build(NamedTuple):
    seconds: float
    counts: Counts
    wrapper_seconds: float = 0  # The part of `seconds` that the wrapper's start and stop took.


def small_files(folder: Path, name: str, functions: int, files: int = FILES) -> Project:
    """Each file compiles in tens of milliseconds, to an entry of about 60 KB."""
    folder.mkdir(parents=True)
    for number in range(files):
        table = base64.b64encode(noise(number, 58_000)).decode()
        code = (
            f"int f{number}_{step}(int n) {{ int s = 0; while (n--) s += t{number}[n * {step}]; return s; }}"
            for step in range(1, functions + 1)
        )
        (folder / f"f{number}.c").write_text(f'const char t{number}[] = "{table}";\n' + "\n".join(code))
    _list_for_cmake(folder, "C", "c")
    return Project(f"{files} {name}", folder, ("-DCMAKE_C_FLAGS=-O1",))


def real_headers(folder: Path, files: int = 150) -> Project:
    """Each file reads about 300 headers: the standard library's, and those of a copy of googletest."""
    shutil.copytree(googletest() / "googletest/include", folder / "include")
    for number in range(files):
        names = ["gtest/gtest.h", *random.Random(number).sample(_STANDARD_HEADERS, 3)]
        test = f"TEST(Sums, Of{number}) {{ EXPECT_EQ(std::to_string({number}), std::string(1, 'x')); }}"
        (folder / f"f{number}.cpp").write_text("".join(f"#include <{name}>\n" for name in names) + test)
    _list_for_cmake(folder, "CXX", "cpp")
    return Project(f"{files} C++ files", folder)


def quick_files(folder: Path, files: int = 120) -> Project:
    """Each file reads 40 of 200 small headers, and nothing of the system's."""
    (folder / "include").mkdir(parents=True)
    for number in range(200):
        header = f"#pragma once\nstruct S{number} {{ int a, b; int sum() const {{ return a + b; }} }};\n"
        (folder / f"include/h{number}.h").write_text(header)
    for number in range(files):
        used = random.Random(number).sample(range(200), 40)
        lines = [f'#include "h{each}.h"' for each in used]
        lines += [f"int f{number}(S{each} s) {{ return s.sum(); }}" for each in used]
        (folder / f"f{number}.cpp").write_text("\n".join(lines))
    _list_for_cmake(folder, "CXX", "cpp")
    return Project(f"{files} quick C++ files", folder)


def debug_objects(folder: Path, files: int = 30) -> Project:
    """Each object has 20 MiB, most of it the debug information of templates with long names."""
    folder.mkdir(parents=True)
    for number in range(files):
        (folder / f"f{number}.cpp").write_text(_TEMPLATES.replace("NUMBER", str(number)))
    _list_for_cmake(folder, "CXX", "cpp")
    return Project(f"{files} debug objects of 20 MiB", folder, ("-DCMAKE_CXX_FLAGS=-g",))


def kernels(folder: Path, files: int = 150) -> Project:
    folder.mkdir(parents=True)
    for number in range(files):
        kernel = f"__global__ void scale{number}(float *x) {{ x[threadIdx.x] *= {number}; }}"
        (folder / f"f{number}.cu").write_text(f"#include <vector>\n#include <cuda_fp16.h>\n{kernel}\n")
    _list_for_cmake(folder, "CUDA", "cu")
    return Project(f"{files} CUDA files", folder, (f"-DCMAKE_CUDA_COMPILER={tool('nvcc')}",))


def _list_for_cmake(folder: Path, language: str, suffix: str) -> None:
    lines = (
        "cmake_minimum_required(VERSION 3.20)",
        f"project(files {language})",
        f"file(GLOB all *.{suffix})",
        "add_library(files OBJECT ${all})",
        "target_include_directories(files PRIVATE include)",
    )
    (folder / "CMakeLists.txt").write_text("\n".join(lines))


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

    def __init__(self, project: Project, folder: Path, url: str) -> None:
        self._build, self._source, self._report = folder / "build", project.source, folder / "report.json"
        folder.mkdir(parents=True, exist_ok=True)
        self._environment = builds.plain_environment()
        self._run(
            url,
            "configure",
            "main",
            ["cmake", "-G", "Ninja", "-S", project.source, "-B", self._build, *project.options],
        )

    def build(self, url: str, project: str, branch: str = "main") -> Build:
        inside = self._report.with_name("seconds")
        command = ["bash", "-c", _TIMED, inside, *ninja(self._build)]
        started = time.perf_counter()
        self._run(url, project, branch, command)
        seconds, report = time.perf_counter() - started, json.loads(self._report.read_text())
        return Build(seconds, Counts(report["hits"], report["misses"]), seconds - float(inside.read_text()))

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

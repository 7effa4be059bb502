"""Real build systems find the launcher through the job's variables alone."""

import os
import shutil
import sys

import pytest

from testbed.jobs import (
    CCACHE,
    run,
    script,
    write,
)
from testbed.tools import tool

SOURCES = {"a.c": '#include "a.h"\n', "b.cpp": "int b;\n", "a.h": "int a;\n"}
KERNEL = {"k.cu": '#include "a.h"\n__global__ void kernel() {}\n'}


def cmake_lists(languages, body):
    return {"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.18)\nproject(p {languages})\n{body}\n"}


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_cmake_calls_the_cache_once_for_each_source_and_builds_after_the_job(start_job, checkout, generator):
    write(checkout, SOURCES | cmake_lists("C CXX", "add_library(p a.c b.cpp)"))
    job = start_job()
    job.run(tool("cmake"), "-G", generator, "-B", "build")
    assert job.run("cmake", "--build", "build").misses.total() == 2
    job.stop()

    job = start_job()
    outcome = job.run("cmake", "--build", "build", "--clean-first")
    assert (outcome.hits.total(), outcome.kind) == (2, "hit")
    job.stop()
    for environment in (job.environment, job.outside):
        run(["cmake", "--build", "build", "--clean-first"], checkout, environment)


def test_cmake_with_cuda_finds_the_toolkit_and_tracks_headers(start_job, checkout):
    nvcc = tool("nvcc", "13.0")
    body = "find_package(CUDAToolkit REQUIRED)\nadd_library(p k.cu)\ntarget_include_directories(p PRIVATE .)"
    write(checkout, SOURCES | KERNEL | cmake_lists("CUDA CXX", body))
    job = start_job(environment={"CUDACXX": str(nvcc)})
    configured = job.run(tool("cmake"), "-G", "Ninja", "-B", "build")
    assert not configured.errors and not configured.uncacheable and "CUDA" not in configured.misses
    assert job.run("ninja", "-C", "build").misses == {"CUDA": 1}
    assert job.run("cmake", "--build", "build", "--clean-first").hits == {"CUDA": 1}
    assert "no work to do" in job.run("ninja", "-C", "build").stdout
    write(checkout, {"a.h": "int edited;\n"})
    assert "k.cu.o" in job.run("ninja", "-C", "build", "-n").stdout
    assert job.stop()["cuda"] == "13.0"


def test_make_is_served_through_the_shims(start_job, checkout):
    toolkit = tool("nvcc", "12.6").parents[1]
    rules = (
        "all: a.o b.o torch.o named.o\n"
        f"torch.o: ; $(PYTORCH_NVCC) -ccbin $(CXX) -I{toolkit}/include -c b.cpp -o $@\n"
        "named.o: ; PATH=$$CACHECLIENT_SHIMS:$$PATH nvcc -O1 -c b.cpp -o $@\n"
    )
    write(checkout, SOURCES | {"Makefile": rules, "a.c": "int a = GIVEN;\n"})
    path = f"{tool('nvcc', '13.0').parent}:{os.environ['PATH']}"
    variables = {"CC": "ccache compiler_check=content gcc -DGIVEN=1", "PATH": path}
    job = start_job(environment=variables, tools=[CCACHE])
    cold, warm = job.run(tool("make"), "-B"), job.run("make", "-B")
    assert (cold.misses.total(), cold.hits.total(), warm.hits.total(), warm.kind) == (4, 0, 4, "hit")
    assert (
        job.run("sh", "-c", f"$PYTORCH_NVCC -I{toolkit}/include --version").stdout.count("release 12.6") == 1
    )


def test_a_cross_build_gets_its_own_compiler_and_is_cached(start_job, checkout):
    tool("aarch64-linux-gnu-gcc")
    configure = "AC_INIT([p], [1])\nAC_PROG_CC\nAC_CONFIG_FILES([Makefile p-config])\nAC_OUTPUT\n"
    write(
        checkout,
        SOURCES | {"configure.ac": configure, "Makefile.in": "CC = @CC@\na.o:\n", "p-config.in": "@CC@"},
    )
    job = start_job()
    job.run(tool("autoconf"))
    job.run("./configure", "--host=aarch64-linux-gnu")
    assert [job.run("make", "-B").kind for _ in range(2)] == ["miss", "hit"]
    assert (checkout / "a.o").read_bytes()[18] == 183  # The machine in an ELF header: AArch64.
    assert (checkout / "p-config").read_text().strip() == "aarch64-linux-gnu-gcc"


@pytest.mark.parametrize("cmake", ["cmake", "/usr/bin/cmake"])
def test_cmake_writes_what_it_writes_outside_a_job(start_job, checkout, cmake):
    body = 'add_library(p a.c)\nfile(WRITE found "${CMAKE_C_COMPILER} ${CMAKE_AR} ${CMAKE_C_COMPILER_AR}")'
    write(checkout, SOURCES | cmake_lists("C", body))
    job = start_job()
    run([cmake, "-G", "Ninja", "-B", "plain"], checkout, job.outside)
    outside = (checkout / "found").read_text()
    job.run(cmake, "-G", "Ninja", "-B", "build")
    assert (checkout / "found").read_text() == outside and "gcc-ar" in outside


def test_meson_writes_the_same_commands_and_is_cached(start_job, checkout):
    write(checkout, SOURCES | {"meson.build": "project('p', 'c')\nstatic_library('p', 'a.c')\n"})
    job = start_job()
    run([tool("meson"), "setup", "build"], checkout, job.outside)
    outside = (checkout / "build/build.ninja").read_text()
    shutil.rmtree(checkout / "build")
    job.run("meson", "setup", "build")
    assert (checkout / "build/build.ninja").read_text() == outside
    assert job.run("ninja", "-C", "build").kind == "miss"


def test_a_script_that_puts_its_own_toolkit_in_front_gets_it_and_names_the_scope(start_job, checkout):
    write(checkout, SOURCES | KERNEL | cmake_lists("CUDA", "add_library(p k.cu)"))
    job = start_job(environment={"PATH": f"{tool('nvcc', '13.0').parent}:{os.environ['PATH']}"})
    own = tool("nvcc", "12.6")
    configured = job.run(
        "sh", "-c", f"PATH={own.parent}:$PATH cmake -G Ninja -B build -DCMAKE_CUDA_HOST_COMPILER=g++"
    )
    assert "NVIDIA 12.6" in configured.stdout
    assert job.run("ninja", "-C", "build").misses == {"CUDA": 1}
    assert job.stop()["cuda"] == "12.6"


def test_a_build_sees_its_own_variables_and_finds_what_lies_beside_its_compiler(start_job, checkout):
    job = start_job(environment={"CC": "clang-19"})
    assert job.environment["CC"] == "clang-19" and not {"CXX", "CUDACXX", "NVCC"} & job.environment.keys()
    assert job.run("which", "gcc").stdout == run(["which", "gcc"], checkout, job.outside).stdout
    beside = (
        'd=$(dirname "$(command -v gcc)"); $d/gcc-ar --version && $d/ar --version && ls $d/../include/stdio.h'
    )
    job.run("sh", "-c", beside)
    toolkit = 'ls "$(dirname "$(readlink -f "$(command -v nvcc)")")"/../nvvm'
    path = f"{tool('nvcc', '12.6').parent}:{os.environ['PATH']}"
    start_job(environment={"PATH": path}).run("sh", "-c", toolkit)


def test_a_compiler_that_is_named_by_its_path_stays_and_the_summary_says_so(start_job, checkout):
    write(checkout, SOURCES | {"Makefile": "a.o:\n"})
    job = start_job(environment={"CC": "/usr/bin/gcc"})
    assert job.run("make").kind == "plain" and job.environment["CC"] == "/usr/bin/gcc"
    (note,) = job.stop()["notes"]
    assert "at least 1 file compiled uncached" in note and "CC must name a compiler on PATH" in note


def test_setuptools_builds_an_extension_through_the_cache(start_job, checkout):
    setup = "from setuptools import *\nsetup(name='p', ext_modules=[Extension('p', ['a.c', 'b.cpp'])])\n"
    write(checkout, SOURCES | {"setup.py": setup})
    job = start_job()
    cold, warm = (job.run(sys.executable, "setup.py", "build_ext", "--force") for _ in range(2))
    assert cold.misses == warm.hits == {"C": 1, "C++": 1}


def test_cmake_finds_the_archiver_beside_a_compiler_that_is_not_on_path(start_job, checkout, tmp_path):
    gcc = script(tmp_path / "cross/bin/board-gcc", 'exec gcc "$@"')
    script(tmp_path / "cross/bin/board-ar", f'touch {checkout}/archived; exec {shutil.which("ar")} "$@"')
    write(checkout, SOURCES | cmake_lists("C", "add_library(p a.c)"))
    job = start_job(environment={"CC": str(gcc)})
    job.run(tool("cmake"), "-G", "Ninja", "-B", "build")
    assert job.run("ninja", "-C", "build").kind == "miss" and (checkout / "archived").exists()


def test_stored_paths_are_the_same_in_every_job_and_a_job_inside_a_job_adds_no_shims(start_job):
    def paths(job):
        shims = [folder for folder in job.environment["PATH"].split(":") if "/up/" in folder]
        return shims, job.environment["CMAKE_C_COMPILER_LAUNCHER"]

    first = start_job()
    assert paths(first)[0] and paths(start_job(branch="other")) == paths(first)
    assert paths(start_job(environment={"PATH": first.environment["PATH"]})) == paths(first)
    assert not paths(start_job("--no-wrap-compilers"))[0]

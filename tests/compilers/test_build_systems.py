"""Real build systems find the launcher through the job's variables alone."""

import os
import shutil
import sys

import pytest

from testbed.jobs import BOTH_TOOLS, CCACHE, SCCACHE, run, script, write
from testbed.tools import tool

SOURCES = {"a.c": '#include "a.h"\n', "b.cpp": "int b;\n", "a.h": "int a;\n"}
KERNEL = {"k.cu": '#include "a.h"\n__global__ void kernel() {}\n'}


def cmake_lists(languages, body):
    return {"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.18)\nproject(p {languages})\n{body}\n"}


@pytest.mark.parametrize(("which", "generator"), [(CCACHE, "Unix Makefiles"), (SCCACHE, "Ninja")])
def test_cmake_calls_the_cache_once_for_each_source_and_builds_after_the_job(
    start_job, checkout, which, generator
):
    write(checkout, SOURCES | cmake_lists("C CXX", "add_library(p a.c b.cpp)"))
    job = start_job(which)
    job.run(tool("cmake"), "-G", generator, "-B", "build")
    assert job.run("cmake", "--build", "build").misses.total() == 2
    job.stop()

    job = start_job(which)
    outcome = job.run("cmake", "--build", "build", "--clean-first")
    assert (outcome.hits.total(), outcome.kind) == (2, "hit")
    job.stop()
    for environment in (job.environment, job.outside):
        run(["cmake", "--build", "build", "--clean-first"], checkout, environment)


def test_cmake_with_cuda_finds_the_toolkit_behind_the_shim_and_tracks_headers(start_job, checkout):
    nvcc = tool("nvcc", "13.0")
    body = "find_package(CUDAToolkit REQUIRED)\nadd_library(p k.cu)\ntarget_include_directories(p PRIVATE .)"
    write(checkout, SOURCES | KERNEL | cmake_lists("CUDA CXX", body))
    job = start_job(CCACHE, environment={"CUDACXX": str(nvcc)})
    configured = job.run(tool("cmake"), "-G", "Ninja", "-B", "build")
    assert not configured.errors and not configured.uncacheable and "CUDA" not in configured.misses
    assert job.run("ninja", "-C", "build").misses == {"CUDA": 1}
    assert job.run("cmake", "--build", "build", "--clean-first").hits == {"CUDA": 1}
    assert "no work to do" in job.run("ninja", "-C", "build").stdout
    write(checkout, {"a.h": "int edited;\n"})
    assert "k.cu.o" in job.run("ninja", "-C", "build", "-n").stdout
    assert job.stop()["cuda"] == "13.0"


def test_findcuda_gets_an_executable_named_nvcc(start_job, checkout):
    body = "find_package(CUDA REQUIRED)\ncuda_add_library(p k.cu)"
    write(checkout, SOURCES | KERNEL | cmake_lists("C CXX", body))
    toolkit = tool("nvcc", "12.6").parent.parent
    job = start_job(CCACHE, environment={"CUDA_PATH": str(toolkit)})
    assert os.path.basename(job.environment["CUDA_NVCC_EXECUTABLE"]) == "nvcc"
    job.run(tool("cmake"), "-B", "build", f"-DCUDA_TOOLKIT_ROOT_DIR={toolkit}/targets/x86_64-linux")
    assert job.run("make", "-C", "build").misses == {"CUDA": 1}
    assert job.run("cmake", "--build", "build", "--clean-first").hits == {"CUDA": 1}


@pytest.mark.parametrize("which", BOTH_TOOLS)
def test_make_is_served_through_variables_and_through_the_shims_folder(start_job, checkout, which):
    rules = (
        "all: a.o b.o torch.o named.o\n"
        "torch.o: ; $(PYTORCH_NVCC) -ccbin $(CXX) -c b.cpp -o $@\n"
        "named.o: ; PATH=$$CACHECLIENT_SHIMS:$$PATH nvcc -O1 -c b.cpp -o $@\n"
    )
    write(checkout, SOURCES | {"Makefile": rules, "a.c": "int a = GIVEN;\n"})
    path = f"{tool('nvcc').parent}:{os.environ['PATH']}"
    job = start_job(which, environment={"CC": "ccache gcc -DGIVEN=1", "PATH": path})
    cold, warm = job.run(tool("make"), "-B"), job.run("make", "-B")
    assert (cold.misses.total(), cold.hits.total(), warm.hits.total(), warm.kind) == (4, 0, 4, "hit")


@pytest.mark.parametrize("which", BOTH_TOOLS)
def test_a_build_that_puts_the_tool_before_a_shim_is_cached_once(start_job, checkout, which):
    job = start_job(which)
    write(checkout, SOURCES)
    cold, warm = (job.run(which[0], job.environment["CC"], "-c", "a.c") for _ in range(2))
    assert (cold.misses.total(), warm.hits.total(), warm.kind) == (1, 1, "hit")


def test_setuptools_builds_an_extension_through_the_cache(start_job, checkout):
    setup = "from setuptools import *\nsetup(name='p', ext_modules=[Extension('p', ['a.c', 'b.cpp'])])\n"
    write(checkout, SOURCES | {"setup.py": setup})
    job = start_job(CCACHE)
    cold, warm = (job.run(sys.executable, "setup.py", "build_ext", "--force") for _ in range(2))
    assert cold.misses == warm.hits == {"C": 1, "C++": 1}


def test_cmake_finds_the_archiver_beside_a_compiler_that_is_not_on_path(start_job, checkout, tmp_path):
    gcc = script(tmp_path / "cross/bin/board-gcc", 'exec gcc "$@"')
    script(tmp_path / "cross/bin/board-ar", f'touch {checkout}/archived; exec {shutil.which("ar")} "$@"')
    write(checkout, SOURCES | cmake_lists("C", "add_library(p a.c)"))
    job = start_job(CCACHE, environment={"CC": str(gcc)})
    job.run(tool("cmake"), "-G", "Ninja", "-B", "build")
    assert job.run("ninja", "-C", "build").kind == "miss" and (checkout / "archived").exists()


def test_stored_paths_are_the_same_in_every_job(start_job):
    def paths(job):
        return {name: job.environment.get(name) for name in ("CC", "CXX", "CMAKE_C_COMPILER_LAUNCHER")}

    first = start_job(CCACHE)
    assert paths(start_job(SCCACHE, branch="other")) == paths(first)
    assert paths(start_job(CCACHE, environment=paths(first))) == paths(first)
    assert "CC" not in start_job(CCACHE, "--no-wrap-compilers").environment

"""Build systems pick the compiler that they pick outside a job, and hit in a second job."""

import re
import shutil

import pytest
from windows_jobs import HIT, MISS, Counts, run, write

SOURCES = {"a.c": "int a = 1;\n", "b.c": "int b = 2;\n"}
PROJECT = """cmake_minimum_required(VERSION 3.20)
project(p C)
add_library(p OBJECT a.c b.c)
"""
NINJA = "rule cc\n  command = cl /nologo /showIncludes /c $in\n  deps = msvc\nbuild a.obj: cc a.c\n"


@pytest.fixture
def job(start_job):
    """Only a job without CUDA has a shim for cl on PATH."""
    return start_job("--cuda", "cpu")


def assert_cached(job, folder, *command):
    for expected in (MISS, HIT):
        assert job.run(*command, folder=folder)[1] == expected
        (folder / "a.obj").unlink()


def test_ninja_names_cl(job, folder):
    assert_cached(job, write(folder, SOURCES | {"build.ninja": NINJA}), "ninja")


def test_nmake_names_cl(job, folder):
    assert_cached(job, write(folder, SOURCES), "nmake", "a.obj")


@pytest.mark.parametrize("compiler", ["cl", "sccache cl"])
def test_a_batch_file_names_cl(job, folder, compiler):
    write(folder, SOURCES | {"build.cmd": f"@set CC={compiler}\r\n@%CC% /nologo /c a.c\r\n"})
    assert_cached(job, folder, "cmd", "/c", "build.cmd")


def test_a_script_that_puts_its_own_cl_first_gets_that(job, folder):
    script = "@set PATH=%CD%\\own;%PATH%\r\n@cl\r\n"
    write(folder, {"own/cl.cmd": "@echo the script's own\r\n", "build.cmd": script})
    assert job.run("cmd", "/c", "build.cmd", folder=folder)[0].stdout.strip() == b"the script's own"


def test_nvcc_finds_visual_studio_through_the_shim_for_cl(job, folder):
    write(folder, {"a.cu": "int a = 1;\n"})
    assert shutil.which("cl", path=job.environment["PATH"]) != shutil.which("cl", path=job.outside["PATH"])
    run(["nvcc", "-c", "a.cu"], folder, job.environment)
    assert (folder / "a.obj").exists()


@pytest.mark.parametrize("generator", ["Ninja", "Visual Studio 17 2022"], ids=["ninja", "msbuild"])
def test_cmake(start_job, tmp_path, generator):
    def compiler(build):
        (facts,) = build.glob("CMakeFiles/*/CMakeCCompiler.cmake")
        return re.findall(r"set\(CMAKE_(?:C_COMPILER|AR|LINKER) .*", facts.read_text())

    configure = ["cmake", "-G", generator, "-DCMAKE_C_COMPILER_FORCED=1", "-B"]
    checkout = write(tmp_path / "checkout", SOURCES | {"CMakeLists.txt": PROJECT})
    job = start_job()
    run([*configure, "plain"], checkout, job.outside)
    run([*configure, "build"], checkout, job.environment)
    assert compiler(checkout / "build") == compiler(checkout / "plain")
    assert job.run("cmake", "--build", "build")[1] == Counts(misses=2)
    job.stop()
    assert start_job().run("cmake", "--build", "build", "--clean-first")[1] == Counts(hits=2)

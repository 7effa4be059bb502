"""The ways in which CI jobs lay out their folders. The second runner has other folders for everything."""

import os
import shutil

import pytest

from testbed.jobs import (
    Job,
    run,
    write,
)
from testbed.tools import SCRIPTS, tool

LISTS = "cmake_minimum_required(VERSION 3.18)\nproject(p {})\nadd_library(p OBJECT {})\n"
ASSERTS = "#include <assert.h>\nvoid {}(int n) {{ assert(n); }}\n"
RUNNERS = (("one", "misses"), ("the/other-one", "hits"))


@pytest.mark.parametrize(("unity", "is_told"), [("OFF", False), ("ON", True)])
def test_a_build_in_the_runners_temporary_folder_hits(start_job, tmp_path, unity, is_told):
    lists = (
        LISTS.format("C", "a.c b.c") + "configure_file(v.in v.h)\ninclude_directories(${CMAKE_BINARY_DIR})\n"
    )
    files = {
        "CMakeLists.txt": lists,
        "a.c": ASSERTS.format("a"),
        "b.c": '#include "v.h"\n',
        "v.in": "int v;\n",
    }
    for runner, kind in RUNNERS:
        workspace = write(tmp_path / runner / "work", files | {".git/unused": ""})
        temporary = write(tmp_path / f"temp-{kind}", {"unused": ""})
        job = start_job(
            "--portable-paths", *(["--checkout", workspace] if is_told else []), checkout=temporary
        )
        job.run(tool("cmake"), "-G", "Ninja", "-S", workspace, "-B", "b", f"-DCMAKE_UNITY_BUILD={unity}")
        outcome = job.run("ninja", "-C", "b")
        assert getattr(outcome, kind).total() == (1 if unity == "ON" else 2)
        objects = b"".join(path.read_bytes() for path in temporary.glob("b/CMakeFiles/p.dir/**/*.o"))
        assert b"a.c\0" in objects and bytes(tmp_path) not in objects
        write(workspace, {"v.in": f"int edited_{kind};\n"})
        assert job.run("ninja", "-C", "b").misses.total() == 1
        job.stop()


@pytest.mark.slow
def test_a_toolkit_that_is_unpacked_elsewhere_hits_from_above_the_checkout(start_job, tmp_path):
    """The job starts one folder above the checkout. The CUDA source is a unity build's."""
    installed = tool("nvcc", "12.6").parents[1]
    kernel = "#include <assert.h>\n__global__ void k(int n) { assert(n); }\n"
    for runner, kind in RUNNERS:
        top = tmp_path / runner
        toolkit = top / f"cuda-{kind}"
        for part in ("bin", "nvvm", "targets"):
            shutil.copytree(installed / part, toolkit / part, symlinks=True, copy_function=link_or_copy)
        files = {"src/k.cu": kernel, "src/host.cpp": "#include <cuda_runtime.h>\ndim3 d;\n"}
        write(
            top,
            files | {"src/build/unity.cu": f'#include "{top}/src/k.cu"\n', "src/build/CMakeCache.txt": ""},
        )
        job, build = start_job("--portable-paths", checkout=top), top / "src/build"
        outcomes = [
            job.compile(toolkit / "bin/nvcc", "-ccbin", "/usr/bin/g++", "-c", "unity.cu", cwd=build),
            job.compile(
                "g++", f"-I{toolkit}/targets/x86_64-linux/include", "-c", top / "src/host.cpp", cwd=build
            ),
        ]
        assert [getattr(outcome, kind).total() for outcome in outcomes] == [1, 1]
    header = toolkit / "targets/x86_64-linux/include/vector_types.h"
    text = header.read_text()
    header.unlink()  # It is a link to the installed one.
    header.write_text(text + "\n#error this toolkit's own header\n")
    assert job.compile(
        toolkit / "bin/nvcc", "-ccbin", "/usr/bin/g++", "-c", "unity.cu", cwd=build, check=False
    ).status


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def test_headers_in_pips_random_folders_hit_by_their_content(jobs, tmp_path):
    """Debug information may keep such a folder's name. The program may not."""
    folder = write(jobs.new_folder(), {"a.c": "#include <bind.h>\nconst char *text = TEXT;\n"})
    steps = [
        ("aaaaaaaa", '"text-one"', "miss"),
        ("bbbbbbbb", '"text-one"', "hit"),
        ("cccccccc", '"text-two"', "miss"),
        ("dddddddd", '"text-two"', "hit"),
        ("eeeeeeee", '"text-" FILE', "miss"),
        ("ffffffff", '"text-" FILE', "miss"),
    ]
    for name, text, kind in steps:
        include = tmp_path / f"pip-build-env-{name}/overlay/lib/python3.11/site-packages/bind/include"
        shown = "const char *file = __FILE__;" * ("FILE" in text)
        write(
            include,
            {"bind.h": f'#define FILE "file"\n#define TEXT {text}\nint in_debug_information;{shown}\n'},
        )
        output = write(tmp_path / f"tmp{name}.build-temp", {"unused": ""}) / "a.o"
        assert (
            jobs[0].compile("gcc", "-g", f"-I{include}", "-c", "a.c", "-o", output, cwd=folder).kind == kind
        )
        assert text.split('"')[1].encode() in output.read_bytes()


def test_a_job_that_starts_above_the_checkout_hits_what_one_inside_it_stored(shared_server, tmp_path):
    inside = write(tmp_path / "top/repository", {"src/a.c": "int a;\n"})
    first = Job(shared_server.url, tmp_path.name.lower(), inside)
    assert first.compile("gcc", "-g", "-c", inside / "src/a.c").kind == "miss"
    first.stop()
    command = [
        SCRIPTS / "cacheclient",
        "run",
        "--server",
        shared_server.url,
        "--project",
        tmp_path.name.lower(),
    ]
    command += ["--branch", "main", "--", "sh", "-c", "cd repository && gcc -g -c $PWD/src/a.c"]
    assert "1 hit, 0 missed" in run(command, inside.parent, first.outside).stderr

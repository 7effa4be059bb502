"""Precompiled headers: the files that use one hit, by what it was made from."""

import re

import pytest

from testbed.jobs import (
    run,
    write,
)
from testbed.tools import tool
from tests.compilers import plain
from tests.compilers.test_cl import CROSS

LISTS = """cmake_minimum_required(VERSION 3.18)
project(p C)
add_library(p OBJECT a.c b.c)
target_precompile_headers(p PRIVATE v.h <stddef.h>)
"""
MAKING = {"making a precompiled header": 1}


def sources(text):
    header = f'#define TEXT "text-{text}"\nstatic inline const char *file(void) {{ return __FILE__; }}\n'
    return {"v.h": header, "a.c": "const char a[] = TEXT, *(*f)(void) = file;\n", "b.c": "size_t b;\n"}


@pytest.mark.parametrize("compiler", ["gcc", "clang-19", "clang-cl-19"])
def test_cmakes_users_of_a_precompiled_header_hit_until_a_macro_changes(start_job, tmp_path, compiler):
    for name, kind in (("one", "misses"), ("another one", "hits")):
        place = write(tmp_path / name, sources("old") | {"CMakeLists.txt": LISTS})
        job = start_job("--portable-paths", checkout=place, environment={"CC": str(tool(compiler))})
        job.run(tool("cmake"), "-G", "Ninja", "-B", "build", *(CROSS if "cl-" in compiler else []))
        outcome = job.run("ninja", "-C", "build")
        assert (getattr(outcome, kind).total(), outcome.uncacheable) == (2, MAKING), outcome
        (output,) = place.glob("build/CMakeFiles/p.dir/a.c.o*")
        assert b"text-old" in output.read_bytes() and re.search(rb"\.\.[/\\]v\.h\0", output.read_bytes())
        assert "no work to do" in job.run("ninja", "-C", "build").stdout
    write(place, {"v.h": sources("new")["v.h"]})
    assert job.run("ninja", "-C", "build").misses.total() == 2 and b"text-new" in output.read_bytes()
    job.stop()

    output.unlink()  # The header serves outside a job, and in a later one.
    run(["ninja", "-C", "build"], place, job.outside)
    output.unlink()
    assert start_job("--portable-paths", checkout=place).run("ninja", "-C", "build").kind == "hit"


@pytest.mark.parametrize(
    ("making", "using"),
    [
        (["gcc", "v.h"], ["gcc", "-include", "v.h"]),
        (["clang-19", "-c", "v.h", "-o", "v.h.pch"], ["clang-19", "-include", "v.h"]),
        (["clang-19", "-x", "c-header", "v.h", "-o", "p.pch"], ["clang-19", "-include-pch", "p.pch"]),
    ],
)
def test_a_precompiled_header_gives_what_the_plain_compiler_gives_even_when_stale(jobs, making, using):
    job, folder = jobs[0], jobs.new_folder()
    command = [*using, "-MD", "-c", "a.c"]
    for text in ("old", "newer"):
        write(folder, sources(text))
        if text == "newer":
            assert not plain.as_plain(job, command, folder).misses
        assert job.compile(*making, cwd=folder).uncacheable == MAKING
        assert [plain.as_plain(job, command, folder).kind for _ in range(2)] == ["miss", "hit"]


def test_cl_keeps_a_precompiled_header_that_text_would_not_stand_for(jobs):
    files = {"p.h": "#define P 1\n", "p.c": '#include "p.h"\n', "late.c": 'int skipped;\n#include "p.h"\n'}
    job, folder = (
        jobs[0],
        write(jobs.new_folder(), files | {"a.c": '/* first */\n#include "p.h"\nint a = P;\n'}),
    )
    cl = ["clang-cl-19", "/c", "/w", "/Fpp.pch"]
    assert job.compile(*cl, "/DA", "/Ycp.h", "p.c", cwd=folder).uncacheable == MAKING
    assert [job.compile(*cl, "/DA", "/Yup.h", "a.c", cwd=folder).kind for _ in range(2)] == ["miss", "hit"]
    for words, reason in ((["/DA", "late.c"], "does not come first"), (["a.c"], "other macros")):
        (found,) = job.compile(*cl, "/Yup.h", *words, cwd=folder).uncacheable
        assert reason in found


def test_cl_keeps_a_precompiled_header_whose_source_defines_a_macro_first(jobs):
    header = "#ifdef ON\n#define P 1\n#else\n#define P 2\n#endif\n"
    files = {"p.h": header, "p.c": '#define ON\n#include "p.h"\n', "a.c": '#include "p.h"\nint a = P;\n'}
    folder, cl = write(jobs.new_folder(), files), ["clang-cl-19", "/c", "/w", "/Brepro", "/Fpp.pch"]
    jobs[0].compile(*cl, "/Ycp.h", "p.c", cwd=folder)
    (reason,) = plain.as_plain(jobs[0], [*cl, "/Yup.h", "a.c"], folder).uncacheable
    assert "has more before it" in reason


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang-19", marks=pytest.mark.slow)])
def test_mesons_precompiled_header_whose_text_is_on_no_search_path(start_job, checkout, compiler):
    build = "project('p', 'c')\nstatic_library('p', 'a.c', c_pch: 'pch/v.h')\n"
    job = start_job(environment={"CC": compiler})
    for number, (text, kind) in enumerate((("old", "misses"), ("old", "hits"), ("new", "misses"))):
        files = {"meson.build": build, "pch/v.h": '#include "w.h"\n', "pch/w.h": sources(text)["v.h"]}
        write(checkout, files | {"a.c": sources(text)["a.c"]})
        if number == 0:
            job.run(tool("meson"), "setup", "build")
        outcome = job.run("ninja", "-C", "build")
        assert (getattr(outcome, kind).total(), outcome.uncacheable) == (1, MAKING), outcome
        output = checkout / "build/libp.a.p/a.c.o"
        cached = output.read_bytes()
        output.unlink()
        run(["ninja", "-C", "build"], checkout, job.outside)
        assert output.read_bytes() == cached and f"text-{text}".encode() in cached

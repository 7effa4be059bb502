"""Precompiled headers: the files that use one hit, by what it was made from."""

import re

import pytest

from testbed.jobs import BOTH_TOOLS, CCACHE, run, write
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


@pytest.mark.parametrize(
    ("which", "compiler"),
    [*((CCACHE, name) for name in ("gcc", "clang-19", "clang-cl-19")), (BOTH_TOOLS[1], "gcc")],
)
def test_cmakes_users_of_a_precompiled_header_hit_until_a_macro_changes(start_job, tmp_path, which, compiler):
    for name, kind in (("one", "misses"), ("another one", "hits")):
        place = write(tmp_path / name, sources("old") | {"CMakeLists.txt": LISTS})
        job = start_job(which, checkout=place, environment={"CC": str(tool(compiler))})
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
    assert start_job(which, checkout=place).run("ninja", "-C", "build").kind == "hit"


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

"""What Microsoft's cl does and clang-cl does not, with a stand-in that does it too."""

import json
import time

import pytest

from testbed import microsoft_cl
from testbed.jobs import write
from testbed.tools import tool
from tests.compilers import plain

SOURCES = {"src/a.c": '#include "a.h"\nint a = A;\n', "include/a.h": "#define A 1\n"}
COMPILE = ["/nologo", "/c", "/showIncludes", "/Iinclude", "src/a.c"]


@pytest.fixture(scope="module")
def cl(tmp_path_factory):
    tool("clang-cl-19")
    return microsoft_cl.install(tmp_path_factory.mktemp("microsoft"))


@pytest.fixture
def folder(jobs):
    return write(jobs.new_folder(), SOURCES)


@pytest.mark.parametrize(
    "languages",
    [
        [("1040", "437"), ("1041", "932")],
        pytest.param(
            [("1033", "437"), ("1031", "850"), ("1036", "437"), ("1036", "65001"), ("2052", "936")],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_notes_in_any_language_and_code_page_name_the_headers(jobs, folder, cl, languages):
    for number, (language, code_page) in enumerate(languages):
        variables = {"VSLANG": language, microsoft_cl.CODE_PAGE: code_page}
        note = microsoft_cl.NOTES[language].encode(f"cp{code_page}")
        write(folder, {"include/a.h": f"#define A {number}\n"})
        for kind in ("miss", "hit"):
            outcome = jobs[0].run(
                "sh", "-c", '"$@" >printed', "-", jobs[0].launcher, cl, *COMPILE, cwd=folder, **variables
            )
            assert outcome.kind == kind
            assert (folder / "printed").read_bytes() == b"a.c\r\n%s %s/include/a.h\r\n" % (
                note,
                bytes(folder),
            )
        write(folder, {"include/a.h": "#error seen\n"})
        failed = jobs[0].run(
            "sh",
            "-c",
            '"$@" >printed',
            "-",
            jobs[0].launcher,
            cl,
            *COMPILE,
            cwd=folder,
            check=False,
            **variables,
        )
        assert failed.status == 2


def test_two_trees_in_one_job_keep_their_own_headers(jobs, folder, cl):
    """The notes have full paths, though the line has none."""
    for name in ("one", "two", "one"):
        write(
            folder / name,
            {"src/a.c": SOURCES["src/a.c"], "src/a.h": f"#define A sizeof(\"{name}\"[0]) + '{name[0]}'\n"},
        )
        (folder / name / "build").mkdir(exist_ok=True)
        outcome = plain.as_plain(jobs[0], [cl, "/c", "../src/a.c"], folder / name / "build")
        assert outcome.stdout == "a.c\n" and outcome.stderr.startswith("Microsoft (R)")
    assert outcome.kind == "hit"


def test_switches_of_the_back_end_are_in_the_key_and_the_number_of_processes_is_not(jobs, folder, cl):
    def outcome(*words):
        found = plain.as_plain(jobs[0], [cl, *COMPILE, *words], folder)
        return next(iter(found.uncacheable), found.kind)

    assert [outcome("/d2implyavx512upperregs-", f"/MP{number}") for number in (4, 8)] == ["miss", "hit"]
    assert outcome("/MP8") == "miss"
    assert outcome("/d2cgsummary") == "the unknown option /d2cgsummary (see --trust-options)"


@pytest.mark.parametrize("is_clang", [False, True])
def test_folders_that_a_variable_names(jobs, folder, cl, is_clang):
    write(folder, {"other/a.h": "#define A 2\n", "first/unused.h": ""})
    command = ["clang-cl-19" if is_clang else cl, "/c", "/Brepro", "/external:env:SDK", "src/a.c"]

    def kind(folders):
        return plain.as_plain(jobs[0], command, folder, SDK=folders).kind

    assert [kind("first;include"), kind("other"), kind("first;include")] == ["miss", "miss", "hit"]
    write(folder, {"first/a.h": "#define A 3\n"})
    assert kind("first;include") == "miss"


@pytest.mark.parametrize(
    ("named", "written"),
    [pytest.param("list.json", "list.json", marks=pytest.mark.slow), ("include", "include/a.c.json")],
)
def test_the_list_of_source_dependencies_comes_back(jobs, folder, cl, named, written):
    command = [cl, *COMPILE, "/sourceDependencies", named]
    assert [plain.as_plain(jobs[0], command, folder).kind for _ in range(2)] == ["miss", "hit"]
    assert jobs[0].compile(*command, cwd=folder).kind == "hit"
    assert json.loads((folder / written).read_text())["Data"]["Includes"] == [f"{folder}/include/a.h"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param(["/Zi"], ["vc140.pdb"], marks=pytest.mark.slow),
        (["/ZI", "/Fdinclude/p"], ["include/p.idb", "include/p.pdb"]),
        pytest.param(["/Z7", "/Fdp.pdb"], [], marks=pytest.mark.slow),
    ],
)
def test_the_pdb_that_a_build_expects_is_there_after_a_miss_and_a_hit(jobs, folder, cl, options, expected):
    for kind in ("miss", "hit"):
        outcome, left = plain.through(jobs[0], [cl, *COMPILE, *options], folder)
        assert (outcome.kind, sorted(left.files)) == (kind, ["a.obj", *expected])
        assert all(left.files[name][0] == microsoft_cl.PDB for name in expected)


@pytest.mark.slow
def test_cmakes_reuse_from_does_not_wait_for_a_pdb(start_job, checkout, cl):
    lists = """cmake_minimum_required(VERSION 3.18)
project(p C)
add_library(first OBJECT src/a.c)
add_library(second OBJECT src/a.c)
include_directories(include)
target_precompile_headers(first PRIVATE include/a.h)
target_precompile_headers(second REUSE_FROM first)
"""
    write(checkout, SOURCES | {"CMakeLists.txt": lists})
    job = start_job(environment={"CC": str(cl)})
    told = ["SYSTEM_NAME=Windows", "BUILD_TYPE=Debug", "C_COMPILER_FORCED=1"]
    job.run(tool("cmake"), "-G", "Ninja", "-B", "build", *(f"-DCMAKE_{each}" for each in told))
    assert "copy_idb_pdb" in (checkout / "build/build.ninja").read_text()
    started = time.monotonic()
    assert job.run("ninja", "-C", "build").misses.total() == 2
    assert time.monotonic() - started < 25  # CMake tries for 30 s.
    assert len(list(checkout.glob("build/**/*.pdb"))) == 2

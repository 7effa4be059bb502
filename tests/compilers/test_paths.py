"""Hits from another runner's folders, and what the objects and dependency files then say."""

import pytest

from testbed.jobs import (
    write,
)
from testbed.tools import tool
from tests.compilers import plain

SOURCES = {
    "src/a.c": '#include <stdio.h>\n#include "a.h"\nconst char *file = __FILE__;\nstatic int unused;\n',
    "include/a.h": "int a;\n",
    "build/unused": "",
}
HIDDEN_NAME = "int f(void) { return __builtin_FILE()[__builtin_strlen(__builtin_FILE()) - 12]; }\n"


def command(place, *options, compiler="gcc"):
    return [compiler, "-Wall", *options, f"-I{place}/include", "-MD", "-c", f"{place}/src/a.c", "-o", "a.o"]


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_only_the_object_has_portable_paths(start_job, tmp_path, compiler):
    for name, kind in (("one", "miss"), ("a longer $name #2", "hit")):
        place = write(tmp_path / name, SOURCES)
        job, line = start_job("--portable-paths", checkout=place), command(place, "-g", compiler=compiler)
        expected = plain.plainly(job, line, place / "build")
        outcome, left = plain.through(job, line, place / "build")
        assert outcome.kind == kind and b"\0../src/a.c\0" in left.files.pop("a.o")[0]
        del expected.files["a.o"]
        assert left == expected and str(place) in left.stderr
        job.stop()


def test_another_folder_misses_only_where_a_path_would_show(start_job, tmp_path):
    for name, portable in (("one", "miss"), ("two", "hit")):
        place = write(tmp_path / name, SOURCES | {"src/b.c": "int b;\n", "src/line.c": HIDDEN_NAME})
        job, quiet = start_job(checkout=place), ["gcc", "-c", place / "src/b.c"]
        for line, kind in [
            (command(place), "miss"),
            ([*quiet, "-g"], "miss"),
            ([*quiet, "-g", "-gz"], "miss"),
            ([*quiet, "-flto", "-frandom-seed=1"], "miss"),
            (["gcc", "-O2", "-c", place / "src/line.c"], "miss"),
            ([*quiet, "-g", f"-fdebug-prefix-map={tmp_path}=/above"], "miss"),
            (quiet, portable),
            (command(place, "-g", f"-ffile-prefix-map={place}=."), portable),
        ]:
            kinds = [plain.as_plain(job, line, place / "build").kind for _ in range(2)]
            assert kinds == [kind, "hit"], line
        job.stop()


def test_a_folders_name_that_reaches_the_code_ties_the_entry_to_it(start_job, tmp_path):
    for name, unused in (("one", "miss"), ("two", "hit")):
        place = tmp_path / name
        files = {"macro.c": "char s[] = TOP;", "header.c": '#include "top.h"\nchar s[] = DATA;'}
        files |= {"length.c": "int n = sizeof TOP;", "unused.c": '#include "top.h"\n'}
        write(place, files | {"top.h": f'#define DATA "{place}/data"\n'})
        job = start_job(checkout=place)
        for source in files:
            line = ["gcc", f'-DTOP="{place}"', "-c", source]
            kinds = [plain.as_plain(job, line, place).kind for _ in range(2)]
            assert kinds == [unused if source == "unused.c" else "miss", "hit"], source
        job.stop()


def test_a_string_macro_costs_hits_only_where_it_is_used(jobs):
    folder = write(jobs.new_folder(), {"uses.c": "char s[] = COMMIT;", "other.c": "int other;"})
    for job in jobs:
        for commit, other in (("abc", "miss"), ("def", "hit")):
            lines = [["gcc", f'-DCOMMIT="{commit}"', "-c", source] for source in ("uses.c", "other.c")]
            assert [plain.as_plain(job, line, folder).kind for line in lines] == ["miss", other]


def test_a_checkout_behind_a_symbolic_link_hits_and_is_spelled_as_the_build_spells_it(start_job, tmp_path):
    first = write(tmp_path / "first", SOURCES)
    storing = start_job("--portable-paths", checkout=first)
    storing.compile(*command(first), cwd=first / "build")
    storing.stop()
    (link := tmp_path / "link").symlink_to(write(tmp_path / "real", SOURCES))
    assert (
        start_job("--portable-paths", checkout=link).compile(*command(link), cwd=link / "build").kind == "hit"
    )
    assert f"{link}/include/a.h" in (link / "build/a.d").read_text()


def test_make_rebuilds_by_a_dependency_file_that_came_from_another_checkout(start_job, tmp_path):
    rules = "$(CURDIR)/a.o: $(CURDIR)/a.c\n\t$(CC) -MD -c $< -o $@\n-include a.d\n"
    for name, kind in (("one", "miss"), ("two", "hit")):
        place = write(tmp_path / name, {"Makefile": rules, "a.c": '#include "a.h"\n', "a.h": ""})
        job = start_job(checkout=place)
        assert [job.run("make").kind for _ in range(2)] == [kind, "plain"]
        write(place, {"a.h": f"int {name};\n"})
        assert job.run("make").kind == "miss"
        job.stop()


def test_ninja_follows_a_header_that_is_generated_into_the_sources(start_job, tmp_path):
    lists = """cmake_minimum_required(VERSION 3.18)
project(p C)
set(header ${CMAKE_SOURCE_DIR}/inc/v.h)
add_custom_command(OUTPUT ${header} COMMAND cp ${CMAKE_SOURCE_DIR}/v.in ${header} DEPENDS v.in)
add_library(p OBJECT a.c ${header})
target_include_directories(p PRIVATE inc)
"""
    for name, kind in (("one", "miss"), ("two", "hit")):
        files = {"CMakeLists.txt": lists, "a.c": "#include <v.h>\n", "v.in": "int old;\n", "inc/unused": ""}
        place = write(tmp_path / name, files)
        job = start_job(checkout=place)
        job.run(tool("cmake"), "-G", "Ninja", "-B", "build")
        assert job.run("ninja", "-C", "build").kind == kind
        write(place, {"v.in": f"int edited_{name};\n"})
        assert job.run("ninja", "-C", "build").kind == "miss"
        job.stop()


def test_results_for_several_folders_stand_side_by_side_and_the_summary_says_what_they_cost(
    start_job, tmp_path
):
    places = [write(tmp_path / name, SOURCES) for name in ("one", "two", "three")]
    jobs = [start_job(checkout=place) for place in places[:2]]  # These two run at once.
    for job in jobs:
        assert job.compile(*command(job.checkout, "-g")).kind == "miss"
        job.stop()
    third = start_job(checkout=places[2])
    assert third.compile(*command(places[2], "-g")).kind == "miss"
    (note,) = third.stop()["notes"]
    assert third.summary["moved"]["files"] == 1
    assert "1 file (" in note and "the same path" in note and "--portable-paths" in note
    for place in places:
        job = start_job(checkout=place)
        assert plain.as_plain(job, command(place, "-g"), place / "build").kind == "miss"
        assert (
            job.compile(*command(place, "-g")).kind == "hit" and bytes(place) in (place / "a.o").read_bytes()
        )


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_a_portable_file_macro_keeps_a_slash_and_assembly_gets_no_warning(jobs, compiler):
    source = "#include <stdio.h>\n#include <string.h>\nint main() { puts(strrchr(__FILE__, '/') + 1); }\n"
    folder = write(jobs.new_folder(), {"a.c": source, "a.s": "one:\n"})
    for job in jobs:
        job.compile(compiler, "-c", folder / "a.c", cwd=folder)
        assert job.run("sh", "-c", "gcc a.o && ./a.out", cwd=folder).stdout == "a.c\n"
        assert job.compile(compiler, "-c", folder / "a.s", cwd=folder)[:3] == (0, "", "")


def test_a_portable_lto_object_that_shows_a_folder_is_tied_to_it(start_job, tmp_path):
    source = "#include <source_location>\nauto f() { return std::source_location::current().file_name(); }\n"
    for name in ("one", "two"):
        place = write(tmp_path / name, {"a.cpp": source})
        job = start_job("--portable-paths", checkout=place)
        options = ["-std=c++20", "-flto", f"-ffile-prefix-map={place}/vendor=vendor"]
        assert job.compile("g++", *options, "-c", place / "a.cpp").kind == "miss"
        job.stop()

"""cl through the launcher, with clang-cl standing in for it."""

import shutil

import pytest

from testbed.jobs import (
    run,
    script,
    write,
)
from testbed.tools import tool
from tests.compilers import plain

SOURCES = {"src/a.c": '#include "a.h"\nint a = A;\n', "include/a.h": "#define A 1\n"}
CMAKE_LISTS = """cmake_minimum_required(VERSION 3.18)
project(p C)
add_library(p OBJECT src/a.c)
target_include_directories(p PRIVATE include)
"""
CROSS = ["-DCMAKE_SYSTEM_NAME=Windows", "-DCMAKE_C_COMPILER_FORCED=1", "-DCMAKE_BUILD_TYPE=Debug"]


@pytest.fixture
def cl(tmp_path):
    """It logs its arguments, one on a line."""
    log = f'printf "%s\\n" "$@" >>{tmp_path}/cl.log'
    return script(tmp_path / "bin/cl", f'{log}\nexec {tool("clang-cl-19")} -U__clang__ "$@"')


def logged(cl):
    return (cl.parent.parent / "cl.log").read_text().splitlines()


def test_zi_is_cached_as_z7_wherever_it_is_given(start_job, checkout, cl):
    job = start_job()
    utf16 = '/ZI /D "TEXT=\\"é b\\""\r\n'.encode("utf-16")
    write(checkout, SOURCES | {"utf16.rsp": utf16, "utf8.rsp": "\ufeff-Zi /O1\n"})
    for options, variables in [
        (["/Zi", "/Fda.pdb"], {}),
        (["@utf16.rsp"], {}),
        (["@utf8.rsp"], {}),
        ([], {"CL": "/O2", "_CL_": "/Zi"}),
    ]:
        write(checkout, {"src/a.c": f'const char *options = "{options}";\n'})
        command = [cl, "/nologo", "-c", "src/a.c", "-Iinclude", "/Foa.obj", *options]
        assert [job.compile(*command, **variables).kind for _ in range(2)] == ["miss", "hit"], options
        assert b".debug$T" in (checkout / "a.obj").read_bytes()
    assert not {"/Zi", "-Zi", "/ZI"} & set(logged(cl))
    assert any(word.endswith('TEXT="é b"') for word in logged(cl))


def test_the_object_is_where_cl_would_put_it(start_job, checkout, cl):
    job = start_job()
    write(checkout, SOURCES | {"out/unused": ""})
    for options, expected in [([], "a.obj"), (["/Foout/"], "out/a.obj"), (["/Foout/b.o"], "out/b.o")] * 2:
        assert job.compile(cl, "-c", "-Iinclude", *options, "src/a.c").kind in ("hit", "miss")
        assert list(checkout.glob("**/*.o*")) == [checkout / expected]
        (checkout / expected).unlink()


def test_keep_pdb_leaves_zi_alone(start_job, checkout, cl):
    job = start_job("--keep-pdb")
    write(checkout, SOURCES)
    assert job.compile(cl, "/c", "src/a.c", "/Iinclude", "/Zi").kind == "uncacheable"
    assert "/Zi" in logged(cl) and "/Z7" not in logged(cl)


@pytest.mark.parametrize("name", ["cl", "clang-cl"])
def test_show_includes_names_this_checkouts_headers(start_job, tmp_path, cl, name):
    compiler = cl if name == "cl" else tool("clang-cl-19")
    for folder, kind in (("one", "miss"), ("two", "hit")):
        place = write(tmp_path / folder, SOURCES)
        job = start_job(checkout=place)
        outcome = job.compile(compiler, "-c", "/WX", "/showIncludes", f"-I{place}/include", "src/a.c")
        (line,) = outcome.stdout.splitlines()
        assert (place / line.removeprefix("Note: including file: ")).resolve() == place / "include/a.h"
        assert outcome.kind == kind
        job.stop()


def test_show_includes_names_a_new_header_that_changes_nothing_yet(start_job, checkout, cl):
    job = start_job()
    write(checkout, SOURCES)
    command = [cl, "/c", "/showIncludes", "/Iinclude", "src/a.c"]
    job.compile(*command)
    write(checkout, {"include/a.h": '#include "new.h"\n', "include/new.h": "#define A 1\n"})
    assert "new.h" in job.compile(*command).stdout


def test_ninja_rebuilds_after_an_edit_in_the_checkout_that_hit(start_job, tmp_path):
    cl = script(tmp_path / "bin/cl", f'exec {tool("clang-cl-19")} "$@"')
    for folder, kind in (("one", "miss"), ("two", "hit")):
        place = write(tmp_path / folder, SOURCES | {"CMakeLists.txt": CMAKE_LISTS})
        job = start_job("--portable-paths", checkout=place, environment={"CC": str(cl)})
        job.run(tool("cmake"), "-G", "Ninja", "-B", "build", *CROSS)
        assert "/Zi" in (place / "build/build.ninja").read_text()
        assert job.run("ninja", "-C", "build").kind == kind
        assert "no work to do" in job.run("ninja", "-C", "build").stdout
        write(place, {"include/a.h": f"#define A {len(kind)}\n"})
        assert job.run("ninja", "-C", "build").kind == "miss"
        job.stop()


def test_the_shim_named_cl_takes_what_msbuild_sends(start_job, checkout, cl):
    """MSBuild puts the real cl on PATH, and passes everything in one UTF-16 file."""
    job = start_job()
    defines = " ".join(f"/D NAME_{number}" for number in range(3000))
    arguments = f'/c /Iinclude /Zi /nologo {defines} /Fo"out/" /Fd"out/vc143.pdb" /TC src/a.c'
    write(checkout, SOURCES | {"tmp.rsp": arguments.encode("utf-16"), "out/unused": ""})
    shim = shutil.which("cl", path=job.environment["CACHECLIENT_SHIMS"])
    path = f"{job.environment['CACHECLIENT_SHIMS']}:{cl.parent}:{job.environment['PATH']}"
    for kind in ("miss", "hit"):
        assert job.run(shim, "@tmp.rsp", PATH=path).kind == kind
        (checkout / "out/a.obj").unlink()
    job.stop()
    run([shim, "@tmp.rsp"], checkout, job.outside | {"PATH": path})
    assert logged(cl)[-1] == "@tmp.rsp"


def test_a_compile_error_keeps_its_output_and_status(start_job, checkout, cl):
    job = start_job()
    write(checkout, SOURCES | {"include/a.h": "#define A\n"})
    command = [cl, "/c", "/showIncludes", "/Iinclude", "src/a.c"]
    direct = run(command, checkout, job.outside, check=False)
    assert job.compile(*command, check=False)[:3] == (1, direct.stdout, direct.stderr)


def test_a_cl_that_is_not_clang_is_known_by_its_parts(start_job, tmp_path):
    """It answers no -###, and has no option for portable paths."""
    refuses = 'case " $* " in *" -### "* | *" -v "* | *clang:* | *trimfile*) exit 2 ;; esac'
    cl = script(tmp_path / "bin/cl", f'{refuses}\nexec {tool("clang-cl-19")} -w -U__clang_version__ "$@"')
    files = SOURCES | {"src/file.c": "char file[] = __FILE__;\n", "src/time.c": "char t[] = __TIME__;\n"}
    for name, kind in (("one", "miss"), ("two", "hit")):
        place = write(tmp_path / name, files)
        job = start_job(checkout=place, environment={"INCLUDE": f"{place}/first;{place}/include"})

        def compile(source, job=job, place=place):
            return plain.as_plain(job, [cl, "/c", "/Brepro", "/showIncludes", place / source], place).kind

        assert [compile("src/a.c"), compile("src/file.c")] == [kind, "miss"]
    assert job.compile(cl, "/c", "src/time.c").kind == "uncacheable"
    for change in (place / "first/a.h", cl.with_name("c2.dll")):
        write(change.parent, {change.name: "#define A 2\n"})
        assert [compile("src/a.c") for _ in range(2)] == ["miss", "hit"]


def test_a_dependency_file_may_list_a_header_that_was_only_probed(start_job, checkout):
    job = start_job()
    write(checkout, {"a.c": '#if __has_include("probed.h")\nint found;\n#endif\n', "probed.h": ""})
    command = ["clang-cl-19", "/Brepro", "/c", "a.c", "/clang:-MD", "/clang:-MFa.d"]
    expected = plain.plainly(job, command, checkout)
    for kind in ("miss", "hit"):
        outcome, left = plain.through(job, command, checkout)
        assert (outcome.kind, left) == (kind, expected)
    assert "probed.h" in str(expected)

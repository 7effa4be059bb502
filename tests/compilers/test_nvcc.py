"""nvcc through the launcher. Where device code is beside the point, a .cpp source keeps nvcc quick."""

import pytest

from testbed.jobs import (
    CCACHE,
    run,
    script,
    write,
)
from testbed.tools import tool
from tests.compilers import plain

KERNEL = "__global__ void kernel(int *out) { *out = 1; }\n"
MARKED = "const char *mark = MARK;\n"


@pytest.fixture
def nvcc():
    return tool("nvcc", "13.0")


def mark(text):
    return f'#define MARK "mark-{text}"\n'


def holds(path, text):
    return f"mark-{text}".encode() in path.read_bytes()


SHADOWS = {
    "an earlier folder": ("#include <lib/a.h>", "first/lib/a.h"),
    "a folder that did not exist": ("#include <lib/a.h>", "absent/lib/a.h"),
    "beside the source": ('#include "lib/a.h"', "src/lib/a.h"),
    "beside a header": ("#include <outer/b.h>", "second/outer/lib/a.h"),
    "a name made by a macro": ("#define S(x) #x\n#include S(lib/a.h)", "src/lib/a.h"),
    "a name with ..": ('#include "../second/lib/a.h"', "project/second/lib/a.h"),
    "a linked folder": ("#include <linked/a.h>", "first/linked/a.h"),
    "a standard header": (
        '#include <stddef.h>\n#ifndef MARK\n#define MARK "mark-old"\n#endif',
        "first/stddef.h",
    ),
    "CPATH": ("#include <only_system.h>", "cpath/only_system.h"),
    "a forced include": ("", "forced.h"),
    "__has_include": (
        '#if __has_include(<n/x.h>)\n#include <n/x.h>\n#else\n#include "lib/a.h"\n#endif',
        "first/n/x.h",
    ),
}


@pytest.mark.parametrize("cases", [["CPATH"], pytest.param(list(SHADOWS), marks=pytest.mark.slow)])
def test_a_new_header_that_would_be_found_first_is_noticed(start_job, checkout, nvcc, cases):
    job = start_job()
    old = {name: mark("old") for name in ("second/lib/a.h", "system/only_system.h", "second/forced.h")}
    write(checkout, old | {"second/outer/b.h": '#include "lib/a.h"\n', "first/unused.h": ""})
    (checkout / "second/linked").symlink_to("lib")
    for case in cases:
        include, shadow = SHADOWS[case]
        source = "project/src/a.cpp" if ".." in case else "src/a.cpp"
        write(checkout, {source: f"// {case}\n{include}\n{MARKED}"})
        command = [nvcc, "-c", source, "-o", "a.o", "-Iabsent,first", "-I", "second", "-isystem", "system"]
        command += [] if include else ["-include", "forced.h"]

        def compile(command=command):
            return job.compile(*command, CPATH="cpath").kind

        assert [compile(), compile()] == ["miss", "hit"] and holds(checkout / "a.o", "old"), case
        write(checkout, {shadow: mark("new")})
        assert [compile(), compile()] == ["miss", "hit"] and holds(checkout / "a.o", "new"), case
        (checkout / shadow).unlink()
        compile()
        assert holds(checkout / "a.o", "old"), case


def test_an_unrelated_new_file_costs_no_hit_and_a_broken_shadow_fails(start_job, checkout, nvcc):
    job = start_job()
    write(checkout, {"a.cpp": "#include <lib/a.h>\n" + MARKED, "second/lib/a.h": mark("old")})
    command = [nvcc, "-c", "a.cpp", "-Ifirst", "-Isecond"]
    job.compile(*command)
    write(checkout, {"first/lib/generated.h": ""})
    assert job.compile(*command).kind == "hit"
    write(checkout, {"first/lib/a.h": "#error shadowed\n"})
    outcome = job.compile(*command, check=False)
    assert outcome.status == 1 and "#error shadowed" in outcome.stderr


def test_a_compile_error_keeps_its_output_and_status(start_job, checkout, nvcc):
    job = start_job()
    write(checkout, {"a.cu": "#error no good\n"})
    direct = run([nvcc, "-c", "a.cu"], checkout, job.outside, check=False)
    outcome = job.compile(nvcc, "-c", "a.cu", check=False)
    assert (outcome.status, outcome.stdout, outcome.stderr) == (
        direct.returncode,
        direct.stdout,
        direct.stderr,
    )
    assert outcome.status != 0 and outcome.kind == "plain"


def test_a_hit_replays_warnings_and_writes_the_dependency_file(start_job, checkout, nvcc):
    job = start_job()
    write(checkout, {"a.cu": '#include "a b.h"\n__global__ void k() { int unused; }\n', "a b.h": ""})
    options = ["--generate-dependencies-with-compile", "--dependency-output", "deps.d", "-MT", "target"]
    for kind in ("miss", "hit"):
        outcome = job.compile(nvcc, "-c", "a.cu", "-std", "c++17", *options)
        assert outcome.kind == kind
        assert outcome.stderr.count('"unused" was declared') == 1 and "cacheclient" not in outcome.stderr
        dependencies = (checkout / "deps.d").read_text()
        assert dependencies.startswith("target : ") and "a\\ b.h" in dependencies
        (checkout / "deps.d").unlink()


def test_what_cannot_be_cached_soundly_is_compiled_and_counted(start_job, checkout, nvcc):
    job = start_job()
    embeds = 'asm(".include \\"data\\"");\n'
    write(
        checkout, {"a.cpp": "int a;\n", "embeds.cpp": embeds, "time.cpp": "auto t = __TIME__;", "data": "x:"}
    )
    for arguments, reason in [
        (["a.cpp", "-Xcompiler", "-O2,-fdump-tree-all"], "-fdump-"),
        (["a.cpp", "-Xcompiler=-Wa\\,--MD=d"], "--MD"),
        (["a.cpp", "--keep"], "-keep"),
        (["a.cpp", "-Xcompiler=--coverage"], "--coverage"),
        (["embeds.cpp"], "embeds a file"),
        (["time.cpp"], "__TIME__"),
    ] * 2:
        outcome = job.compile(nvcc, "-c", "-o", "a.o", *arguments)
        assert [reason in text for text in outcome.uncacheable] == [
            True
        ] and not outcome.hits + outcome.errors
        (checkout / "a.o").unlink()
    assert job.compile(nvcc, "-c", "a.cpp", NVCC_APPEND_FLAGS="--keep").kind == "uncacheable"
    assert job.compile(nvcc, "--version").kind == "plain"


@pytest.mark.parametrize("mode", ["-ptx", pytest.param("-cubin", marks=pytest.mark.slow)])
def test_device_code_alone_is_cached(jobs, nvcc, mode):
    source = '#ifndef __CUDA_ARCH__\n#include "host.h"\n#endif\n' + KERNEL
    folder = write(jobs.new_folder(), {"a.cu": source, "host.h": ""})
    kinds = [plain.as_plain(jobs[0], [nvcc, mode, "-MD", "a.cu"], folder).kind for _ in range(2)]
    assert kinds == ["miss", "hit"]


@pytest.mark.slow
def test_device_lto_is_cached(start_job, checkout, nvcc):
    write(checkout, {"a.cu": KERNEL})
    job, command = start_job(), [nvcc, "-dc", "a.cu", "-gencode", "arch=compute_80,code=lto_80"]
    assert [job.compile(*command).kind for _ in range(2)] == ["miss", "hit"]


@pytest.mark.parametrize("cut", ["head -n 40", "sed '40s/ .$//;40q'"])
@pytest.mark.parametrize("dependencies", [[], ["-MD", "-MF", "a.d"]])
def test_nothing_is_stored_when_the_list_of_headers_is_cut_short(jobs, nvcc, cut, dependencies):
    """nvcc passes when a full disk cuts its list between two names."""
    folder = write(jobs.new_folder(), {"a.cpp": '#include <vector>\n#include "a.h"\n' + MARKED})
    cuts = f'[ "$previous" != -MF ] || [ ! -e full ] || {{ {cut} "$word" >cut; mv cut "$word"; }}'
    cutter = script(folder / "nvcc", f'{nvcc} "$@" || exit\nfor word; do {cuts}; previous=$word; done')
    write(folder, {"a.h": mark("old"), "full": ""})
    outcome = jobs[0].compile(cutter, "-c", "a.cpp", *dependencies, cwd=folder)
    assert outcome.uncacheable == {"a list of headers that may be cut short": 1}
    (folder / "full").unlink()
    assert jobs[0].compile(cutter, "-c", "a.cpp", *dependencies, cwd=folder).kind == "miss"


def test_hits_survive_another_checkout_and_a_freshly_unpacked_compiler(start_job, checkout, nvcc, tmp_path):
    host = tmp_path / "host/g++"
    for place, kind in ((checkout, "miss"), (tmp_path / "other checkout", "hit")):
        script(host, 'exec /usr/bin/g++ "$@"')
        source = '#include "a.h"\nconst char *file = __FILE__;\n' + KERNEL
        write(place, {"src/a.cu": source, "include/a.h": "", "build/includes.rsp": f'-I"{place}/include"\n'})
        job = start_job("--portable-paths", checkout=place)
        options = ["-ccbin", host, "--options-file", "includes.rsp", "-lineinfo", "-MD", "-MF", "a.d"]
        assert job.compile(nvcc, "-c", place / "src/a.cu", *options, cwd=place / "build").kind == kind
        assert b"\0../src/a.cu\0" in (place / "build/a.o").read_bytes()
        run([nvcc, "-M", place / "src/a.cu", *options[:4], "-o", "plain.d"], place / "build", job.outside)
        assert (place / "build/a.d").read_text() == (place / "build/plain.d").read_text()
        job.stop()
    job = start_job("--portable-paths", checkout=place)
    write(place, {"include/a.h": "#error the first checkout's header is not this one's\n"})
    assert job.compile(nvcc, "-c", place / "src/a.cu", *options, cwd=place / "build", check=False).status == 1


def test_a_host_compiler_that_appears_earlier_on_path_is_noticed(start_job, checkout, nvcc, tmp_path):
    job = start_job()
    write(checkout, {"a.cpp": '#ifndef MARK\n#define MARK "mark-old"\n#endif\n' + MARKED})
    assert job.compile(nvcc, "-c", "a.cpp").kind == "miss"
    script(job.own / "gcc", """exec /usr/bin/gcc '-DMARK="mark-new"' "$@" """)
    assert job.compile(nvcc, "-c", "a.cpp").kind == "miss" and holds(checkout / "a.o", "new")


def test_a_rebased_pull_request_hits_what_main_has_built_since(start_job, checkout, nvcc):
    steps = [("refs/pull/1", "own", "miss"), ("main", "newer", "miss"), ("refs/pull/1", "newer", "hit")]
    for branch, text, kind in steps:
        write(checkout, {"a.cpp": '#include "a.h"\n' + MARKED, "a.h": mark(text)})
        job = start_job(branch=branch)
        assert job.compile(nvcc, "-c", "a.cpp").kind == kind and holds(checkout / "a.o", text)
        job.stop()


def test_a_build_that_calls_ccache_itself_gets_no_stale_object(start_job, checkout, nvcc):
    job = start_job(environment={"CCACHE_COMPILERCHECK": "content"}, tools=[CCACHE])
    write(checkout, {"a.cpp": MARKED})
    for text in ("old", "new"):  # Stock ccache does not look at this variable.
        flags = f"-include {write(checkout, {text: mark(text)}) / text}"
        job.run("ccache", nvcc, "-c", "a.cpp", NVCC_APPEND_FLAGS=flags)
        assert holds(checkout / "a.o", text)


def test_share_host_compiles_host_objects_once_for_all_cuda_versions(start_job, checkout, nvcc):
    write(checkout, {"a.cpp": "int a;\n"})
    kinds = []
    for cuda in ("13.0", "12.6"):
        job = start_job("--share-host", "--cuda", cuda)
        kinds += [job.compile(compiler, "-c", "a.cpp").kind for compiler in ("g++", nvcc)]
        job.stop()
    assert kinds == ["miss", "miss", "hit", "miss"]


def test_a_result_is_tied_to_its_folder_only_if_it_shows_it(start_job, tmp_path, nvcc):
    on_one_device = "__global__ void f(char *c) {\n#if __CUDA_ARCH__ == 900\n*c = __FILE__[*c];\n#endif\n}\n"
    files = {"plain.cu": KERNEL, "device.cu": on_one_device + KERNEL}
    two = [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=sm_90",
        "-D__TIME__=redacted",
    ]
    for name, unless_shown in (("one", "miss"), ("two", "hit")):
        place = write(tmp_path / name, files)
        job = start_job(checkout=place)
        lines = [["plain.cu"], ["plain.cu", "-lineinfo"], ["device.cu", *two]]
        kinds = [job.compile(nvcc, "-c", place / source, *options).kind for source, *options in lines]
        assert kinds == [unless_shown, "miss", "miss"]
        job.stop()

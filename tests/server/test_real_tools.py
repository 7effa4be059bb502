"""Unmodified ccache and sccache, straight to the server."""

import shutil

import pytest

from testbed import builds
from testbed.builds import Counts
from testbed.delayed_link import Link
from testbed.tools import googletest, tool

PULL = "cache/p/cu124,base=main/refs/pull/7/merge"


def server_counts(server, **labels):
    return Counts(*(server.metric(name, kind="result", **labels) for name in ("hits_total", "misses_total")))


@pytest.fixture
def compile_on(server, tmp_path):
    """Compiles one file on a runner whose local cache is empty."""

    def compile_(executable, scope, source, url=server.url):
        (tmp_path / "a.c").write_text(source)
        shutil.rmtree(tmp_path / "local", ignore_errors=True)
        with builds.runner(executable, tmp_path / "local", f"{url}/{scope}") as runner:
            runner.run(executable, "gcc", "-c", "a.c", cwd=tmp_path)
            return runner.counts(), (tmp_path / "a.o").read_bytes()

    return compile_


@pytest.mark.parametrize(
    ("name", "version", "layout"),
    [
        *(
            ("ccache", version, f"|layout={layout}")
            for version in ("4.7.5", "4.14")
            for layout in ("subdirs", "flat", "bazel")
        ),
        *(("sccache", version, "") for version in ("0.11", "0.16")),
    ],
)
def test_each_tool_reads_and_writes_through_the_chain(server, compile_on, name, version, layout):
    executable, hit, miss = tool(name, version), Counts(1, 0), Counts(0, 1)
    counts, built = compile_on(executable, f"cache/p/12.4/main{layout}", "int a = 1;")
    assert counts == miss
    assert compile_on(executable, PULL + layout, "int a = 1;") == (hit, built)
    assert compile_on(executable, PULL + layout, "int a = 2;")[0] == miss
    assert compile_on(executable, PULL + layout, "int a = 2;")[0] == hit
    assert compile_on(executable, f"cache/p/12.4/main{layout}", "int a = 2;")[0] == miss
    assert compile_on(executable, f"cache/p/12.6/main{layout}", "int a = 1;")[0] == miss
    assert [compile_on(executable, layout, "int a = 1;")[0] for _ in range(2)] == [miss, hit]
    assert server_counts(server, tool=name) == (3, 5)
    assert server.metric("errors_total") == 0
    assert server.metric("saved_bytes_total", by="sharing") > 0


def test_an_sccache_store_takes_two_requests(server, compile_on):
    with Link(server.port) as link:
        compile_on(tool("sccache", "0.16"), PULL, "int a;", link.url)
    assert link.requests == {"GET": 2, "PROPFIND": 2, "PUT": 2}  # One of each is the check at the start.


def build_twice(server, tmp_path, executable, source, options, **settings):
    """On main, and then as a pull request on an empty runner."""
    build, results = tmp_path / "build", []
    builds.configure(source, build, *options)
    builds.use_launcher(build, executable)
    for runner_name, scope in (("first", "cache/p/12.4/main"), ("second", PULL)):
        with builds.runner(executable, tmp_path / runner_name, f"{server.url}/{scope}", **settings) as runner:
            runner.run("cmake", "--build", build, "--clean-first")
            results.append((runner.counts(), builds.objects(build)))
    (cold, built), (warm, restored) = results
    assert cold.hits == warm.misses == 0
    assert warm.hits == cold.misses >= len(built) >= 4
    assert restored == built
    assert server_counts(server, ref_kind="default") == cold
    assert server_counts(server, ref_kind="pull") == warm


@pytest.mark.parametrize(("name", "version"), [("ccache", "4.7.5"), ("sccache", "0.16")])
@pytest.mark.slow
def test_googletest(server, tmp_path, name, version):
    build_twice(server, tmp_path, tool(name, version), googletest(), [])


@pytest.mark.parametrize(
    ("name", "version"), [("ccache", "4.14"), pytest.param("sccache", "0.16", marks=pytest.mark.slow)]
)
def test_a_cuda_project(server, tmp_path, name, version):
    options = [f"-DCMAKE_CUDA_COMPILER={tool('nvcc')}"]
    build_twice(server, tmp_path, tool(name, version), builds.CUDA_PROJECT, options, CCACHE_DEPEND="1")
    if name == "sccache":  # The lookup for each .cu file that is never stored was seen, and was no miss.
        assert server.metric("not_found_total") == server_counts(server).misses + 4


def test_a_depend_mode_miss_with_no_404_is_counted(server, tmp_path):
    ccache = tool("ccache", "4.14")
    (tmp_path / "a.c").write_text('#include "a.h"\nint a = A;')
    for value in (1, 2):
        (tmp_path / "a.h").write_text(f"#define A {value}")
        with builds.runner(ccache, tmp_path / str(value), server.url, CCACHE_DEPEND="1") as runner:
            runner.run(ccache, "gcc", "-MD", "-c", "a.c", cwd=tmp_path)
    assert (server.metric("not_found_total"), server_counts(server)) == (1, (0, 2))

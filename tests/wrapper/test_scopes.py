"""What a job reads and writes along its chain, with the real tools."""

import pytest

from testbed.tools import tool

WITH_DEPENDENCIES = 'CCACHE_DEPEND=1 "$CMAKE_C_COMPILER_LAUNCHER" gcc -MD -c "$1"'


@pytest.mark.parametrize("version", ["4.7.5", "4.14"])
def test_a_rebased_pull_request_hits_what_main_and_its_base_have_built_since(runner, gateway, version):
    """In depend mode only a manifest leads to a result, so the pull request's must not hide the others."""
    runner.use("ccache", version)
    (runner.directory / "one.c").write_text('#include "value.h"\nint one(void) { return VALUE; }\n')

    def hits(value, *options):
        (runner.directory / "value.h").write_text(f"#define VALUE {value}\n")
        gateway.requests.clear()
        sloppy = {"CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime"}
        return runner.build(["one.c"], "--prefetch-size", "0", *options, script=WITH_DEPENDENCIES, **sloppy)[
            "hits"
        ]

    pull = ("--branch", "refs/pull/7", "--base", "dev")
    assert [hits(1, *pull), hits(2), hits(3, "--branch", "dev")] == [0, 0, 0]
    assert len(gateway.lookups()) == 1  # The miss asked once, for every scope's manifest.
    for value in (1, 2, 3):
        assert hits(value, *pull) == 1
        assert len(gateway.lookups()) == 2
    assert hits(1) == 0


def test_a_master_project_hits_and_is_told_about_the_setting(runner):
    del runner.environment["CACHECLIENT_BRANCH"]
    runner.environment |= {"GITLAB_CI": "true", "CI_DEFAULT_BRANCH": "master"}
    sources = runner.sources("one")
    runner.build(sources, CI_COMMIT_BRANCH="master")
    report = runner.build(sources, CI_COMMIT_BRANCH="feature")
    assert report["hits"] == 1
    assert 'default_branch = "master"' in report["notes"][0]


def test_share_host_compiles_host_objects_once_for_a_matrix(runner, each_tool, gateway, project):
    (runner.directory / "kernel.cu").write_text("__global__ void kernel() {}\n")
    host = '"$CMAKE_C_COMPILER_LAUNCHER" gcc -c "$1"'
    sources = runner.sources("one")
    assert runner.build(sources, "--share-host", "--cuda", "12.4", script=host)["misses"] == 1
    assert runner.build(sources, "--cuda", "12.6", script=host)["hits"] == 0

    gateway.requests.clear()
    both = f'{host} && "$CMAKE_CUDA_COMPILER_LAUNCHER" {tool("nvcc", "12.6")} -c kernel.cu'
    report = runner.build(sources, "--share-host", "--cuda", "12.6", script=both)
    assert (report["hits"], report["languages"]["CUDA"]["misses"]) == (1, 1)
    stored = [line for line, _, _ in gateway.seen("PUT ") if "~meta" not in line]
    assert stored
    assert all(line.startswith(f"PUT /cache/{project}/12.6/") for line in stored)


def test_write_only_stores_and_never_reads(runner, each_tool, gateway):
    sources = runner.sources("one")
    for _ in range(2):
        assert runner.build(sources * 2, "--write-only")["hits"] == 0
    assert not gateway.seen("/api/v1/batch/")
    assert {headers["Cacheserver-Unasked"] for _, headers, _ in gateway.seen("PUT ")} == {"1"}
    assert runner.build(sources)["hits"] == 1


def test_read_only_stores_nothing(runner, gateway):
    report = runner.build(runner.sources("one"), "--read-only")
    assert (report["mode"], report["warnings"], gateway.seen("PUT ")) == ("read-only", [], [])

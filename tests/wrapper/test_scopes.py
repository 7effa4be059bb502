"""What a job reads and writes along its chain, with the real tools."""

import json

import pytest

from cacheclient.context.options import Options
from cacheclient.job.scope import find_scopes
from testbed.builds import run
from testbed.processes import wait_for
from testbed.runner import COMPILE
from testbed.tools import tool


@pytest.mark.parametrize("version", [None, "4.7.5", "4.14"])
def test_a_rebased_pull_request_hits_what_main_and_its_base_have_built_since(runner, gateway, version):
    """The pull request's receipts must not hide the others, and nor must a trusted ccache's manifest."""
    script = COMPILE
    if version:
        runner.use("ccache", version)
        script = f'CCACHE_DEPEND=1 {tool("ccache", version)} /usr/bin/gcc -MD -c "$1"'
    (runner.directory / "one.c").write_text('#include "value.h"\nint one(void) { return VALUE; }\n')

    def hits(value, *options):
        (runner.directory / "value.h").write_text(f"#define VALUE {value}\n")
        gateway.requests.clear()
        sloppy = {"CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime"}
        return runner.build(["one.c"], "--prefetch-size", "0", *options, script=script, **sloppy)["hits"]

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


def test_share_host_compiles_host_objects_once_for_a_matrix(runner, gateway, project):
    (runner.directory / "kernel.cu").write_text("__global__ void kernel() {}\n")
    host = '"$CMAKE_C_COMPILER_LAUNCHER" gcc -c "$1"'
    sources = runner.sources("one")
    assert runner.build(sources, "--share-host", "--cuda", "12.4", script=host)["misses"] == 1
    assert runner.build(sources, "--cuda", "12.6", script=host)["hits"] == 0

    gateway.requests.clear()
    both = f'{host} && "$CMAKE_CUDA_COMPILER_LAUNCHER" {tool("nvcc", "12.6")} -c kernel.cu'
    report = runner.build(sources, "--share-host", "--cuda", "12.6", script=both)
    assert (report["hits"], report["languages"]["CUDA"]["misses"]) == (1, 1)
    reported = json.loads(gateway.seen("/api/v1/jobs/")[0][2])
    assert (reported["host_hits"], reported["host_misses"], reported["write_only"]) == (1, 0, False)
    stored = [line for line, _, _ in gateway.seen("PUT ") if "~meta" not in line]
    assert stored
    assert all(line.startswith(f"PUT /cache/{project}/12.6/") for line in stored)


def test_write_only_stores_and_never_reads(runner, gateway):
    sources = runner.sources("one")
    for _ in range(2):
        assert runner.build(sources * 2, "--write-only")["hits"] == 0
    assert all(
        body.startswith(b"~receipts/") for _, _, body in gateway.seen("/api/v1/batch/")
    )  # To add to them.
    assert {headers["Cacheserver-Unasked"] for _, headers, _ in gateway.seen("PUT ")} == {"1"}
    assert runner.build(sources)["hits"] == 1


def test_read_only_stores_nothing(runner, gateway):
    report = runner.build(runner.sources("one"), "--read-only")
    assert (report["mode"], report["warnings"], gateway.seen("PUT ")) == ("read-only", [], [])


@pytest.fixture
def with_nvcc(runner):
    del runner.environment["CACHECLIENT_CUDA"]
    return {"PATH": f"{runner.environment['PATH']}:{tool('nvcc', '12.6').parent}"}


def test_a_project_without_cuda_is_cpu(runner, with_nvcc):
    assert runner.build(runner.sources("one"), **with_nvcc)["cuda"] == "cpu"


def test_the_sources_decide_whether_nvcc_names_the_scope(tmp_path, with_nvcc):
    def scope(*files, command=()):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return find_scopes(Options(), with_nvcc, command, tmp_path).job

    assert scope() == "12.6"
    assert scope("src/a.cpp", "build/CMakeCache.txt", "build/probe.cu", ".venv/a.cuh") == "cpu"
    assert scope(command=["nvcc", "-c", "/elsewhere/a.cu"]) == "12.6"
    assert scope("src/deep/kernel.cu") == "12.6"
    run(["git", "init"], cwd=tmp_path)
    run(["git", "add", "src/a.cpp"], cwd=tmp_path)
    assert scope() == "cpu"
    run(["git", "add", "src"], cwd=tmp_path)
    assert scope() == "12.6"


def test_a_clang_cuda_build_gets_the_version_of_clangs_toolkit(tmp_path):
    toolkit, clang = tool("nvcc", "12.6").parents[1], tool("clang++-19")
    environ = {"PATH": f"{tool('nvcc', '13.0').parent}:/usr/bin:/bin"}
    (tmp_path / "a b").symlink_to(toolkit)
    (tmp_path / "CMakeCache.txt").write_text(
        f"CMAKE_CUDA_COMPILER:FILEPATH={clang}\nCMAKE_CUDA_FLAGS:STRING=-O2 --cuda-path={toolkit}\n"
    )

    def scope(*command, **variables):
        return find_scopes(Options(), environ | variables, command, tmp_path).job

    assert scope("make") == "13.0"
    assert scope(str(clang), "-x", "cuda", f"--cuda-path={tmp_path}/a b", "-c", "a.cu") == "12.6"
    assert scope("sh", "-c", f"cmake -DCMAKE_CUDA_COMPILER={clang} -DCUDAToolkit_ROOT={toolkit} .") == "12.6"
    assert scope("cmake", "--build", str(tmp_path)) == "12.6"
    assert scope(CUDACXX=str(clang), CUDAFLAGS=f"--cuda-path={toolkit}") == "12.6"


def test_run_only_shares_within_a_run_and_with_nothing_else(runner):
    earlier, new = runner.sources("earlier", "new")
    runner.build([earlier], "--local-size", "1M")
    github = {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "7", "CACHECLIENT_LOCAL_SIZE": "1M"}
    first = runner.build([earlier, new], "--run-only", "--strict", **github)
    assert (first["hits"], first["chain"], first["run"]) == (0, ["refs/runs/7/heads/main"], "7")
    assert runner.build([earlier, new], "--run-only", "--run-id", "7")["hits"] == 2
    assert runner.build([new], "--run-only", "--run-id", "7 / $(again)")["hits"] == 0
    assert runner.build([new], "--run-only", "--run-id", "7", "--branch", "refs/pull/1")["hits"] == 0
    assert runner.build([new])["hits"] == 0
    unnamed = runner.client("run", "--run-only", "--", "true")
    assert (unnamed.returncode, "give --run-id" in unnamed.stderr) == (2, True)
    wait_for(runner.is_clean, timeout=10)

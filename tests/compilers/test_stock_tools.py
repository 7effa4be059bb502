"""ccache and sccache in a job: a build's own calls reach the launcher, and `--trust-tool` frees others."""

import os
import shutil

import pytest

from cacheclient import build
from testbed.jobs import ALL_TOOLS, CCACHE, OLD_CCACHE, SCCACHE, run, script, write
from testbed.processes import wait_for
from testbed.tools import tool
from tests.compilers.test_host import kill, processes_of

MACRO = """extern crate proc_macro;
#[proc_macro]
pub fn schema(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
    format!("{:?}", std::fs::read_to_string("schema.sql").unwrap()).parse().unwrap()
}
"""


@pytest.mark.parametrize("which", ALL_TOOLS)
def test_each_real_tool_is_recognised(which):
    (found,), problems = build.find_tools(which[0], {"PATH": str(tool(*which).parent)}, is_trusted=True)
    assert str(found).startswith(" ".join(which)) and not problems
    assert found.storage_helper == (which == CCACHE)


def test_a_tool_that_cannot_reach_the_agent_is_not_trusted(tmp_path):
    script(tmp_path / "ccache", "echo ccache version 4.2")
    script(tmp_path / "sccache", "echo sccache 0.4.0")
    found, problems = build.find_tools(None, {"PATH": str(tmp_path)}, is_trusted=True)
    assert not found and "install ccache 4.7" in problems[0] and "without WebDAV" in problems[1]


@pytest.mark.parametrize("which", [CCACHE, SCCACHE])
@pytest.mark.parametrize("options", [(), ("--trust-tool",)])
def test_a_builds_own_call_reaches_the_launcher_and_no_local_cache(
    start_job, checkout, tmp_path, which, options
):
    local = {"CCACHE_DIR": str(tmp_path / "local"), "SCCACHE_DIR": str(tmp_path / "local")}
    write(checkout, {"a.c": "int a;\n"})
    for branch, kind in (("refs/pull/1", "misses"), ("main", "misses"), ("refs/pull/2", "hits")):
        job = start_job(*options, branch=branch, environment=local, tools=[which])
        assert getattr(job.run(which[0], "gcc", "-c", "a.c"), kind) == {"C": 1}
        job.stop()


def test_a_tool_that_is_called_by_its_path_gives_no_hit_of_its_own(start_job, checkout):
    job = start_job(tools=[CCACHE, SCCACHE])
    write(checkout, {"a.c": "int a;\n"})
    for kind in ("misses", "hits"):
        assert getattr(job.run(tool(*CCACHE), "/usr/bin/gcc", "-c", "a.c"), kind) == {"C": 1}
        outcome = job.run(tool(*SCCACHE), "/usr/bin/gcc", "-c", "a.c")
        assert not outcome.hits and ["by its path" in reason for reason in outcome.uncacheable] == [True]
    job.stop()
    wait_for(lambda: not processes_of(job, "sccache"), "the daemon to end", timeout=10)


def test_a_wrapper_script_that_calls_sccache_is_cached_once(start_job, checkout):
    job = start_job(tools=[SCCACHE])
    gcc = script(write(checkout, {"a.c": "int a;\n"}) / "gcc", 'exec sccache /usr/bin/gcc "$@"')
    outcomes = [job.compile(gcc, "-c", "a.c") for _ in range(2)]
    assert [(each.kind, (each.hits + each.misses).total()) for each in outcomes] == [("miss", 1), ("hit", 1)]


@pytest.mark.parametrize("which", [CCACHE, OLD_CCACHE, SCCACHE])
def test_a_trusted_tool_caches_what_the_launcher_refuses(start_job, checkout, which):
    write(checkout, {"a.c": "int a;\n"})
    command = [which[0], "gcc", "-fsched-verbose=0", "-c", "a.c"]
    assert start_job(tools=[which]).run(*command).kind == "uncacheable"
    for kind in ("misses", "hits"):
        job = start_job("--trust-tool", tools=[which])
        assert getattr(job.run(*command), kind) == {which[0]: 1}
        assert job.stop()["fault"] is None


@pytest.mark.parametrize("which", [CCACHE, SCCACHE])
def test_pytorchs_way_with_cl_and_a_copy_of_the_tool_named_nvcc(start_job, checkout, tmp_path, which):
    name, toolkit = which[0], tool("nvcc", "12.6").parent
    script(tmp_path / "msvc/cl", f'exec {tool("clang-cl-19")} "$@"')
    (tmp_path / "copy").mkdir()
    copy = tmp_path / "copy/nvcc"
    copy.symlink_to(tool(*which)) if name == "ccache" else shutil.copy(tool(*which), copy)
    write(checkout, {"a.c": "int a;\n", "k.cu": "__global__ void k() {}\n"})
    variables = {"PATH": f"{tmp_path}/msvc:{toolkit}:{os.environ['PATH']}", "CC": f"{name} cl"}
    variables |= {"CUDA_NVCC_EXECUTABLE": str(copy), "SCCACHE_IDLE_TIMEOUT": "0"}
    for kind in ("misses", "hits"):
        job = start_job("--trust-tool", environment=variables, tools=[which])
        assert getattr(job.run("sh", "-c", "$CC /nologo /Z7 /c a.c /Foa.obj"), kind) == {"C": 1}
        by_itself = job.run("sh", "-c", "$CUDA_NVCC_EXECUTABLE -ccbin /usr/bin/g++ -c k.cu -o k.o")
        assert getattr(by_itself, kind)[name] and by_itself.kind == kind[:-1].rstrip("e"), by_itself
        (checkout / "k.o").unlink()
        assert job.stop()["fault"] is None


@pytest.fixture
def cargo(start_job):
    path = os.pathsep.join([str(tool("cargo").parent), os.environ["PATH"]])
    homes = {name: os.environ[name] for name in ("RUSTUP_HOME", "CARGO_HOME") if name in os.environ}
    return lambda *options, **variables: start_job(
        *options, environment={"PATH": path} | homes | variables, tools=[SCCACHE]
    )


def crate(name, *dependencies, more=""):
    lines = "".join(f'{each} = {{ path = "{"../" * (name != "p")}{each}" }}\n' for each in dependencies)
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{more}\n[dependencies]\n{lines}'


def test_rust_is_cached_through_a_daemon_that_starts_again_and_ends_with_the_job(cargo, checkout, tmp_path):
    write(checkout, {"Cargo.toml": crate("p"), "src/lib.rs": "pub fn f() -> u8 { 1 }\n"})
    for kind in ("misses", "hits"):
        job = cargo(SCCACHE_DIR=str(tmp_path / "local"))
        outcome = job.run("cargo", "build", "--offline", "--release")
        assert getattr(outcome, kind) == {"Rust": 1} and not outcome.errors + outcome.uncacheable
        shutil.rmtree(checkout / "target")
        if kind == "hits":
            kill(job, "sccache")
            job.run("cargo", "build", "--offline", "--release")
        job.stop()
        wait_for(lambda job=job: not processes_of(job, "sccache"), "the daemon to end", timeout=10)
    assert not (tmp_path / "local").exists()
    run(["cargo", "build", "--offline"], checkout, job.environment)


def test_a_crate_that_loads_a_procedural_macro_is_compiled_plainly_even_by_way_of_another(cargo, checkout):
    files = {
        "Cargo.toml": crate("p", "front"),
        "src/lib.rs": "pub const SCHEMA: &str = front::schema!();\n",
        "front/Cargo.toml": crate("front", "macros"),
        "front/src/lib.rs": "pub use macros::schema;\n",
        "macros/Cargo.toml": crate("macros", more="[lib]\nproc-macro = true"),
        "macros/src/lib.rs": MACRO,
    }
    job = cargo()
    for text in ("the old schema", "the new schema"):
        write(checkout, files | {"schema.sql": text})
        outcome = job.run("cargo", "build", "--offline", "--release")
        assert text.encode() in (checkout / "target/release/libp.rlib").read_bytes()
        assert ["procedural macro" in reason for reason in outcome.uncacheable] == [True] and not outcome.hits

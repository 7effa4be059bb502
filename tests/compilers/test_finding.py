"""Finding the tool, the CUDA version and the compilers."""

import pytest

from cacheclient import build
from cacheclient.build import variables
from testbed.jobs import ALL_TOOLS, BOTH_TOOLS, script, write
from testbed.tools import tool


@pytest.mark.parametrize("which", ALL_TOOLS)
def test_each_real_tool_is_recognised(which):
    found = build.find_tool(which[0], {"PATH": str(tool(*which).parent)})
    assert str(found).startswith(" ".join(which))
    assert found.storage_helper == (which == ("ccache", "4.14"))


def test_ccache_comes_first_unless_it_cannot_serve(tmp_path):
    assert build.find_tool(None, {"PATH": str(tmp_path)}) is None
    with pytest.raises(build.ToolError, match="sccache is not on PATH"):
        build.find_tool("sccache", {"PATH": str(tmp_path)})
    sccache, ccache = (tool(*which).parent for which in reversed(BOTH_TOOLS))
    assert build.find_tool(None, {"PATH": f"{sccache}:{ccache}"}).name == "ccache"
    script(tmp_path / "ccache", "echo ccache version 4.2")
    assert build.find_tool(None, {"PATH": f"{tmp_path}:{sccache}"}).name == "sccache"
    with pytest.raises(build.ToolError, match=r"install ccache 4\.7 or later"):
        build.find_tool(None, {"PATH": str(tmp_path)})


def test_an_sccache_without_webdav_is_refused(tmp_path):
    script(tmp_path / "sccache", "echo sccache 0.4.0")
    with pytest.raises(build.ToolError, match="without WebDAV"):
        build.find_tool(None, {"PATH": str(tmp_path)})


@pytest.fixture
def toolkits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for version in ("11.8", "12.4"):
        script(
            tmp_path / f"cuda-{version}/bin/nvcc",
            f"echo Cuda compilation tools, release {version}, V{version}.1",
        )
    return tmp_path / "cuda-11.8", tmp_path / "cuda-12.4"


def test_the_cuda_version_is_that_of_the_nvcc_that_the_build_will_use(toolkits, tmp_path):
    on_path, other = toolkits
    environ, nvcc = {"PATH": f"{on_path}/bin"}, f"{other}/bin/nvcc"
    write(tmp_path, {"out/CMakeCache.txt": f"CMAKE_CUDA_COMPILER:FILEPATH={nvcc}\n"})
    assert build.cuda_version(environ, ["make", "-j2"]) == "11.8"
    assert build.cuda_version(environ | {"CUDACXX": f"ccache {nvcc} -O2"}) == "12.4"
    assert build.cuda_version({"PATH": "", "CUDA_HOME": str(other)}) == "12.4"
    for command in (
        ["cmake", "--build", "out"],
        ["ninja", "-Cout"],
        ["cmake", f"-DCMAKE_CUDA_COMPILER:FILEPATH={nvcc}"],
        ["sh", "-c", f"cmake -B x -DCUDAToolkit_ROOT={other} -G Ninja && ninja"],
        ["make", f"NVCC={nvcc}"],
        [nvcc, "-c", "a.cu"],
    ):
        assert build.cuda_version(environ, command) == "12.4", command


def test_each_variable_keeps_the_nvcc_that_its_reader_would_choose(toolkits, tmp_path):
    on_path, home = toolkits
    environ = {"PATH": f"{on_path}/bin", "CUDA_HOME": str(home)}
    shims = variables.for_compilers(tmp_path, environ, ())
    chosen = {name: variables.split_command(shim, environ)[0] for name, shim in shims.items()}
    assert chosen["CUDACXX"] == chosen["CUDA_NVCC_EXECUTABLE"] == f"{on_path}/bin/nvcc"
    assert chosen["PYTORCH_NVCC"] == f"{home}/bin/nvcc"
    assert "CC" not in shims


def test_doctors_compiles_need_a_store_to_pass(start_job):
    quick = {"CUDACXX": str(tool("nvcc")), "NVCC_APPEND_FLAGS": "-std=c++11"}
    for options, passes in (((), True), (("--read-only",), False)):
        job = start_job(BOTH_TOOLS[0], *options, environment=quick)
        probes = build.probe(job.folder, job.environment)
        assert [(probe.language, not probe.problem) for probe in probes] == [
            (name, passes) for name in ("C", "C++", "CUDA")
        ]

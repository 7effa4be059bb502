"""Finding the CUDA version and the compilers."""

import pytest

from cacheclient import build
from cacheclient.build.probes import probe
from testbed.jobs import (
    script,
    write,
)
from testbed.tools import tool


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


def test_doctors_compiles_need_a_store_to_pass(start_job):
    quick = {"CUDACXX": str(tool("nvcc")), "NVCC_APPEND_FLAGS": "-std=c++11"}
    for options, passes in (((), True), (("--read-only",), False)):
        job = start_job(*options, environment=quick)
        probes = probe(job.folder, job.environment)
        assert [(each.language, not each.problem) for each in probes] == [
            (name, passes) for name in ("C", "C++", "CUDA")
        ]

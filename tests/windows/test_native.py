"""Runs the tests that are written for Windows itself, in Windows Python under Wine."""

import pytest

from testbed.jobs import write
from testbed.tools import ROOT
from testbed.wine import CUDA_STUBS, NVCC, PACKAGES, windows_path

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
NATIVE = ROOT / "tests/windows/native"


@pytest.fixture
def microsofts_cl(wine):
    """The stand-in that prints as the real one does."""
    before = (wine.bin / "cl.exe").read_bytes()
    clang = [windows_path(PACKAGES / "ziglang/zig.exe"), "clang", "--driver-mode=cl"]
    source = f"import sys\nsys.path.append({windows_path(ROOT / 'testbed')!r})\nimport microsoft_cl\n"
    wine.program("cl.exe", source + f"sys.exit(microsoft_cl.main({clang!r}))\n")
    yield
    (wine.bin / "cl.exe").write_bytes(before)


@pytest.mark.parametrize("name", sorted(path.name for path in NATIVE.glob("test_*.py")))
def test_under_wine(wine, microsofts_cl, server, tmp_path, name):
    variables = {
        "CACHECLIENT_SERVER": server.url,
        "NVCC_PREPEND_FLAGS": "-I" + f"Z:{write(tmp_path / 'stubs', CUDA_STUBS)}",
        "WINEPATH": f"{wine.environment['WINEPATH']};{windows_path(NVCC.parent)}",
    }
    command = ["python", "-m", "pytest", name, "-k", "not msbuild and not nmake"]  # Those are Microsoft's.
    wine.run(*command, "--basetemp", windows_path(tmp_path / "tests"), cwd=NATIVE, variables=variables)

"""NVIDIA's own nvcc.exe, with clang standing in for cl. Stubs replace the headers that need Microsoft's."""

import json
import re

import pytest

from testbed import kernels
from testbed.jobs import write
from testbed.wine import NVCC, windows_path
from tests.windows.test_wine import OPTIONS, counts

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
SOURCES = {
    ".git/unused": "",
    "stub/cuda_runtime.h": "#define __device__ __declspec(__device__)\n",
    "stub/crt/host_runtime.h": "#define __nv_dummy_param_ref(x)\n#define __cudaRegisterBinary(x)\n",
    "src/a.cu": """#ifndef __CUDA_ARCH__
#include "host.h"
#endif
#ifdef USE_X
extern "C" const char text[] = "uses " FILE " " VER;
#endif
""",
    "src/host.h": "int host_one;\n",
    "out/unused": "",
}
NAMES_THE_SHIM = """import os, xml.etree.ElementTree as tree
(path,) = tree.parse(os.environ["ForceImportBeforeCppTargets"]).findall(".//{*}CudaToolkitNvccPath")
print("@set NVCC=" + path.text)
"""
MACROS = r"-DFILE=\"x.dll\" -DUSE_X=1 -DVER=\"1.2\" -Xcompiler -w"


def build(wine, server, checkout, line):
    """Runs a line of a batch file in a job. Gives the hits and misses, and the object."""
    write(checkout, {"build.cmd": f"@{line}\r\n"})
    (checkout / "out/a.obj").unlink(missing_ok=True)
    command = [
        "cacheclient",
        "run",
        "--server",
        server.url,
        *OPTIONS,
        "--portable-paths",
        "--report",
        "report.json",
    ]
    wine.run(
        *command,
        "--",
        "cmd",
        "/c",
        "build.cmd",
        cwd=checkout,
        variables={"CUDA_PATH": windows_path(NVCC.parents[1])},
    )
    return counts(checkout), (checkout / "out/a.obj").read_bytes()


def test_ninjas_line_keeps_its_quoted_macros_and_hits_in_another_checkout(wine, server, tmp_path):
    steps = [("one", "one", (0, 1)), ("other one", "one", (1, 0)), ("other one", "two", (0, 1))]
    for name, symbol, expected in steps:
        checkout = write(tmp_path / name, SOURCES | {"src/host.h": f"int host_{symbol};\n"})
        top = windows_path(checkout)
        line = f'cacheclient-launch {windows_path(NVCC)} --use-local-env {MACROS} "-I{top}\\stub"'
        line += ' -Xcompiler="-MD -Zi"'
        line += f' -MD -MT out\\a.obj -MF out\\a.d -x cu -c "{top}\\src\\a.cu" -o out\\a.obj'
        found, output = build(wine, server, checkout, line)
        assert found == expected
        assert b"uses x.dll 1.2\0" in output and f"host_{symbol}".encode() in output
        listed = (checkout / "out/a.d").read_text()
        assert listed.startswith("out\\a.obj : ") and re.search(
            r"/{}/src/host\.h$".format(name.replace(" ", r"\\ ")), listed
        )


@pytest.mark.parametrize(
    "debug",
    [
        r'-Xcompiler "/EHsc /W0 /FS /Zi /MDd /FC" -Xcompiler "/Fdout\vc143.pdb"',
        r'-Xcompiler "/EHsc /W0 /Fd\"out\a b.pdb\" /FS /Zi /MDd"',  # up to CUDA 12.0
    ],
)
def test_msbuilds_line_hits_through_the_shim_that_its_import_names(wine, server, tmp_path, debug):
    for name, expected in (("one", (0, 1)), ("other one", (1, 0))):
        checkout = write(tmp_path / name, SOURCES | {"shim.py": NAMES_THE_SHIM})
        top = windows_path(checkout)
        line = 'python shim.py >set.cmd\r\n@call set.cmd\r\n@"%NVCC%" '
        line += r"-gencode=arch=compute_80,code=\"sm_80,compute_80\" --use-local-env "
        line += f'-ccbin "{windows_path(wine.bin)}" -x cu "-I{top}\\stub" --keep-dir out -maxrregcount=0 '
        line += f'--machine 64 --compile -cudart static {MACROS} -D"CMAKE_INTDIR=\\"Release\\"" {debug} '
        line += f'-o out\\a.obj "{top}\\src\\a.cu"'
        found, output = build(wine, server, checkout, line)
        assert found == expected and b"uses x.dll 1.2\0" in output and b".debug$T" in output


def test_a_miss_reuses_device_code(wine, server, tmp_path):
    """The kernel calls libdevice by its own names, since the stubs declare nothing."""
    declared = 'extern "C" __device__ float __nv_powf(float, float), __nv_tanf(float);\n'
    kernel = re.sub("(powf|tanf)", r"__nv_\1", kernels.HEAVY).replace("threadIdx.x", "0")
    source = "#define __global__ __declspec(__global__)\n" + declared + kernel
    line = f"cacheclient-launch {windows_path(NVCC)} -Istub -Xcompiler -w -cubin src\\a.cu -o out\\a.obj"
    outputs = []
    for number in range(2):
        checkout = write(tmp_path, SOURCES | {"src/a.cu": f"{source}struct Unused{number};\n"})
        found, output = build(wine, server, checkout, line)
        reused = json.loads((checkout / "report.json").read_text())["device_code"]
        assert (found, reused["ptx"], reused["cubins"]) == ((0, 1), number, number), reused
        outputs.append(output)
    assert outputs[0] == outputs[1] and b"heavy" in output


def test_an_nvcc_that_goes_round_the_launcher_finds_the_cl_that_it_names(wine, server, tmp_path):
    """It fails when the first cl on PATH is another than that of -ccbin, as a shim would be."""
    line = f'{windows_path(NVCC)} --use-local-env -ccbin "{windows_path(wine.bin)}" -Istub {MACROS}'
    line += " -c src\\a.cu -o out\\a.obj && cacheclient-launch cl /nologo /c /Tcsrc\\host.h"
    found, output = build(wine, server, write(tmp_path, SOURCES), line)
    assert found == (0, 1) and b"uses x.dll 1.2\0" in output

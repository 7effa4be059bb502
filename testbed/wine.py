"""The wrapper as a Windows program: installed from a wheel into Windows Python, under Wine."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

from testbed.jobs import clean_environment, write
from testbed.tools import ROOT, TOOLS, missing

WINDOWS = TOOLS / "windows"
PYTHON = WINDOWS / "python"
PACKAGES = PYTHON / "Lib/site-packages"
NVCC = WINDOWS / "cuda/nvidia/cu13/bin/nvcc.exe"
CUDA_STUBS = {  # For the toolkit's headers that need Microsoft's.
    "cuda_runtime.h": "#define __device__ __declspec(__device__)\n",
    "crt/host_runtime.h": "#define __nv_dummy_param_ref(x)\n#define __cudaRegisterBinary(x)\n",
}
_BUILD_TOOLS = [WINDOWS / "build/cmake/data/bin", WINDOWS / "build/bin"]
_PREFIX = Path(sys.prefix, "wine")  # Each checkout has its own, with its own wheel in it.


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    def __init__(self, folder):
        # nvcc wants cl where Visual Studio has it.
        self.bin = folder / "VC/Tools/MSVC/14.38.33130/bin/Hostx64/x64"
        self.user = folder / "user"
        folders = [self.bin, PYTHON, self.user / "Python311/Scripts", PYTHON / "Library/bin", *_BUILD_TOOLS]
        self.environment = clean_environment() | {
            "WINEPREFIX": str(_PREFIX),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree=;mshtml=",
            "WINEPATH": ";".join(map(windows_path, folders)),
            "PYTHONUSERBASE": windows_path(self.user),
        }

    def run(self, *command, cwd=ROOT, variables=None, check=True):
        """Wine needs pipes for its output, and a detached process keeps the one for standard error open."""
        with subprocess.Popen(
            ["wine", *map(str, command)],
            cwd=cwd,
            env=self.environment | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:
            try:
                stdout, status = process.stdout.read(), process.wait()
            finally:
                process.kill()
            os.set_blocking(process.stderr.fileno(), False)
            stderr = process.stderr.read() or b""
        result = subprocess.CompletedProcess(
            command, status, stdout.decode(errors="replace"), stderr.decode(errors="replace")
        )
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def server(self, *arguments):
        subprocess.run(arguments, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def program(self, name, source):
        """An .exe that runs Python source, made as pip makes one."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as files:
            files.writestr("__main__.py", source)
        stub = (PACKAGES / "pip/_vendor/distlib/t64.exe").read_bytes()
        shebang = f"#!{windows_path(PYTHON / 'python.exe')} -IS\n".encode()
        (self.bin / name).write_bytes(stub + shebang + archive.getvalue())


@contextmanager
def started(folder):
    """Wine, with this checkout's wheel, the stock tools and a stand-in for cl on PATH."""
    if not (WINDOWS / ".installed").exists() or not NVCC.exists() or not shutil.which("wine"):
        missing("Windows Python or Wine", "run `make test-windows`")
    wine = Wine(folder)
    wine.bin.mkdir(parents=True)
    write(folder / "VC/Auxiliary/Build", dict.fromkeys(["vcvarsall.bat", "vcvars64.bat"], "@exit /b 0\r\n"))
    _PREFIX.mkdir(exist_ok=True)
    wine.server("wineserver", "--persistent")
    try:
        wine.server("wine", "winecfg", "-v", "win10")
        build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
        subprocess.run(build, check=True, capture_output=True)
        wheel = windows_path(next(folder.glob("*.whl")))
        wine.run("python", "-m", "pip", "install", "--user", "--no-index", "--no-deps", "--no-compile", wheel)
        for path in (
            PACKAGES / "bin/ccache.exe",
            PACKAGES / "bin/sccache.exe",
            WINDOWS / "bcryptprimitives.dll",
        ):
            shutil.copy(path, wine.bin)
        driver = [windows_path(PACKAGES / "ziglang/zig.exe"), "clang", "--driver-mode=cl"]
        driver += ["-Xclang", "-fuse-line-directives"]  # as cl writes them, and nvcc reads them
        wine.program(
            "cl.exe", f"import subprocess, sys\nsys.exit(subprocess.call({driver!r} + sys.argv[1:]))\n"
        )
        yield wine
    finally:
        wine.server("wineserver", "--kill")  # Only this prefix's, which was started above.

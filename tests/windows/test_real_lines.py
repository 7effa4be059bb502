"""nvcc.exe with the lines of real builds, and cl with a console whose code page is not UTF-8."""

import json
from pathlib import Path

import pytest

from cacheclient.compile.options import quoting
from testbed import microsoft_cl
from testbed.jobs import write
from testbed.wine import NVCC, PACKAGES, windows_path
from tests.compilers.real_lines import LINES
from tests.windows.test_nvcc import SOURCES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
STUBS = {name: text for name, text in SOURCES.items() if name.startswith((".git/", "stub/"))}
WITH_STUBS = "set NVCC_PREPEND_FLAGS=-I%CD:\\=/%/stub"

IN_A_CONSOLE = """import ctypes, subprocess, sys
kernel = ctypes.windll.kernel32
if not kernel.SetConsoleOutputCP(int(sys.argv[1])):
    sys.exit(subprocess.call([sys.executable, *sys.argv], creationflags=subprocess.CREATE_NO_WINDOW))
with open("printed", "wb") as printed:
    sys.exit(subprocess.call(" ".join(sys.argv[2:]), shell=True, stdout=printed))
"""

# A part of what the real one sets. That takes the newest Windows SDK there is, and this one asks sdk.bat.
VCVARS = r"""@echo **********************************************************************
@echo ** Visual Studio 2022 Developer Command Prompt v17.8.3
@echo **********************************************************************
@call "{studio}\sdk.bat"
@set "CommandPromptType=Native"
@set "VSCMD_VER=17.8.3"
@set "VSCMD_ARG_TGT_ARCH=x64"
@set "VSINSTALLDIR={studio}\"
@set "VCToolsVersion=14.38.33130"
@set "WindowsSdkDir={studio}\Windows Kits\10\"
@set "EXTERNAL_INCLUDE={studio}\VC\Tools\MSVC\14.38.33130\include;%WindowsSdkDir%include\%UCRTVersion%\ucrt"
@set "INCLUDE=%EXTERNAL_INCLUDE%;%INCLUDE%"
@set "__VSCMD_PREINIT_PATH=%PATH%"
@set "PATH={bin};%PATH%"
@echo [vcvarsall.bat] Environment initialized for: 'x64'
"""


@pytest.fixture(scope="module", autouse=True)
def studio(wine):
    """Visual Studio's folder, with a cl and a vcvars64.bat that behave as Microsoft's do."""
    folder = wine.bin.parents[6]
    replaced = {
        path: path.read_bytes() for path in (wine.bin / "cl.exe", *folder.glob("VC/Auxiliary/Build/*"))
    }
    vcvars = VCVARS.replace("\n", "\r\n").format(studio=windows_path(folder), bin=windows_path(wine.bin))
    write(folder, {"VC/Auxiliary/Build/vcvars64.bat": vcvars, "sdk.bat": "@set UCRTVersion=10.0.22621.0\r\n"})
    clang = [windows_path(PACKAGES / "ziglang/zig.exe"), "clang", "--driver-mode=cl"]
    wine.program("cl.exe", f"{Path(microsoft_cl.__file__).read_text()}\nsys.exit(main({clang!r}))\n")
    yield folder
    write(folder, replaced)


def in_a_job(wine, server, checkout, *lines, **variables):
    """Runs the lines of a batch file. Gives hit, miss, or why the compile is not cached."""
    write(checkout, {"build.cmd": "".join(f"@{line}\r\n" for line in lines)})
    command = ["cacheclient", "run", "--server", server.url, "--project", checkout.name, "--branch", "main"]
    wine.run(
        *command, "--report", "report.json", "--", "cmd", "/c", "build.cmd", cwd=checkout, variables=variables
    )
    summary = json.loads((checkout / "report.json").read_text())
    assert summary["errors"] == {}
    return " ".join([*summary["uncacheable"], *["hit"] * summary["hits"], *["miss"] * summary["misses"]])


@pytest.mark.parametrize(
    "line", [line for line in LINES if line.program == "nvcc.exe"], ids=lambda line: line.name
)
def test_a_line_of_nvccs_misses_then_hits_and_sees_an_edit(wine, server, tmp_path, line):
    checkout = write(tmp_path / "checkout", STUBS)
    text = line.text.replace("$TOP", windows_path(checkout)).replace("$CL_FOLDER", windows_path(wine.bin))
    words = [word.replace("\\", "/").removeprefix("Z:") for word in quoting.split_for_cl(text)]
    source = checkout / next(word for word in words if word.endswith(".cu"))
    output = checkout / words[words.index("-o") + 1]
    write(source.parent, {source.name: '#include "own.h"\n'})
    for folder in (output.parent, *(checkout / name for name in ("x64/Debug", "x64/Release", "cub.dir"))):
        folder.mkdir(parents=True, exist_ok=True)
    compile = f"cacheclient-launch {windows_path(NVCC)}{text.removeprefix('nvcc.exe')}"
    for symbol, kind in (("first", "miss"), ("first", "hit"), ("second", "miss")):
        write(source.parent, {"own.h": f"int {symbol}_symbol = 1;\n"})
        assert in_a_job(wine, server, checkout, WITH_STUBS, compile) == kind
        assert f"{symbol}_symbol".encode() in output.read_bytes()
        if "Zi" in text:
            assert b".debug$T" in output.read_bytes()
            assert [path.read_bytes() for path in checkout.rglob("*.pdb")] == [microsoft_cl.PDB]
        output.unlink()


@pytest.mark.parametrize("has_cl_on_path", [True, False])
def test_the_sdk_that_vcvars_chooses_is_in_the_key(wine, studio, server, tmp_path, has_cl_on_path):
    """A new SDK is installed beside the old one, whose headers stay as they were."""
    checkout = write(tmp_path / "checkout", STUBS | {"a.cu": "#include <sdk.h>\n"})
    lines = [
        WITH_STUBS,
        f'cacheclient-launch {windows_path(NVCC)} -ccbin "{windows_path(wine.bin)}" -g -c a.cu',
    ]
    if not has_cl_on_path:
        lines.insert(0, 'set "PATH=%PATH:Hostx64=nowhere%"')
    for build, kind in ((22621, "miss"), (22621, "hit"), (26100, "miss")):
        header = {f"Windows Kits/10/include/10.0.{build}.0/ucrt/sdk.h": f"int sdk_{build} = 1;\n"}
        write(studio, header | {"sdk.bat": f"@set UCRTVersion=10.0.{build}.0\r\n"})
        assert in_a_job(wine, server, checkout, *lines) == kind
        output = (checkout / "a.obj").read_bytes()
        assert f"sdk_{build}".encode() in output and b".debug$T" in output


def test_an_options_file_with_backslashes_in_its_paths(wine, server, tmp_path):
    checkout = write(tmp_path / "checkout", STUBS | {"a.cu": "#include <own.h>\n"})
    write(checkout, {"a.rsp": f'-I"{windows_path(checkout)}\\a b\\include" -DA'})
    compile = f"cacheclient-launch {windows_path(NVCC)} --use-local-env --options-file a.rsp -c a.cu"
    for symbol, kind in (("first", "miss"), ("first", "hit"), ("second", "miss")):
        write(checkout, {"a b/include/own.h": f"int {symbol}_symbol = 1;\n"})
        assert in_a_job(wine, server, checkout, WITH_STUBS, compile) == kind
        assert f"{symbol}_symbol".encode() in (checkout / "a.obj").read_bytes()


def test_notes_with_a_path_that_is_not_ascii(wine, server, tmp_path):
    files = {".git/unused": "", "a.c": '#include "größe/a.h"\n', "console.py": IN_A_CONSOLE}
    checkout = write(tmp_path / "checkout", files)
    compile = "cacheclient-launch cl /nologo /utf-8 /showIncludes /c a.c"

    def build(code_page, symbol):
        write(checkout, {"größe/a.h": f"int {symbol};\n"})
        line = f"python console.py {code_page} {compile}"
        kind = in_a_job(wine, server, checkout, line, VSLANG="1040", LANG="C.UTF-8")
        note = f"a.c\r\nNota: file incluso  {windows_path(checkout)}\\größe\\a.h\r\n"
        assert (checkout / "printed").read_bytes() == note.encode(f"cp{code_page}", "replace")
        assert symbol.encode() in (checkout / "a.obj").read_bytes()
        return kind

    assert [build(437, name) for name in ("first", "first", "second")] == ["miss", "hit", "miss"]
    assert build(65001, "second") == "miss"
    assert "chcp 65001" in build(866, "second")

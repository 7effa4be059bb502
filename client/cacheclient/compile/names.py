"""Tells compilers apart by name, and finds the real one behind a name or a shim."""

from __future__ import annotations

import os
import re
import sys

WINDOWS = sys.platform == "win32"
LAUNCHER = "cacheclient-launch"
PYTORCH_SHIM = "cacheclient-pytorch-nvcc"
"""It stands for the nvcc of the toolkit that PyTorch has chosen."""
TOOLS = ("ccache", "sccache")
DEVICE_STEPS = ("cudafe++", "cicc", "ptxas")
FINDERS = ("cmake", "ctest", "cpack") if WINDOWS else ("cmake", "which")
"""What these find, they write down or print. So their shims take all shims out of PATH."""
SHIM_MARK = ".cacheclient"
"""Marks a folder of shims. It holds the real compilers' folder, or nothing when they are found on PATH."""
_COMPILER = re.compile(
    r"cl|(?:.+-)?(?:g?cc|[gc]\+\+|clang|clang\+\+|clang-cl|nvcc)(?:-?[\d.]+)?(?:-posix|-win32)?"
)


def name_of(path: str) -> str:
    name = os.path.basename(path)
    name = name.lower() if WINDOWS else name
    return name[: -len(".exe")] if name.endswith(".exe") else name


def is_nvcc(path: str) -> bool:
    return "nvcc" in name_of(path)


def is_cl(path: str) -> bool:
    return name_of(path) == "cl" or "clang-cl" in name_of(path)


def is_compiler(name: str) -> bool:
    """Whether a program on PATH gets a shim: gcc-12 and aarch64-linux-gnu-g++ too."""
    return bool(_COMPILER.fullmatch(name))


def is_rustc(path: str) -> bool:
    return "rustc" in name_of(path) or name_of(path) == "clippy-driver"


def holds_shims(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, SHIM_MARK))


def candidates(name: str, search_path: str) -> list[str]:
    """Every place where PATH could have the program, in order."""
    return [os.path.join(folder or ".", _with_suffix(name)) for folder in search_path.split(os.pathsep)]


def resolve(program: str, search_path: str) -> str | None:
    """The path of the real program, never a shim's. Symbolic links stay: a compiler acts on its name.

    `cacheclient-launch` applies the same rules.
    """
    folder, name = os.path.split(program)
    if folder and holds_shims(folder):
        with open(os.path.join(folder, SHIM_MARK), "rb") as mark:
            folder = os.fsdecode(mark.read()).rstrip("\r\n")
        program = os.path.join(folder, name)
        folder = folder if os.path.exists(_with_suffix(program)) else ""
    if folder:
        return _with_suffix(program)
    for path in candidates(name, search_path):
        if os.access(path, os.X_OK) and os.path.isfile(path) and not holds_shims(os.path.dirname(path)):
            return path
    return None


def without_shims(search_path: str) -> str:
    return os.pathsep.join(folder for folder in search_path.split(os.pathsep) if not holds_shims(folder))


def without_compiler_shims(search_path: str) -> str:
    """The shim named sccache stays, so that a wrapper script that calls sccache gets the plain compiler."""
    return os.pathsep.join(
        folder
        for folder in search_path.split(os.pathsep)
        if not holds_shims(folder) or os.path.isfile(os.path.join(folder, _with_suffix("sccache")))
    )


def _with_suffix(program: str) -> str:
    return program + ".exe" if WINDOWS and not program.lower().endswith((".exe", ".bat", ".cmd")) else program

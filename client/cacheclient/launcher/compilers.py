"""Tells compilers apart by name, and finds the real one behind a name or a shim.

`cacheclient-launch` applies the same rules in shell.
"""

import os

from cacheclient.launcher.processes import WINDOWS, read

LAUNCHER = "cacheclient-launch"
TOOLS = ("ccache", "sccache")
SHIM_MARK = ".cacheclient"
"""Marks a folder of shims. It holds the real compilers' folder, or nothing when they are found on PATH."""


def name_of(path: str) -> str:
    name = os.path.basename(path)
    return (name.lower() if WINDOWS else name).removesuffix(".exe")


def is_nvcc(path: str) -> bool:
    return "nvcc" in name_of(path)


def is_cl(path: str) -> bool:
    return name_of(path) == "cl" or "clang-cl" in name_of(path)


def holds_shims(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, SHIM_MARK))


def candidates(name: str, search_path: str) -> list[str]:
    """Every place where PATH could have the program, in order."""
    return [os.path.join(folder or ".", _with_suffix(name)) for folder in search_path.split(os.pathsep)]


def resolve(program: str, search_path: str) -> str | None:
    """The path of the real program, never a shim's. Symbolic links stay: a compiler acts on its name."""
    folder, name = os.path.split(program)
    if folder and holds_shims(folder):
        folder = os.fsdecode(read(os.path.join(folder, SHIM_MARK))).rstrip("\r\n")
        program = os.path.join(folder, name)
    if folder:
        return _with_suffix(program)
    for path in candidates(name, search_path):
        if os.access(path, os.X_OK) and os.path.isfile(path) and not holds_shims(os.path.dirname(path)):
            return path
    return None


def without_shims(search_path: str) -> str:
    return os.pathsep.join(folder for folder in search_path.split(os.pathsep) if not holds_shims(folder))


def _with_suffix(program: str) -> str:
    return program + ".exe" if WINDOWS and not program.lower().endswith((".exe", ".bat", ".cmd")) else program

"""The variables through which build systems come to call the launcher."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from cacheclient.build import cuda, msbuild, shims
from cacheclient.launcher.names import LAUNCHER, TOOLS, WINDOWS, holds_shims, name_of, resolve

SHIMS_VARIABLE = "CACHECLIENT_SHIMS"
_NAMES = ("nvcc", "cl", "clang-cl", "cc", "c++", "gcc", "g++", "clang", "clang++")
_SCCACHE_FOLDER = "-sccache"
_OTHER_WRAPPERS = ("distcc", "icecc", "buildcache", "env", "xcrun")


def for_cmake(launcher: Path) -> dict[str, str]:
    return {f"CMAKE_{language}_COMPILER_LAUNCHER": launcher.as_posix() for language in ("C", "CXX", "CUDA")}


def for_named_compilers(home: Path, environ: Mapping[str, str], *, wrap: bool) -> dict[str, str]:
    """A folder of shims that look on PATH, and the properties that make MSBuild call the one named cl."""
    search_path = environ.get("PATH", os.defpath)
    if WINDOWS:  # MSBuild puts cl on PATH by itself.
        names = [name + ".exe" for name in _NAMES[:3]]
    else:  # A shim for a compiler that is absent would mislead a configure script.
        names = [name for name in _NAMES if name in ("nvcc", "cl") or resolve(name, search_path)]
    folder = shims.shim_folder(home, names)
    properties = msbuild.for_cl(folder, environ) if WINDOWS and wrap else {}
    return {SHIMS_VARIABLE: str(folder), **properties}


def for_cargo(launcher: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Another wrapper than sccache stays."""
    is_free = name_of(environ.get("RUSTC_WRAPPER") or "sccache") in ("sccache", LAUNCHER)
    return {"RUSTC_WRAPPER": str(launcher)} if is_free else {}


def for_sccache_shim(home: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Leads a build's own `sccache COMPILER` to the launcher, since sccache alone returns stale objects."""
    name = "sccache.exe" if WINDOWS else "sccache"
    folder = shims.shim_folder(home, [name], suffix=_SCCACHE_FOLDER)
    return {"PATH": str(folder) + os.pathsep + without_sccache_shim(environ)["PATH"]}


def without_sccache_shim(environ: Mapping[str, str]) -> dict[str, str]:
    folders = environ.get("PATH", os.defpath).split(os.pathsep)
    kept = [folder for folder in folders if not (folder.endswith(_SCCACHE_FOLDER) and holds_shims(folder))]
    return {"PATH": os.pathsep.join(kept)}


def for_compilers(home: Path, environ: Mapping[str, str], command: Sequence[str]) -> dict[str, str]:
    """Each variable gets a shim for the compiler that its readers would have chosen without it."""

    def nvcc(*places: str) -> str | None:
        return cuda.first_nvcc([*cuda.named_by(command), *places], environ)

    chosen = list(cuda.named_by_variables(environ))
    toolkit_roots = ("CUDA_TOOLKIT_ROOT_DIR", "CUDA_TOOLKIT_ROOT", "CUDA_PATH", "CUDA_BIN_PATH")
    defaults = {
        "CC": None if WINDOWS else "cc",
        "CXX": None if WINDOWS else "c++",
        "CUDACXX": None if WINDOWS else nvcc("nvcc"),
        "NVCC": None if WINDOWS else nvcc(*chosen, *cuda.in_roots(environ, "CUDA_HOME", "CUDA_PATH"), "nvcc"),
        "CUDA_NVCC_EXECUTABLE": nvcc(*cuda.in_roots(environ, *toolkit_roots), *chosen, "nvcc"),
        "PYTORCH_NVCC": nvcc(*cuda.in_roots(environ, "CUDA_HOME", "CUDA_PATH"), "nvcc", cuda.default_nvcc()),
    }
    variables = {}
    for name, default in defaults.items():
        compiler, options = split_command(environ.get(name) or default or "", environ)
        if compiler and name_of(compiler) not in _OTHER_WRAPPERS:
            shim = shims.shim_for(home, compiler).as_posix()
            if " " not in shim or name == "CUDA_NVCC_EXECUTABLE":
                variables[name] = f"{shim} {options}".rstrip()
    return variables


def split_command(value: str, environ: Mapping[str, str]) -> tuple[str | None, str]:
    """The real compiler in a value such as `ccache gcc -m32`, and the options after it."""
    program, options = value.strip(), ""
    if not os.path.isfile(program):
        program, _, options = program.partition(" ")
    if name_of(program) in (LAUNCHER, *TOOLS):
        return split_command(options, environ)
    path = resolve(program, environ.get("PATH", os.defpath)) if program else None
    return (path if path and os.path.isfile(path) else None), options.strip()

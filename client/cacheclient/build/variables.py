"""The variables through which build systems come to call the launcher.

None of them chooses a compiler. CC, CXX and CUDACXX stay as they are, since many builds take "unset" for an
answer, compare the value, or write it into their files.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from cacheclient.build import cuda, msbuild, shims
from cacheclient.build.home import Home
from cacheclient.build.plan import Plan
from cacheclient.compile import names
from cacheclient.compile.names import LAUNCHER, PYTORCH_SHIM, TOOLS, WINDOWS, name_of, resolve

SHIMS_VARIABLE = "CACHECLIENT_SHIMS"
COMPILER_VARIABLES = ("CC", "CXX", "CUDACXX", "NVCC")
_NAMES = ("nvcc", "cl", "clang-cl", "cc", "c++", "gcc", "g++", "clang", "clang++")


def for_cmake(launcher: Path) -> dict[str, str]:
    languages = ("C", "CXX", "CUDA", "HIP", "OBJC", "OBJCXX")
    return {f"CMAKE_{language}_COMPILER_LAUNCHER": launcher.as_posix() for language in languages}


def for_named_compilers(home: Home, environ: Mapping[str, str]) -> dict[str, str]:
    """A folder of shims that look on PATH when they are called."""
    search_path = environ.get("PATH", os.defpath)
    if WINDOWS:  # MSBuild puts cl on PATH by itself.
        programs = [name + ".exe" for name in _NAMES[:3]]
    else:  # A shim for a compiler that is absent would mislead a configure script.
        programs = [name for name in _NAMES if name in ("nvcc", "cl") or resolve(name, search_path)]
    return {SHIMS_VARIABLE: str(shims.shim_folder(home, programs))}


def for_builds(home: Home, plan: Plan, environ: Mapping[str, str]) -> dict[str, str]:
    """What leads all but CMake to the launcher."""
    found = for_named_compilers(home, environ)
    search_path = environ.get("PATH", os.defpath)
    named = [word for name in ("CC", "CXX") for word in environ.get(name, "").split()]
    # nvcc.exe fails when the first cl on PATH is another than that of its -ccbin.
    for_compilers = plan.wrap_compilers and not (WINDOWS and plan.builds_cuda)
    with_shims = shims.search_path_with_shims(home, search_path, for_compilers=for_compilers, named=named)
    found.update({"PATH": with_shims} if with_shims != search_path else {})
    if plan.wrap_compilers:
        found.update(_for_pytorch(home, environ))
        if WINDOWS:
            found.update(msbuild.for_cl(Path(found[SHIMS_VARIABLE]), environ))
            found.update(msbuild.for_nvcc(home, environ, plan.command))
    has_sccache = any(tool.name == "sccache" for tool in plan.tools)
    is_free = name_of(environ.get("RUSTC_WRAPPER") or "sccache") in ("sccache", LAUNCHER)
    if has_sccache and is_free and (plan.wrap_compilers or environ.get("RUSTC_WRAPPER")):
        found["RUSTC_WRAPPER"] = str(home.launcher)
    return found


def after_the_job(environ: Mapping[str, str]) -> dict[str, str]:
    """An end to what `for_builds` has set, where that could change a later build."""
    search_path = environ.get("PATH", "")
    plain_path = names.without_shims(search_path)
    found = {"PATH": plain_path} if plain_path != search_path else {}
    for name, ours in (("RUSTC_WRAPPER", LAUNCHER), ("PYTORCH_NVCC", PYTORCH_SHIM)):
        if name_of(environ.get(name, "")) == ours:
            found[name] = ""
    return found


def named_by_path(environ: Mapping[str, str]) -> list[str]:
    """The variables whose compiler no shim on PATH can stand for."""
    programs = {name: "".join(environ.get(name, "").split()[:1]) for name in COMPILER_VARIABLES}
    return [
        name
        for name, program in programs.items()
        if os.path.dirname(program) and not names.holds_shims(os.path.dirname(program))
        if name_of(program) not in (LAUNCHER, *TOOLS)
    ]


def _for_pytorch(home: Home, environ: Mapping[str, str]) -> dict[str, str]:
    """Its extensions call nvcc by its path. With ROCm the variable would take the place of hipcc."""
    places = [*cuda.in_roots(environ, "CUDA_HOME", "CUDA_PATH"), "nvcc", cuda.default_nvcc()]
    has_rocm = environ.get("ROCM_HOME") or environ.get("ROCM_PATH") or os.path.isdir("/opt/rocm")
    has_hipcc = resolve("hipcc", environ.get("PATH", os.defpath))
    if has_rocm or has_hipcc or environ.get("PYTORCH_NVCC") or not cuda.first_nvcc(places, environ):
        return {}
    name = PYTORCH_SHIM + ".exe" * WINDOWS
    shim = (shims.shim_folder(home, [name]) / name).as_posix()
    return {} if " " in shim else {"PYTORCH_NVCC": shim}

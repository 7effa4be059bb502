"""Finds the nvcc that a build will use, and its CUDA version."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from cacheclient.build.plan import ToolError
from cacheclient.build.tools import output_of
from cacheclient.compile.names import PYTORCH_SHIM, is_nvcc, name_of, resolve

COMPILER_VARIABLES = ("CUDACXX", "CUDA_NVCC_EXECUTABLE", "PYTORCH_NVCC", "NVCC")
_COMPILER_SETTINGS = ("CMAKE_CUDA_COMPILER", *COMPILER_VARIABLES)
_ROOT_SETTINGS = ("CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR", "CUDA_HOME", "CUDA_PATH")
_DEFAULT_ROOT = "/usr/local/cuda"
_SETTING = re.compile(rf"(?:^|\s|-D)({'|'.join(_COMPILER_SETTINGS + _ROOT_SETTINGS)})(?::\w+)?=([^\n;&|]+)")


def cuda_version(environ: Mapping[str, str], command: Sequence[str] = ()) -> str | None:
    """Such as `12.6`. It only names the scope: each key covers the nvcc that really runs."""
    places = [*named_by(command), *_configured(command), *named_by_variables(environ)]
    nvcc = first_nvcc([*places, "nvcc", *in_roots(environ, *_ROOT_SETTINGS), default_nvcc()], environ)
    try:
        match = nvcc and re.search(r"release (\d+\.\d+)", output_of([nvcc, "--version"], environ))
    except ToolError:
        return None
    return match[1] if match else None


def first_nvcc(places: Sequence[str], environ: Mapping[str, str]) -> str | None:
    for place in places:
        path = resolve(place, environ.get("PATH", os.defpath))
        if path and is_nvcc(path) and name_of(path) != PYTORCH_SHIM and os.path.isfile(path):
            return os.path.abspath(path)
    return None


def default_nvcc() -> str:
    return os.path.join(_DEFAULT_ROOT, "bin", "nvcc")


def in_roots(environ: Mapping[str, str], *names: str) -> list[str]:
    return [os.path.join(environ[name], "bin", "nvcc") for name in names if environ.get(name)]


def named_by_variables(environ: Mapping[str, str]) -> Iterator[str]:
    for name in COMPILER_VARIABLES:
        if value := environ.get(name):
            yield from (value, *value.split())


def named_by(command: Sequence[str]) -> Iterator[str]:
    """An nvcc on the command line, or in a setting there such as -DCMAKE_CUDA_COMPILER=..."""
    for word in command:
        if "=" not in word and name_of(word) == "nvcc":
            yield word
        yield from _settings(word)


def _configured(command: Sequence[str]) -> Iterator[str]:
    """What CMake has stored in a build folder that the command names, or in the working folder."""
    if not command:
        return
    for folder in [*(re.sub("^-[BC]", "", word) for word in command[1:]), "."]:
        try:
            with open(os.path.join(folder, "CMakeCache.txt"), errors="replace") as file:
                lines = [line for line in file if line.startswith(_COMPILER_SETTINGS)]
        except (OSError, ValueError):
            continue
        for line in sorted(lines):  # CMAKE_CUDA_COMPILER comes first.
            yield from _settings(line)


def _settings(text: str) -> Iterator[str]:
    for start in re.finditer(r"^|\s", text):  # A shell command may hold several.
        if match := _SETTING.match(text, start.end()):
            for value in (match[2].strip(), *match[2].split()[:1]):
                path = value.strip("'\"")
                yield os.path.join(path, "bin", "nvcc") if match[1] in _ROOT_SETTINGS else path

"""The CUDA part of a job's scope. It only sorts entries: each key covers the compilers that really run."""

from __future__ import annotations

import os
import re
import subprocess
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cacheclient import build
from cacheclient.agent.messages import Scopes
from cacheclient.context.options import Options

_CUDA_SOURCES = (".cu", ".cuh", ".cu.cc", ".cu.in")
_HOST_SOURCES = (".c", ".cc", ".cpp", ".cxx")
_MAX_FILES = 50_000
_TOOLKIT = re.compile(r"(?:--cuda-path|CUDAToolkit_ROOT(?::\w+)?)=(?=([^\n;&|]+))")
_CLANG_FOR_CUDA = re.compile(
    r"(?:CMAKE_CUDA_COMPILER(?::\w+)?|CUDACXX)=[\"']?([^\s;\"']*clang[^\s;/\"']*)(?!\S*/)"
)


def find_scopes(
    options: Options, environ: Mapping[str, str], command: Sequence[str], checkout: Path
) -> Scopes:
    version = options.cuda or _clang_version(environ, command)
    if not version:
        is_named = re.search(r"nvcc|\.cu\b", " ".join(command))
        has_cuda = is_named or not _has_host_sources_only(checkout, environ)
        version = (build.cuda_version(environ, command) if has_cuda else None) or "cpu"
    return Scopes(version, "cpu" if options.share_host else version)


def _clang_version(environ: Mapping[str, str], command: Sequence[str]) -> str | None:
    """That of the toolkit that clang uses, in a build that compiles CUDA with clang."""
    words = list(command)
    words += [f"{name}={environ[name]}" for name in ("CUDACXX", "CUDAFLAGS", "CXXFLAGS") if environ.get(name)]
    settings = "\n".join([*words, *_cmake_settings(command)])
    clang = _CLANG_FOR_CUDA.search(settings)
    if not clang and "--cuda-path=" not in settings:
        return None
    # The rest of a word may be a path with spaces, or a shell command that goes on after the path.
    toolkits = [
        path.strip("'\" ") for rest in _TOOLKIT.findall(settings) for path in (rest, *rest.split()[:1])
    ]
    if clang and not toolkits:
        said = _output([clang[1], "-v"], environ)
        toolkits = re.findall(r"Found CUDA installation: (.*), version", said)
    for toolkit in toolkits:
        if os.path.isdir(toolkit):
            return build.cuda_version(environ, [os.path.join(toolkit, "bin", "nvcc")])
    return None


def _cmake_settings(command: Sequence[str]) -> Iterator[str]:
    """What CMake has stored about CUDA in a build folder that the command names, or in the working folder."""
    for folder in [*(re.sub("^-[BC]", "", word) for word in command[1:]), "."]:
        with suppress(OSError, ValueError), open(
            os.path.join(folder, "CMakeCache.txt"), errors="replace"
        ) as file:
            yield from [line for line in file if line.startswith(("CMAKE_CUDA_", "CUDAToolkit_ROOT"))]


def _has_host_sources_only(checkout: Path, environ: Mapping[str, str]) -> bool:
    """False too when that cannot be told, as in a folder that has no sources yet."""
    names = []
    if (checkout / ".git").exists():  # What git tracks is the same on every runner, whatever was built there.
        patterns = [f"*{suffix}" for suffix in _CUDA_SOURCES + _HOST_SOURCES]
        command = ["git", "-C", str(checkout), "ls-files", "-z", "--recurse-submodules", "--", *patterns]
        names = [name for name in _output(command, environ).split("\0") if name]
    has_host_sources = False
    for count, name in enumerate(names or _file_names(checkout)):
        if name.endswith(_CUDA_SOURCES) or (count == _MAX_FILES and not names):
            return False
        has_host_sources = has_host_sources or name.endswith(_HOST_SOURCES)
    return has_host_sources


def _file_names(top: Path) -> Iterator[str]:
    """The nearest first. Hidden folders, build folders and virtual environments are left out."""
    folders = deque([str(top)])
    while folders:
        folder = folders.popleft()
        with suppress(OSError):
            entries = {entry.name: entry for entry in os.scandir(folder)}
            if folder == str(top) or not entries.keys() & {"CMakeCache.txt", "pyvenv.cfg"}:
                for name, entry in entries.items():
                    if entry.is_dir(follow_symlinks=False) and not name.startswith("."):
                        folders.append(entry.path)
                    yield name


def _output(command: list[str], environ: Mapping[str, str]) -> str:
    """Both of its streams, or nothing if it fails."""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=2)
        if not done.returncode:
            return os.fsdecode(done.stdout + done.stderr)
    return ""

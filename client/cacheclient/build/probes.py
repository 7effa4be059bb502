"""Real compiles for `doctor`: each compiler builds a new source twice, and the second time must be a hit."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cacheclient.build import cuda
from cacheclient.build.tally import tally
from cacheclient.compile.names import LAUNCHER, TOOLS, WINDOWS, is_cl, name_of, resolve

_TIMEOUT = 120


class Probe(NamedTuple):
    language: str
    compiler: str
    problem: str | None
    """What went wrong and what to change. None: it compiled, and the second compile was a hit."""


def probe(job_folder: Path, environ: Mapping[str, str]) -> list[Probe]:
    """One result for each language whose compiler is found."""

    def host(variable: str, default: str) -> str | None:
        value = environ.get(variable) or ("cl" if WINDOWS else default)
        words = [value] if os.path.isfile(value) else value.split()
        program = next(
            (word for word in words if name_of(word) not in (LAUNCHER, *TOOLS) and "=" not in word), ""
        )
        path = resolve(program, environ.get("PATH", os.defpath))
        return path if path and os.path.isfile(path) else None

    nvcc = cuda.first_nvcc([*cuda.named_by_variables(environ), "nvcc"], environ)
    compilers = [("C", "c", host("CC", "cc")), ("C++", "cpp", host("CXX", "c++")), ("CUDA", "cu", nvcc)]
    return [
        Probe(language, compiler, _problem(job_folder, compiler, f"probe.{extension}", environ))
        for language, extension, compiler in compilers
        if compiler
    ]


def _problem(job_folder: Path, compiler: str, source: str, environ: Mapping[str, str]) -> str | None:
    folder = job_folder / "build" / "probe"
    folder.mkdir(exist_ok=True)
    # The name is new each time, so that the hit proves a store.
    kernel = "__global__ " if source.endswith(".cu") else ""
    (folder / source).write_text(f"{kernel}void probe_{os.urandom(8).hex()}(int *p) {{ *p = 1; }}\n")
    os.utime(folder / source, (0, 0))
    arguments = (
        ["/nologo", "/c", source, "/Foprobe.obj"] if is_cl(compiler) else ["-c", source, "-o", "probe.o"]
    )
    for _ in range(2):
        before = tally(job_folder)
        try:
            command = [environ["CMAKE_C_COMPILER_LAUNCHER"], compiler, *arguments]
            result = subprocess.run(command, cwd=folder, env=environ, capture_output=True, timeout=_TIMEOUT)
        except subprocess.TimeoutExpired:
            return f"a one-line compile took over {_TIMEOUT} s"
        if result.returncode != 0:
            said = " ".join((result.stdout + result.stderr).decode(errors="replace").split())[:400]
            return f"it cannot compile a one-line file, with or without the cache: {said}"
    after = tally(job_folder)
    if reasons := (after.errors - before.errors) + (after.uncacheable - before.uncacheable):
        return "it was not cached: " + "; ".join(reasons)
    if after.misses != before.misses or after.hits == before.hits:
        return "the second compile missed: check that the token may write this ref"
    return None

"""Which compiler a launcher's own command line names. `cacheclient-launch` applies the same rules."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from cacheclient.compile import names


class UsageError(Exception):
    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status


class Command(NamedTuple):
    words: list[str]
    """The real program's path, and its arguments."""
    tool: str
    """The stock tool that the build has put before it, if any."""

    @property
    def is_for_the_cache(self) -> bool:
        return names.name_of(self.words[0]) not in (*names.TOOLS, *names.FINDERS)

    @property
    def finds_compilers(self) -> bool:
        only_runs_them = self.words[1:2] in (["--build"], ["--install"], ["-E"])
        return names.name_of(self.words[0]) in names.FINDERS and not only_runs_them


def read(argv: list[str], environ: Mapping[str, str]) -> Command:
    """`argv` begins with the launcher or a shim. Raises UsageError."""
    is_shim = names.name_of(argv[0]) not in (names.LAUNCHER, "__main__.py")
    if is_shim and not names.holds_shims(os.path.dirname(argv[0])):
        raise UsageError(f"cacheclient: copy {names.SHIM_MARK} from the folder of shims beside {argv[0]}")
    words, tool = argv if is_shim else argv[1:], ""
    if words and names.name_of(words[0]) == names.PYTORCH_SHIM:
        words = [_pytorchs_nvcc(words, environ), *words[1:]]
    while words and _only_leads_to_a_compiler(words):
        tool = names.name_of(words[0]) if names.name_of(words[0]) in names.TOOLS else tool
        words = words[1:]
        while tool and words and re.match(r"[a-z_]+=", words[0]):  # One of ccache's settings.
            words = words[1:]
    if not words:
        raise UsageError(f"usage: {names.LAUNCHER} COMPILER ARGUMENT...")
    compiler = names.resolve(words[0], environ.get("PATH", os.defpath))
    if compiler is None or not os.path.isfile(compiler):
        raise UsageError(f"cacheclient: cannot find the compiler {compiler or names.name_of(words[0])}", 127)
    return Command([compiler, *words[1:]], tool)


def _pytorchs_nvcc(words: list[str], environ: Mapping[str, str]) -> str:
    folders = [re.sub("^-I", "", word) for word in words if word.endswith("include")]
    toolkits = [
        *map(os.path.dirname, reversed(folders)),
        environ.get("CUDA_HOME") or environ.get("CUDA_PATH"),
    ]
    places = (names.resolve(os.path.join(toolkit, "bin", "nvcc"), "") for toolkit in toolkits if toolkit)
    return next((place for place in places if place and os.path.isfile(place)), "nvcc")


def _only_leads_to_a_compiler(words: list[str]) -> bool:
    name = names.name_of(words[0])
    if name in names.TOOLS:
        return len(words) > 1 and not words[1].startswith("-")
    return name == names.LAUNCHER

"""Dependency files in make's syntax, laid out as each compiler lays them out. No I/O."""

from __future__ import annotations

import re
from typing import NamedTuple


class Request(NamedTuple):
    """The dependency file that a command line asks for."""

    path: str
    targets: list[str]
    """Spelled as the file has them."""
    has_system_headers: bool
    has_phony_rules: bool


class Rule(NamedTuple):
    targets: list[str]
    prerequisites: list[str]
    phony: list[str]


def parse(text: str) -> Rule | None:
    """None when the text stops in the middle of a rule, or holds more than a rule and its phony rules."""
    text = text.replace("\r\n", "\n")
    if not text.endswith("\n") or text.endswith("\\\n"):
        return None
    first, *others = text.replace("\\\n", " ").split("\n")
    targets, *rest = re.split(":(?: |$)", first, maxsplit=1)
    phony = [line.rstrip() for line in others if line.strip()]
    if not rest or not all(line.endswith(":") for line in phony):
        return None
    return Rule(targets.split(), _paths(rest[0]), _paths(" ".join(line[:-1] for line in phony)))


def render(family: str, request: Request, prerequisites: list[str]) -> str:
    paths = escape("\0".join(prerequisites)).split("\0") if prerequisites else []
    headers = paths[1:] if request.has_phony_rules else []
    if family == "nvcc":
        rule = " ".join(request.targets) + " : " + " \\\n    ".join(paths) + "\n"
        return rule + "".join(f"\n{path}:\n" for path in headers)
    lay_out = _as_clang if family == "clang" else _as_gcc
    return lay_out(request.targets, paths) + "".join(f"{path}:\n" for path in headers)


def escape(path: str) -> str:
    return path.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ")


def _paths(text: str) -> list[str]:
    words = text.replace("\\#", "#").replace("$$", "$").replace("\\ ", "\0").split(" ")
    return [word.replace("\0", " ") for word in words if word]


def _as_gcc(targets: list[str], paths: list[str]) -> str:
    words, column = [*targets, *paths], -1
    for number, length in enumerate(map(len, words)):
        if column + length > 72 and number:
            words[number], column = "\\\n " + words[number], 0
        column += length + 1 + (number == len(targets) - 1)
    words[len(targets) - 1] += ":"
    return " ".join(words) + "\n"


def _as_clang(targets: list[str], paths: list[str]) -> str:
    pieces, column = [targets[0]], len(targets[0])
    for target in targets[1:]:
        fits = column + len(target) + 2 <= 75
        pieces.append(f" {target}" if fits else f" \\\n  {target}")
        column = column + len(target) + 1 if fits else len(target) + 2
    pieces.append(":")
    column += 1
    for path in paths:
        if column + len(path) + 3 > 75:
            pieces.append(" \\\n ")
            column = 2
        pieces.append(f" {path}")
        column += len(path) + 1
    return "".join(pieces) + "\n"

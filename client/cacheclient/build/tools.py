"""Finds the ccache and the sccache that a job leads to its agent."""

from __future__ import annotations

import os
import re
import subprocess
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from cacheclient.build.plan import Tool, ToolError
from cacheclient.compile.names import TOOLS, resolve

_OLDEST_CCACHE = (4, 7)  # the first that can leave its local cache out


class Statistics(NamedTuple):
    """What a stock tool has done by itself, as `Tally` counts it."""

    hits: Counter[str]
    misses: Counter[str]
    uncacheable: Counter[str]
    errors: Counter[str]

    @staticmethod
    def empty() -> Statistics:
        return Statistics(Counter(), Counter(), Counter(), Counter())


class Tools(NamedTuple):
    found: list[Tool]
    problems: list[str]


def find_tools(name: str | None, environ: Mapping[str, str], *, is_trusted: bool) -> Tools:
    """The named tool, or else each that is on PATH. One that may cache by itself has to be able to."""
    tools = Tools([], [])
    for tool in [name] if name else TOOLS:
        path = resolve(tool, environ.get("PATH", os.defpath))
        try:
            if path:
                found = Tool(tool, Path(path).absolute())
                tools.found.append(_examine(found, environ) if is_trusted else found)
            elif name:
                raise ToolError(f"--tool names {name}, which is not on PATH")
        except ToolError as error:
            tools.problems.append(str(error))
    return tools


def output_of(command: list[str], environ: Mapping[str, str]) -> str:
    """What a quick command prints. Raises ToolError when it fails."""
    try:
        # Files, not pipes: a daemon that the command starts may keep them open.
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            status = subprocess.call(
                command, env=environ, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, timeout=10
            )
            printed = stderr if status else stdout
            printed.seek(0)
            text = printed.read().decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolError(f"{command[0]} cannot be run: {error}") from None
    if status:
        raise ToolError(f"`{' '.join(command)}` failed with status {status}: {' '.join(text.split())[:300]}")
    return text


def _examine(found: Tool, environ: Mapping[str, str]) -> Tool:
    name, path = found.name, found.path
    environ = {key: value for key, value in environ.items() if not key.startswith(("CCACHE_", "SCCACHE_"))}
    text = output_of([str(path), "--version"], environ)
    match = re.search(r"\d+(\.\d+)+", text)
    if not match:
        raise ToolError(f"{path} does not tell its version: reinstall {name}")
    tool = Tool(name, path, tuple(map(int, match[0].split("."))), "crsh-storage" in text)
    if name == "ccache":
        if tool.version < _OLDEST_CCACHE or not (tool.storage_helper or "http-storage" in text):
            raise ToolError(f"{tool} ({path}) cannot use a cache server: install ccache 4.7 or later")
    elif not re.search(r"WebDAV:\s*true", output_of([str(path), "--help"], environ)):
        raise ToolError(f"{tool} ({path}) was built without WebDAV: install a release build")
    return tool

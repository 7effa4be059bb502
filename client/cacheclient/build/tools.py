"""Finds a ccache or an sccache that can serve."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryFile

from cacheclient.build.plan import Tool, ToolError
from cacheclient.launcher.names import TOOLS, candidates, holds_shims

_OLDEST_CCACHE = (4, 7)  # the first that can leave its local cache out


def find_tool(name: str | None, environ: Mapping[str, str]) -> Tool | None:
    """The first usable one on PATH: with no name, ccache where there is one, else sccache."""
    problems = []
    for tool in [name] if name else TOOLS:
        for path in candidates(tool, environ.get("PATH", os.defpath)):
            if os.path.isfile(path) and os.access(path, os.X_OK) and not holds_shims(os.path.dirname(path)):
                try:
                    return _examine(tool, Path(path).absolute(), environ)
                except ToolError as error:
                    problems.append(error)
    if problems:
        raise problems[0]
    if name:
        raise ToolError(f"{name} is not on PATH, so nothing is cached: install it")
    return None


def find_tool_for_rust(tool: Tool, environ: Mapping[str, str]) -> Tool | None:
    try:
        return tool if tool.name == "sccache" else find_tool("sccache", environ)
    except ToolError:
        return None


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


def _examine(name: str, path: Path, environ: Mapping[str, str]) -> Tool:
    environ = {key: value for key, value in environ.items() if not key.startswith(("CCACHE_", "SCCACHE_"))}
    text = output_of([str(path), "--version"], environ)
    match = re.search(r"\d+(\.\d+)+", text)
    if not match:
        raise ToolError(f"{path} does not tell its version, so nothing is cached: reinstall {name}")
    tool = Tool(name, path, tuple(map(int, match[0].split("."))), "crsh-storage" in text)
    if name == "ccache":
        if tool.version < _OLDEST_CCACHE or not (tool.storage_helper or "http-storage" in text):
            raise ToolError(f"{tool} ({path}) cannot use a cache server: install ccache 4.7 or later")
    elif not re.search(r"WebDAV:\s*true", output_of([str(path), "--help"], environ)):
        raise ToolError(f"{tool} ({path}) was built without WebDAV: install a release build, or ccache")
    return tool

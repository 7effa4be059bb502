"""What a job tells the compiler side, and what it gets back."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cacheclient.link.settings import Settings


class ToolError(Exception):
    """A program cannot be used. The message names the cause and what to change."""


class Tool(NamedTuple):
    name: str
    """`ccache` or `sccache`."""
    path: Path
    version: tuple[int, ...] = ()
    """Known only for a tool that may cache by itself."""
    storage_helper: bool = False
    """It can talk to a running storage helper (ccache's `crsh:` URLs)."""

    def __str__(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.version))}".strip()


class Plan(NamedTuple):
    settings: Settings
    """The launcher's, without what `start` works out: the tools and the home."""
    tools: Sequence[Tool]
    urls: Sequence[str]
    """Where the agent serves the stock tools: a URL for each position in the chain. The first is written."""
    helper_endpoints: Sequence[str]
    """The same as storage-helper sockets or pipes, if ccache is to use those."""
    wrap_compilers: bool
    """Whether shims go on PATH, beside CMake's launcher variables."""
    command: Sequence[str]
    """What `run` runs. It is empty for `start`."""
    builds_cuda: bool = False


class Started(NamedTuple):
    environment: dict[str, str]
    """The variables to set for the build, and only those. An empty value clears an inherited one."""
    warnings: tuple[str, ...] = ()

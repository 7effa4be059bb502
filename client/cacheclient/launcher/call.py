"""One call of the launcher inside a job, and the ways in which it can run programs and end."""

from __future__ import annotations

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from cacheclient.launcher.names import without_compiler_shims
from cacheclient.launcher.settings import DIRECT_CALL, JOB_VARIABLE, SCRATCH, Event, Settings


class Result(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes


class Served(NamedTuple):
    """The outputs are in place. What is left is to print the compiler's messages."""

    stdout: bytes
    stderr: bytes


class Plain(NamedTuple):
    """The call's plain command has to run. Its output and its status are final."""

    event: Event | None = None
    """Noted if the command passes. A compile that fails is not counted."""


def decode(content: bytes) -> str:
    """Loses no byte, whatever the encoding."""
    return content.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def environ_for_compilers(environ: Mapping[str, str]) -> dict[str, str]:
    """It names no job and no shim, and turns the tools off, so that nothing is cached twice."""
    changed = {name: value for name, value in environ.items() if name != JOB_VARIABLE}
    changed["CCACHE_DISABLE"] = "1"
    changed.setdefault("SCCACHE_RECACHE", DIRECT_CALL)
    if "PATH" in environ:
        changed["PATH"] = without_compiler_shims(environ["PATH"])
    return changed


class Call(ABC):
    """The process's working folder and umask are those of the call."""

    launcher_pid = 0
    """Of the build's own process, where that is another than this one."""

    def __init__(self, settings: Settings, command: list[str], environ: Mapping[str, str]) -> None:
        self.settings = settings
        self.compiler, *self.arguments = command
        self.environ = environ
        """For the compiler, from `environ_for_compilers`."""
        self.plain = command
        """What runs when the cache does not serve. It holds the rewrites that all compiles must agree on."""
        self.cwd = os.getcwd()
        self.scratch_folder = os.path.join(settings.folder, SCRATCH, str(os.getpid()))

    @abstractmethod
    def compile(self, command: list[str]) -> Result:
        """Runs the compiler as a child of the build, so that the build's signals and limits reach it."""

    @abstractmethod
    def check_wanted(self) -> None:
        """Raises Abandoned if the build no longer waits for this call."""

    def ask(self, command: list[str], cwd: str | None = None, **variables: str) -> Result:
        """Runs a program that writes none of the build's files."""
        environ = {**self.environ, "LC_ALL": "C", **variables}
        done = subprocess.run(command, cwd=cwd, env=environ, stdin=subprocess.DEVNULL, capture_output=True)
        return Result(done.returncode, done.stdout, done.stderr)

    def scratch(self, name: str) -> str:
        """The path for a file that is this call's alone. An earlier call may have left one there."""
        if not os.access(self.scratch_folder, os.F_OK):
            os.mkdir(self.scratch_folder)
        return os.path.join(self.scratch_folder, name)

    def draft_of(self, output: str) -> str:
        """A new name beside an output, from which a rename puts it in place."""
        return os.path.join(self.cwd, os.path.dirname(output), f".cacheclient-{os.urandom(6).hex()}.o")

    def forget_variables(self, *names: str) -> None:
        self.environ = {name: value for name, value in self.environ.items() if name not in names}

    def note(self, kind: str, text: str) -> None:
        Event(kind, text).note(self.settings.folder)

    @property
    def search_path(self) -> str:
        return self.environ.get("PATH", os.defpath)

"""One call of a compiler inside a job, and the ways in which it can run programs."""

from __future__ import annotations

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.names import without_compiler_shims
from cacheclient.context import processes
from cacheclient.link.settings import DIRECT_CALL, JOB_VARIABLE, SCRATCH, Settings

QUESTION_SECONDS = 20.0
SCAN_SECONDS = 300.0


class Result(NamedTuple):
    status: int
    stdout: bytes = b""
    stderr: bytes = b""
    seconds: float = 0
    """CPU time where the system tells it, and otherwise wall time."""


def decode(content: bytes) -> str:
    """Loses no byte, whatever the encoding."""
    return content.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def environ_for_compilers(environ: Mapping[str, str]) -> dict[str, str]:
    """It names no job and no shim, and turns the stock tools off, so that nothing is cached twice."""
    changed = {name: value for name, value in environ.items() if name != JOB_VARIABLE}
    changed["CCACHE_DISABLE"] = "1"
    changed.setdefault("SCCACHE_RECACHE", DIRECT_CALL)
    if "PATH" in environ:
        changed["PATH"] = without_compiler_shims(environ["PATH"])
    return changed


class Call(ABC):
    """The process's working folder and umask are those of the call."""

    launcher_pid = 0
    """Of the build's own process, where it is known to be in this process's /proc."""
    tool = ""
    """The stock tool that the build has put before the compiler, if any."""
    has_terminal = False
    """Whether the compiler's messages go to a terminal."""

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
    def run(self, command: list[str], *, captures: bool) -> Result:
        """Runs the command as a child of the build, so that the build's signals and limits reach it."""

    @abstractmethod
    def check_wanted(self) -> None:
        """Raises Abandoned if the build no longer waits for this call."""

    def ask(
        self, command: list[str], cwd: str | None = None, timeout: float = QUESTION_SECONDS, **variables: str
    ) -> Result:
        """Runs a program that writes none of the build's files."""
        environ = {**self.environ, "LC_ALL": "C", **variables}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=cwd, env=environ, **streams) as process:  # type: ignore[call-overload]
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                raise Uncacheable(f"a compiler that did not answer a question in {timeout:.0f} s") from None
            finally:
                if process.returncode is None:
                    processes.kill_tree(process.pid)
        return Result(process.returncode, stdout, stderr)

    def scratch(self, name: str) -> str:
        """The path for a file that is this call's alone. An earlier call may have left one there."""
        if not os.access(self.scratch_folder, os.F_OK):
            os.mkdir(self.scratch_folder)
        return os.path.join(self.scratch_folder, name)

    def new_folder(self) -> str:
        """An empty one, into which no program of an earlier call still writes."""
        os.mkdir(folder := self.scratch(os.urandom(6).hex()))
        return folder

    def capture_with(self, environ: Mapping[str, str], command: list[str]) -> Result:
        """Like `run`, with other variables than the compiler's."""
        given, self.environ = self.environ, environ
        try:
            return self.run(command, captures=True)
        finally:
            self.environ = given

    @property
    def must_compile(self) -> bool:
        """Whether the build has asked a stock tool to compile again, and so asks the launcher."""
        asked_of_sccache = self.environ.get("SCCACHE_RECACHE", DIRECT_CALL) != DIRECT_CALL
        return asked_of_sccache or "CCACHE_RECACHE" in self.environ

    def forget_variables(self, *names: str) -> None:
        self.environ = {name: value for name, value in self.environ.items() if name not in names}

    @property
    def search_path(self) -> str:
        return self.environ.get("PATH", os.defpath)

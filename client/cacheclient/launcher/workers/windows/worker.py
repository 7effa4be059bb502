"""One worker. It serves one launcher at a time, in that launcher's folder and with its code page."""

# ruff: noqa: E402
from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

assert sys.platform == "win32"

import _winapi

from cacheclient.compile.call import Call, Result, environ_for_compilers
from cacheclient.compile.errors import Abandoned
from cacheclient.launcher import commands
from cacheclient.launcher.caching import serve
from cacheclient.launcher.workers.windows.converse import receive, send, send_bytes
from cacheclient.launcher.workers.windows.pool import BEAT, BEAT_SECONDS, TAKEN, pipe_names
from cacheclient.link import settings, zstd
from cacheclient.link.settings import Settings

_BUFFER = 1 << 16
_REJECT_REMOTE_CLIENTS = 0x8
_TERMINATE = 0x1
_UTF8 = 65001
_kernel = ctypes.WinDLL("kernel32")


def main() -> int:
    """The arguments are the job's folder and this worker's number. It waits for the end of standard input."""
    zstd.is_available()
    os.read(0, 1)
    job, home = settings.load(sys.argv[2]), os.getcwd()
    if job is None:
        return 1
    mode = _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
    name = pipe_names(job) + sys.argv[3]
    pipe = _winapi.CreateNamedPipe(name, mode, _REJECT_REMOTE_CLIENTS, 1, _BUFFER, _BUFFER, 0, _winapi.NULL)
    threading.Thread(target=_beat, daemon=True).start()
    while True:
        with suppress(OSError):  # It also fails when the launcher came first, or has left again.
            _winapi.ConnectNamedPipe(pipe)
        os.write(1, TAKEN)
        with suppress(OSError, Abandoned):
            try:
                ending = _serve(job, pipe)
            except Abandoned:
                raise
            except Exception:  # The launcher then does the work itself.
                ending = ("fail",)
            finally:
                os.chdir(home)  # Windows would not let the build remove its folder.
            send(pipe, ending)
            receive(pipe)  # It fails once the launcher has closed its end, and has nothing left to read.
        _kernel.DisconnectNamedPipe(ctypes.c_void_p(pipe))


def _beat() -> None:
    """Shows the pool that this process is not frozen, and ends it when the pool has gone."""
    with suppress(OSError):
        while True:
            os.write(1, BEAT)
            time.sleep(BEAT_SECONDS)
    os._exit(0)


class _Environments(NamedTuple):
    """Names are in capitals, as os.environ has them."""

    launchers: Mapping[str, str]
    compilers: Mapping[str, str]
    spellings: Mapping[str, str]
    """The build's own, of each name."""


class _WorkerCall(Call):
    def __init__(self, job: Settings, command: list[str], environments: _Environments, pipe: int) -> None:
        self._pipe, self._spellings = pipe, environments.spellings
        super().__init__(job, command, environments.compilers)

    def run(self, command: list[str], *, captures: bool) -> Result:
        started, process = time.monotonic(), None
        try:
            send(self._pipe, ("capture" if captures else "run", *self._spelled(command)))
            pid = receive(self._pipe)
            with suppress(OSError):
                process = _winapi.OpenProcess(_TERMINATE, False, pid)
            status, stdout, stderr = receive(self._pipe)
        except OSError:
            if process:  # The build has ended what it took for the compiler.
                with suppress(OSError):
                    _winapi.TerminateProcess(process, 1)
            raise Abandoned from None
        finally:
            if process:
                _winapi.CloseHandle(process)
        return Result(status, stdout, stderr, time.monotonic() - started)

    def check_wanted(self) -> None:
        try:
            _winapi.PeekNamedPipe(self._pipe)
        except OSError:
            raise Abandoned from None

    def ending(self, result: Result | None) -> tuple[object, ...]:
        if result is None:
            return ("become", *self._spelled(self.plain))
        return ("end", result.status, result.stdout, result.stderr)

    def _spelled(self, command: list[str]) -> tuple[str, dict[str, str]]:
        environ = {self._spellings.get(name, name): value for name, value in self.environ.items()}
        return subprocess.list2cmdline(command), environ


def _serve(job: Settings, pipe: int) -> tuple[object, ...]:
    receive(pipe)
    send_bytes(pipe, job.secret.encode())
    argv, folder, given, code_page = receive(pipe)
    os.chdir(folder)
    _kernel.SetConsoleOutputCP(code_page or _UTF8)  # cl prints its answers in it.
    environments = _environments(tuple(given.items()))
    command = commands.read(argv, environments.launchers)
    if not command.is_for_the_cache:
        return ("fail",)
    call = _WorkerCall(job, command.words, environments, pipe)
    call.tool = command.tool
    return call.ending(serve(call))


@lru_cache(maxsize=8)
def _environments(given: tuple[tuple[str, str], ...]) -> _Environments:
    environ = {name.upper(): value for name, value in given}
    return _Environments(environ, environ_for_compilers(environ), {name.upper(): name for name, _ in given})

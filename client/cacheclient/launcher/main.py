"""The launcher as a process of its own: `COMPILER ARGUMENT...`, or on Windows a compiler's shim."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

from cacheclient.compile import names
from cacheclient.compile.call import Call, Result, environ_for_compilers
from cacheclient.launcher import commands
from cacheclient.link import settings

_SIGNALS = () if names.WINDOWS else (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class _Signalled(BaseException):
    """It unwinds the launcher, which then ends by the same signal."""


class _OwnCall(Call):
    def run(self, command: list[str], *, captures: bool) -> Result:
        return _run(command, self.environ, captures=captures, on_terminal=self.has_terminal)

    def check_wanted(self) -> None:
        """The build ends this process when it no longer waits."""


def main() -> int:
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)
    try:
        status = _launch(_environ())
        return status - (1 << 32) if status >= 1 << 31 else status  # As Python takes a Windows crash's.
    except commands.UsageError as error:
        print(error, file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 130
    except _Signalled as signalled:
        signal.signal(signalled.args[0], signal.SIG_DFL)
        signal.raise_signal(signalled.args[0])
        raise


def _unwind(number: int, _frame: object) -> None:
    raise _Signalled(number)


def _launch(environ: dict[str, str]) -> int:
    called_tool = environ.pop("CACHECLIENT_CALLED_TOOL", "")
    given = commands.read(sys.argv, environ)
    command, tool = given.words, given.tool or called_tool
    if given.finds_compilers and "PATH" in environ:
        environ["PATH"] = names.without_shims(environ["PATH"])
    job = settings.load(environ.get(settings.JOB_VARIABLE) or os.devnull)
    if job is None or not given.is_for_the_cache:
        return _run(command, environ).status

    try:
        from cacheclient.launcher.caching import serve  # Outside a job, its imports would only cost time.
    except ImportError:  # The cache folder with the wrapper's code is being deleted.
        return _run(command, environ).status

    call = _OwnCall(job, command, environ_for_compilers(environ))
    call.tool, call.has_terminal = tool, not names.WINDOWS and os.isatty(2)
    call.launcher_pid = os.getpid() if sys.platform == "linux" else 0
    try:
        result = serve(call) or call.run(call.plain, captures=False)
    finally:
        shutil.rmtree(call.scratch_folder, ignore_errors=True)
    for stream, content in ((sys.stdout, result.stdout), (sys.stderr, result.stderr)):
        if content:
            stream.buffer.write(content)
            stream.buffer.flush()
    return result.status


def _run(
    command: list[str], environ: Mapping[str, str], *, captures: bool = False, on_terminal: bool = False
) -> Result:
    """The status is as a shell would report it. The build's jobserver may be among the open files."""
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} if captures else {}
    terminal = None
    if captures and on_terminal:
        from cacheclient.launcher.terminal import Terminal

        terminal = Terminal()
        streams["stderr"] = terminal.writer
    started = _clock()
    with subprocess.Popen(command, env=environ, close_fds=False, **streams) as process:
        while True:
            try:
                stdout, stderr = process.communicate(timeout=0.02 if terminal else None)
                break
            except subprocess.TimeoutExpired:
                assert terminal
                terminal.drain()
            except _Signalled as signalled:
                process.send_signal(signalled.args[0])
                raise
    status = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return Result(status, stdout or b"", terminal.close() if terminal else stderr or b"", _clock() - started)


def _clock() -> float:
    """The processor time of all children that have ended. Windows does not keep that."""
    return time.monotonic() if names.WINDOWS else sum(os.times()[2:4])


def _environ() -> dict[str, str]:
    """The environment as it was before Python started, which sets LC_CTYPE in the C locale."""
    environ = dict(os.environ)
    original = environ.pop("CACHECLIENT_LC_CTYPE", None)
    if original:
        environ["LC_CTYPE"] = original
    elif original is not None:
        environ.pop("LC_CTYPE", None)
    return environ

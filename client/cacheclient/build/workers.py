"""Starts and stops the workers, the resident processes that serve `cacheclient-launch`."""

from __future__ import annotations

import os
import select
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from cacheclient.build.home import LAUNCHER_FOLDER
from cacheclient.build.windows_launcher import base_python
from cacheclient.compile.names import WINDOWS
from cacheclient.context import processes
from cacheclient.context.installation import ROOT, in_own_session
from cacheclient.link.settings import SCRATCH, Settings

_PYTHON = base_python() if WINDOWS else sys.executable
_MAIN = str(LAUNCHER_FOLDER / "__main__.py")
_FOLDER, _PID = "workers", "pid"
_START_SECONDS, _STOP_SECONDS = 5, 2
_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "SYSTEMROOT", "COMSPEC", "TEMP", "TMP")


class Workers:
    """A pool that is starting. It loads while the wrapper waits for the agent, and ends unless it is opened.

    Without one, each launcher starts Python by itself.
    """

    def __init__(self, job_folder: Path) -> None:
        self._process = None
        folder = job_folder / "build"
        with suppress(OSError):  # What else goes into the folder meets the same fault, and reports it.
            folder.mkdir(mode=0o700)
            if sys.platform in ("linux", "win32"):
                (folder / _FOLDER).mkdir()
                self._process = subprocess.Popen(
                    [_PYTHON, "-IS", "-X", "utf8", _MAIN, "--workers"],
                    cwd=folder / _FOLDER,
                    env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    **in_own_session(),
                )
                (folder / _FOLDER / _PID).write_text(str(self._process.pid))

    def open(self) -> None:
        """Has it read the job's settings. With none, it ends."""
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def wait_until_ready(self) -> None:
        if self._process and self._process.stdout:
            with self._process.stdout:
                _wait_for_output(self._process.stdout.fileno())
            self._process.returncode = 0  # It outlives this process, which is not to wait for it.


def _wait_for_output(pipe: int) -> None:
    if sys.platform == "win32":  # Its select takes only sockets.
        import _winapi
        import msvcrt

        end = time.monotonic() + _START_SECONDS
        with suppress(OSError):
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0] and time.monotonic() < end:
                time.sleep(0.01)
    else:
        select.select([pipe], [], [], _START_SECONDS)


def script(job: Settings) -> bytes:
    """The launcher's side of this job's workers."""
    if sys.platform == "win32":
        from cacheclient.launcher.workers.windows.pool import pipe_names

        arguments = pipe_names(job), job.secret, os.path.join(job.folder, SCRATCH)
        ending = f"\nROOT = {str(ROOT)!a}\nconverse{arguments!a}\n"
        return (LAUNCHER_FOLDER / "workers/windows/converse.py").read_bytes() + ending.encode()
    start = f"_cc_python={shlex.quote(_PYTHON)} _cc_main={shlex.quote(_MAIN)}\n"
    return os.fsencode(start) + (LAUNCHER_FOLDER / "workers/converse.sh").read_bytes()


def stop(folder: Path) -> None:
    with suppress(OSError, ValueError):
        pid = int((folder / _FOLDER / _PID).read_text())
        if sys.platform == "linux" and os.path.samefile(f"/proc/{pid}/cwd", folder / _FOLDER):
            os.killpg(pid, signal.SIGTERM)  # A worker then removes what it has half written.
            os.killpg(pid, signal.SIGCONT)
        elif (
            WINDOWS
        ):  # The pool ends when it sees that the settings have gone. Until then it holds its folder.
            end = time.monotonic() + _STOP_SECONDS
            while processes.is_running(pid) and time.monotonic() < end:
                time.sleep(0.01)

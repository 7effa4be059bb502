"""Starts and stops the gate, the resident processes that serve `cacheclient-launch` on Linux."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from cacheclient.build.shims import LAUNCHER_FOLDER

PYTHON = [sys.executable, "-IS", "-X", "utf8", str(LAUNCHER_FOLDER / "__main__.py")]
"""Runs the launcher's Python side."""
_FOLDER, _PID = "gate", "pid"
_START_SECONDS = 5
_VARIABLES = ("PATH", "LD_LIBRARY_PATH")


class Gate:
    """A gate that is starting. It loads while the wrapper waits for the agent, and ends unless it is opened.

    Without a gate, each launcher starts Python by itself.
    """

    def __init__(self, job_folder: Path) -> None:
        self._process = None
        folder = job_folder / "build"
        with suppress(OSError):  # What else goes into the folder meets the same fault, and reports it.
            folder.mkdir(mode=0o700)
            if sys.platform == "linux":
                (folder / _FOLDER).mkdir()
                self._process = subprocess.Popen(
                    [*PYTHON, "--gate"],
                    cwd=folder / _FOLDER,
                    env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                (folder / _FOLDER / _PID).write_text(str(self._process.pid))

    def open(self) -> None:
        """Has it read the job's settings. With none, it ends."""
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def wait_until_ready(self) -> None:
        if self._process and self._process.stdout:
            with self._process.stdout:
                select.select([self._process.stdout], [], [], _START_SECONDS)
            self._process.returncode = 0  # It outlives this process, which is not to wait for it.


def stop(folder: Path) -> None:
    with suppress(OSError, ValueError):
        pid = int((folder / _FOLDER / _PID).read_text())
        if sys.platform == "linux" and os.path.samefile(f"/proc/{pid}/cwd", folder / _FOLDER):
            os.killpg(pid, signal.SIGKILL)

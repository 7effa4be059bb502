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


def start(folder: Path) -> subprocess.Popen[bytes] | None:
    """Without a gate, each launcher starts Python by itself."""
    if sys.platform != "linux":
        return None
    (folder / _FOLDER).mkdir()
    process = subprocess.Popen(
        [*PYTHON, "--gate"],
        cwd=folder / _FOLDER,
        env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    (folder / _FOLDER / _PID).write_text(str(process.pid))
    return process


def wait_until_ready(process: subprocess.Popen[bytes] | None) -> None:
    if process and process.stdout:
        with process.stdout:
            select.select([process.stdout], [], [], _START_SECONDS)
        process.returncode = 0  # It outlives this process, which is not to wait for it.


def stop(folder: Path) -> None:
    with suppress(OSError, ValueError):
        pid = int((folder / _FOLDER / _PID).read_text())
        if sys.platform == "linux" and os.path.samefile(f"/proc/{pid}/cwd", folder / _FOLDER):
            os.killpg(pid, signal.SIGKILL)

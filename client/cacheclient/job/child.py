"""Runs the build's command, and sees to it that each signal reaches the build once."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from cacheclient.context import processes
from cacheclient.job.summary import say

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]
_WITNESS_TIME = 0.25


class Ending(NamedTuple):
    status: int  # As a shell gives it: 128 + N after signal N, 127 for a command that is not there.
    interrupted: bool = False


def run_command(command: Sequence[str], environment: Mapping[str, str]) -> Ending:
    received: list[int] = []
    process = None
    witness = _Witness()

    def forward(number: int, _frame: object) -> None:
        received.append(number)
        # On Windows, a console's Ctrl-C reaches all of its processes by itself.
        if process and os.name != "nt" and not witness.received(number):
            _signal_tree(process.pid, number)

    # A signal that the caller ignores, as nohup does, stays ignored for the build too.
    previous = {n: signal.signal(n, forward) for n in _SIGNALS if signal.getsignal(n) != signal.SIG_IGN}
    try:
        # Windows looks on neither the new PATH nor PATHEXT by itself.
        program = shutil.which(command[0], path=environment.get("PATH")) if os.name == "nt" else None
        # Descriptors stay open for make's jobserver. The wrapper's own are not inheritable.
        process = subprocess.Popen([program or command[0], *command[1:]], env=environment, close_fds=False)
        if received and os.name != "nt":
            _signal_tree(process.pid, received[0])
        status = process.wait()
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        return Ending(127 if isinstance(error, FileNotFoundError) else 126)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        witness.close()
    return Ending(128 - status if status < 0 else status, bool(received))


class _Witness:
    """An idle process in the wrapper's process group, which any of the signals ends.

    A terminal, and many CI systems, signal the whole group, and then the build has the signal already.
    The signal does not say how it was sent, but only one that was sent to the group ends the witness too.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def received(self, number: int) -> bool:
        if self._process is None:
            return False
        try:
            status = self._process.wait(_WITNESS_TIME)
        except subprocess.TimeoutExpired:
            return False
        self.close()
        self._start()
        return status == -number

    def close(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None

    def _start(self) -> None:
        if os.name != "nt":
            with suppress(OSError):
                self._process = subprocess.Popen(
                    ["/bin/sh", "-c", "read _"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )


def _signal_tree(pid: int, number: int) -> None:
    """A shell passes no signal on, and its compilers would outlive the job."""
    for each in (pid, *(process.pid for process in processes.descendants(pid))):
        with suppress(OSError):
            os.kill(each, number)

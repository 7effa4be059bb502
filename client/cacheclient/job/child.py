"""Runs the build's command, and passes signals on to it."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from cacheclient.job.summary import say

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]


class Ending(NamedTuple):
    status: int  # As a shell gives it: 128 + N after signal N, 127 for a command that is not there.
    interrupted: bool = False


def run_command(command: Sequence[str], environment: Mapping[str, str]) -> Ending:
    received: list[int] = []
    process = None

    def forward(number: int, _frame: object) -> None:
        received.append(number)
        if process and os.name != "nt":  # A console's Ctrl-C reaches all of its processes by itself.
            _signal_tree(process.pid, number)

    # A signal that the caller ignores, as nohup does, stays ignored for the build too.
    previous = {n: signal.signal(n, forward) for n in _SIGNALS if signal.getsignal(n) != signal.SIG_IGN}
    try:
        # Windows looks on neither the new PATH nor PATHEXT by itself.
        program = shutil.which(command[0], path=environment.get("PATH")) if os.name == "nt" else None
        # Descriptors stay open for make's jobserver. The wrapper's own are not inheritable.
        process = subprocess.Popen([program or command[0], *command[1:]], env=environment, close_fds=False)
        if received:
            forward(received[0], None)
        status = process.wait()
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        return Ending(127 if isinstance(error, FileNotFoundError) else 126)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return Ending(128 - status if status < 0 else status, bool(received))


def _signal_tree(pid: int, number: int) -> None:
    """A shell passes no signal on, and its compilers would outlive the job."""
    import psutil

    with suppress(psutil.Error):
        top = psutil.Process(pid)
        for process in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                process.send_signal(number)

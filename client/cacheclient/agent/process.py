"""The agent's process.

Its set-up, the token included, comes as one frame on standard input, and it answers with one. It ends
the job by itself when the job's owner has ended, its folder has gone, or it has been idle for too long.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from cacheclient.agent import folders
from cacheclient.agent.heartbeat import Heartbeat
from cacheclient.agent.messages import Finish, Setup
from cacheclient.agent.service import Agent
from cacheclient.agent.threads import spawn
from cacheclient.context import processes
from cacheclient.link.framing import frame, read_frame, record_in
from cacheclient.server.credentials import hide_memory

_ABANDONED_DRAIN = 5.0
_LOOK_EVERY = 0.1
_SWEEP_AFTER = 5.0


def main(folder: Path) -> None:
    _write_errors_to(folder / folders.LOG)
    signalled = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: spawn(signalled.set))
    try:
        setup = record_in(read_frame(sys.stdin.buffer.read))
    except ConnectionError:  # The wrapper has gone.
        pass
    else:
        if setup.credentials.is_secret:
            hide_memory()
        _serve(folder, setup, signalled)
    folders.stop_daemons(folder)
    _leave(folder)


def _serve(folder: Path, setup: Setup, signalled: threading.Event) -> None:
    """Returns when the job has been abandoned."""

    def dismissed() -> None:
        heartbeat.stop()
        _leave(folder)

    agent = Agent(folder, setup, dismissed)
    heartbeat = Heartbeat(folder, setup, agent.handover)
    if setup.handover:
        folders.update_state(folder, pid=os.getpid())
    agent.open()
    sys.stdout.buffer.write(frame(agent.ready))
    sys.stdout.buffer.flush()
    spawn(_sweep)
    while not signalled.wait(_LOOK_EVERY) and not _is_abandoned(folder, setup, agent.last_call):
        agent.make_room()
        agent.mind_bypass()
    agent.ending.finish(Finish(_ABANDONED_DRAIN, insists=True))
    heartbeat.stop()


def _is_abandoned(folder: Path, setup: Setup, last_call: float) -> bool:
    if setup.is_detached and time.monotonic() > last_call + setup.options.idle_timeout:
        return True
    return not folder.exists() or bool(setup.owner and not processes.is_running(setup.owner))


def _sweep() -> None:
    time.sleep(_SWEEP_AFTER)
    folders.sweep()


def _write_errors_to(path: Path | str) -> None:
    with suppress(OSError), open(path, "ab") as file:
        os.dup2(file.fileno(), 2)


def _leave(folder: Path) -> None:
    _write_errors_to(os.devnull)  # Windows cannot remove the log while it is open.
    folders.erase(folder)
    os._exit(0)  # Threads may be blocked on the server.

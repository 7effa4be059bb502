"""The agent's process: `python -m cacheclient.agent FOLDER`.

Its set-up, the token included, comes as one JSON line on standard input, and it answers with one. It ends
the job by itself when the job's owner has ended, its folder has gone, or it has been idle for too long.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from cacheclient.agent import folders
from cacheclient.agent.heartbeat import Heartbeat
from cacheclient.agent.messages import Finish, Ready, Setup, to_json
from cacheclient.agent.service import Agent
from cacheclient.agent.threads import spawn
from cacheclient.context import processes

_ABANDONED_DRAIN = 5.0
_LOOK_EVERY = 0.1
_SWEEP_AFTER = 5.0


def main(folder: Path) -> None:
    _write_errors_to(folder / folders.LOG)
    signalled = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: spawn(signalled.set))
    if line := sys.stdin.buffer.readline():
        _serve(folder, Setup.decode(json.loads(line)), signalled)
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
        folders.update_record(folder, pid=os.getpid())
    agent.open()
    print(
        json.dumps(to_json(Ready(agent.port, os.getpid(), agent.addresses, agent.packages_url))), flush=True
    )
    spawn(_sweep)
    while not signalled.wait(_LOOK_EVERY) and not _is_abandoned(folder, setup, agent.shared.last_call):
        agent.make_room()
        agent.mind_bypass()
    agent.finish(Finish(_ABANDONED_DRAIN, insists=True))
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


if __name__ == "__main__":
    main(Path(sys.argv[1]))

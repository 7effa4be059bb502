"""The agent's process: `python -m cacheclient.agent FOLDER`.

Its set-up, the token included, comes as one JSON line on standard input, and it answers with one. That pipe
is then its lifeline: when it closes the wrapper has died, and the agent ends the job. `cacheclient start`
cuts the line on purpose, with a second line that names the process whose end is the CI job's end, or 0.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from cacheclient.agent import folders
from cacheclient.agent.messages import Finish, Ready, Setup, to_json
from cacheclient.agent.service import Agent
from cacheclient.agent.threads import spawn
from cacheclient.context import processes

_ABANDONED_DRAIN = 5.0
_SWEEP_AFTER = 5.0


def main(folder: Path) -> None:
    abandoned = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: spawn(abandoned.set))
    if line := sys.stdin.buffer.readline():
        agent = Agent(folder, Setup.decode(json.loads(line)), lambda: _leave(folder))
        print(json.dumps(to_json(Ready(agent.port, os.getpid(), agent.addresses))), flush=True)
        spawn(_watch, agent, folder, abandoned)
        spawn(_sweep)
        abandoned.wait()
        agent.finish(Finish(_ABANDONED_DRAIN))
    folders.stop_daemons(folder)
    _leave(folder)


def _watch(agent: Agent, folder: Path, abandoned: threading.Event) -> None:
    if line := sys.stdin.buffer.readline():
        agent.shared.last_call = time.monotonic()
        owner, idle_timeout = int(line), agent.shared.options.idle_timeout
        while time.monotonic() < agent.shared.last_call + idle_timeout:
            time.sleep(min(idle_timeout, 1))
            if not folder.exists() or (owner and not processes.is_running(owner)):
                break
    abandoned.set()


def _sweep() -> None:
    time.sleep(_SWEEP_AFTER)
    folders.sweep()


def _leave(folder: Path) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Windows cannot remove the log while it is open.
    folders.erase(folder)
    os._exit(0)  # Threads may be blocked on the server or on standard input.


if __name__ == "__main__":
    main(Path(sys.argv[1]))

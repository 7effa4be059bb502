"""The process that replaces a dead or frozen agent: `python -m cacheclient.job.watchdog FOLDER PID`.

Each agent starts one, with copies of its listening sockets, so a compile that connects while there is no
agent waits for the next one. Standard input brings frames: the agent's set-up, and then, five times a
second, what its successor would need. This module loads little, since it starts beside every job.
"""

from __future__ import annotations

import os
import sys
import threading
from collections import deque

from cacheclient.context import processes

_TICK = 0.25
_TICKS_STOPPED, _TICKS_SILENT = 2, 12  # Ticks, not seconds: a machine that sleeps stops both processes.
_TICKS_STARVED = 80  # On an overloaded machine a healthy agent can wait long for a processor.


def main(folder: str, pid: int) -> None:
    setup, beat = _read_frame(), _read_frame()
    latest_beat = deque([beat], maxlen=1)
    frozen_for = _watch(pid, latest_beat)
    if frozen_for:
        processes.kill(pid)
    from cacheclient.job.agent_process import replace_agent

    replace_agent(folder, setup, latest_beat[0], frozen_for)


def _read_frame() -> bytes:
    """As `link.framing` does, which takes longer to import than all the rest. Empty at the end."""
    size = int.from_bytes(sys.stdin.buffer.read(4), "little")
    content = sys.stdin.buffer.read(size)
    return content if len(content) == size else b""


def _watch(pid: int, latest_beat: deque[bytes]) -> float:
    """Returns 0 when the agent has ended, and otherwise for how long it has been frozen."""
    ended, heard = threading.Event(), threading.Event()

    def listen() -> None:
        while beat := _read_frame():
            latest_beat.append(beat)
            heard.set()
        ended.set()

    threading.Thread(target=listen, daemon=True).start()
    silent = idle = 0  # Ticks since the last beat, and since the agent last wanted a processor too.
    while not ended.wait(_TICK):
        silent = 0 if heard.is_set() else silent + 1
        heard.clear()
        idle = idle + 1 if silent and not processes.is_runnable(pid) else 0
        is_stopped = silent >= _TICKS_STOPPED and processes.is_stopped(pid)
        if is_stopped or idle >= _TICKS_SILENT or silent >= _TICKS_STARVED:
            return (silent + 1) * _TICK
    return 0


if __name__ == "__main__":
    if "--secret" in sys.argv:
        from cacheclient.server.credentials import hide_memory

        hide_memory()
    main(sys.argv[1], int(sys.argv[2]))
    os._exit(0)  # A thread may be blocked on standard input.

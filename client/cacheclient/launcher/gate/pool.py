"""Keeps the gate's workers: as many as the build needs, and none that is frozen."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from cacheclient.launcher import settings
from cacheclient.launcher.gate import worker
from cacheclient.launcher.inputs import files
from cacheclient.launcher.shortcut import zstd

FOLDER = "gate"
_MOST_WORKERS = 512
_TICK_SECONDS = 0.1
_IDLE_SECONDS = 6 * 3600  # It ends a pool whose job has lost both its agent and its `stop`.


def main() -> int:
    """Runs in the folder `gate`, in a session of its own.

    The end of standard input says that the settings are there. It closes standard output once it is ready.
    """
    zstd.library()  # Once for all workers.
    os.read(0, 1)
    folder = os.getcwd()
    job = settings.load(os.path.dirname(folder))
    if job is None:
        return 1
    slots: list[str] = []
    workers: dict[int, str] = {}

    def add_workers(count: int) -> None:
        for _ in range(min(count, _MOST_WORKERS - len(slots))):
            slots.append(os.path.join(folder, str(len(slots))))
            workers[_start_worker(job, slots[-1])] = slots[-1]

    # A slot stays taken for a moment after its call has ended, so a build needs more than it runs calls.
    add_workers(max(2 * min(len(os.sched_getaffinity(0)), 16), job.open_calls) + 2)
    os.dup2(0, 1)
    while _is_wanted(job):
        time.sleep(_TICK_SECONDS)
        while workers and (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            pid, status = change
            if os.WIFSTOPPED(status):
                os.kill(pid, signal.SIGKILL)
            else:  # Its claim stays, since its launcher may still be there. A new slot takes its place.
                with suppress(OSError), open(workers.pop(pid) + ".claim", "ab"):
                    pass
        if sum(not os.path.exists(slot + ".claim") for slot in slots) < 2:
            add_workers(max(2, len(workers) // 2))
    os.killpg(0, signal.SIGKILL)
    return 0


def _start_worker(job: settings.Settings, slot: str) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            worker.run(job, slot)
        finally:
            os._exit(0)
    return pid


def _is_wanted(job: settings.Settings) -> bool:
    started, used = (
        files.signature(os.path.join(job.folder, name)) for name in (settings.SETTINGS, settings.EVENTS)
    )
    return bool(started) and time.time() - (used or started)[-1] / 1e9 < _IDLE_SECONDS

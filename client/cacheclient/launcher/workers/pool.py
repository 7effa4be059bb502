"""Keeps the workers: as many as the build needs, and none that is frozen."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress

from cacheclient.compile.inputs import files
from cacheclient.launcher.workers import worker
from cacheclient.link import settings, zstd

_MOST_WORKERS = 512
_TICK_SECONDS = 0.1
_IDLE_SECONDS = 6 * 3600  # It ends a pool whose job has lost both its agent and its `stop`.


def main() -> int:
    """Runs in the folder `workers`, in a session of its own.

    The end of standard input says that the settings are there. It closes standard output once it is ready.
    """
    zstd.is_available()  # Once for all workers.
    os.read(0, 1)
    folder = os.getcwd()
    job = settings.load(os.path.dirname(folder))
    if job is None:
        return 1
    mailboxes: list[str] = []
    workers: dict[int, str] = {}

    def add_workers(count: int) -> None:
        for _ in range(min(count, _MOST_WORKERS - len(mailboxes))):
            mailboxes.append(os.path.join(folder, str(len(mailboxes))))
            workers[_start_worker(job, mailboxes[-1])] = mailboxes[-1]

    # A mailbox stays taken for a moment after its call has ended, so a build needs more than it runs calls.
    add_workers(max(2 * min(len(os.sched_getaffinity(0)), 16), job.open_calls) + 2)
    os.dup2(0, 1)
    while _is_wanted(job):
        time.sleep(_TICK_SECONDS)
        while workers and (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            pid, status = change
            if os.WIFSTOPPED(status):
                os.kill(pid, signal.SIGKILL)
            else:  # Its mailbox stays taken, since its launcher may still be there. A new one replaces it.
                with suppress(OSError), open(workers.pop(pid) + ".taken", "ab"):
                    pass
        if sum(not os.path.exists(mailbox + ".taken") for mailbox in mailboxes) < 2:
            add_workers(max(2, len(workers) // 2))
    os.killpg(0, signal.SIGTERM)
    return 0


def _start_worker(job: settings.Settings, mailbox: str) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # It removes what it has half written.
            worker.run(job, mailbox)
        finally:
            os._exit(0)
    return pid


def _is_wanted(job: settings.Settings) -> bool:
    started = files.signature(os.path.join(job.folder, settings.SETTINGS))
    used = files.signature(os.path.join(job.folder, "workers"))  # Each call takes a mailbox there.
    return bool(started and used) and time.time() - used[-1] / 1e9 < _IDLE_SECONDS

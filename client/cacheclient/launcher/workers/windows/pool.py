"""Keeps the workers: as many as the build needs, and none that is frozen."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

from cacheclient.link import settings

assert sys.platform == "win32"

BEAT, TAKEN = b".", b"+"
"""What a worker prints: that it runs, and that a launcher has come."""
BEAT_SECONDS = 1.0
_MOST_WORKERS, _MOST_RESTARTS = 128, 10
_TICK_SECONDS = 0.1
_TICKS_FROZEN = 200  # Ticks, not seconds: a machine that sleeps stops the pool too.
_IDLE_SECONDS = 6 * 3600  # It ends a pool whose job has lost both its agent and its `stop`.


def pipe_names(job: settings.Settings) -> str:
    """What comes before a worker's number. Every user can list the pipes, so it does not show the secret."""
    return rf"\\.\pipe\cacheclient-{hashlib.sha256(job.secret.encode()).hexdigest()[:24]}-"


class _Worker:
    """The place of one worker. When its process ends, another takes the same pipe."""

    def __init__(self, folder: str, number: int) -> None:
        self._command = [sys.executable, "-IS", "-X", "utf8", sys.argv[0], "--worker", folder, str(number)]
        self.is_ready, self.used = False, 0.0
        self._silent_ticks, self._restarts = 0, 0
        self.process = self._start()

    def open(self) -> None:
        """Has it read the job's settings."""
        assert self.process.stdin
        self.process.stdin.close()
        threading.Thread(target=self._listen, args=[self.process], daemon=True).start()

    def tick(self) -> None:
        self._silent_ticks += self.is_ready
        if self._silent_ticks > _TICKS_FROZEN:
            self.process.kill()  # Its launcher then does the work itself.
        if self.process.returncode is not None and self._restarts < _MOST_RESTARTS:
            self.is_ready, self._silent_ticks, self._restarts = False, 0, self._restarts + 1
            self.process = self._start()
            self.open()

    def _start(self) -> subprocess.Popen[bytes]:
        """It has a console of its own, whose code page it can set, and keeps no folder from being removed."""
        return subprocess.Popen(
            self._command,
            cwd=os.path.dirname(sys.executable),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout:
            while printed := os.read(process.stdout.fileno(), 4096):
                self.is_ready, self._silent_ticks = True, 0
                self.used = time.monotonic() if TAKEN in printed else self.used
        process.wait()


def main() -> int:
    """Runs in the folder `workers`.

    The end of standard input says that the settings are there. It prints a byte once it is ready.
    """
    folder, started = os.path.dirname(os.getcwd()), time.monotonic()
    workers = [
        _Worker(folder, number) for number in range(min(os.cpu_count() or 1, 16) + 2)
    ]  # As Ninja's -j.
    try:
        os.read(0, 1)
        for worker in workers:
            worker.open()
        is_announced = False
        while os.access(os.path.join(folder, settings.SETTINGS), os.F_OK):
            if time.monotonic() - max(started, workers[0].used) > _IDLE_SECONDS:
                break
            if workers[0].is_ready and not is_announced:
                is_announced = True
                with suppress(OSError):  # The job may have stopped waiting.
                    os.write(1, BEAT)
            time.sleep(_TICK_SECONDS)
            with suppress(OSError):  # The machine may have no room for another process just now.
                for worker in workers:
                    worker.tick()
                if workers[-1].used:  # A launcher takes the first that is free.
                    _grow(workers, folder)
    finally:
        for worker in workers:
            worker.process.kill()
        for worker in workers:
            worker.process.wait()
    return 0


def _grow(workers: list[_Worker], folder: str) -> None:
    for _ in range(min(max(2, len(workers) // 2), _MOST_WORKERS - len(workers))):
        workers.append(_Worker(folder, len(workers)))
        workers[-1].open()

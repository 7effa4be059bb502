"""The agent's side of `job.watchdog`: it keeps a watchdog running, and shows it that the agent is alive."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cacheclient.agent.messages import Handover, Setup
from cacheclient.agent.threads import spawn
from cacheclient.context.installation import start_module
from cacheclient.link.framing import frame

_BEAT_EVERY = 0.2
_MAX_WATCHDOGS = 10


class Heartbeat:
    def __init__(self, folder: Path, setup: Setup, handover: Callable[[], Handover]) -> None:
        self._folder, self._setup, self._handover = folder, setup, handover
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._watchdogs_left = _MAX_WATCHDOGS
        self._lock = threading.Lock()
        self._beat()
        spawn(self._run)

    def stop(self) -> None:
        with self._lock:
            self._watchdogs_left = 0
            self._end_watchdog()

    def _run(self) -> None:
        while True:
            time.sleep(_BEAT_EVERY)
            self._beat()

    def _beat(self) -> None:
        handover = self._handover()
        messages: list[object] = [handover]
        try:
            with self._lock:
                if self._watchdog is None and self._watchdogs_left:
                    self._watchdogs_left -= 1
                    self._watchdog = start_module(
                        "cacheclient.job.watchdog",
                        self._folder,
                        str(os.getpid()),
                        *["--secret"] * self._setup.credentials.is_secret,
                        stdin=subprocess.PIPE,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        pass_fds=list(handover.sockets.values()),
                    )
                    messages = [self._setup, handover]
                watchdog = self._watchdog
            if watchdog and watchdog.stdin:
                watchdog.stdin.write(b"".join(map(frame, messages)))
                watchdog.stdin.flush()
        except OSError:  # The watchdog has died, or could not start. The next beat starts another.
            with self._lock:
                self._end_watchdog()

    def _end_watchdog(self) -> None:
        if self._watchdog:
            with suppress(OSError):
                self._watchdog.kill()
            self._watchdog.wait()
            self._watchdog = None

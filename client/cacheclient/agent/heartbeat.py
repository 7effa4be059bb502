"""The agent's side of `job.keeper`: it keeps a keeper running, and shows it that the agent is alive."""

from __future__ import annotations

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cacheclient.agent.messages import Handover, Setup, to_json
from cacheclient.agent.threads import spawn
from cacheclient.context.installation import start_module

_BEAT_EVERY = 0.2
_MAX_KEEPERS = 10


class Heartbeat:
    def __init__(self, folder: Path, setup: Setup, handover: Callable[[], Handover]) -> None:
        self._folder, self._setup, self._handover = folder, setup, handover
        self._keeper: subprocess.Popen[bytes] | None = None
        self._keepers_left = _MAX_KEEPERS
        self._lock = threading.Lock()
        self._beat()
        spawn(self._run)

    def stop(self) -> None:
        with self._lock:
            self._keepers_left = 0
            self._end_keeper()

    def _run(self) -> None:
        while True:
            time.sleep(_BEAT_EVERY)
            self._beat()

    def _beat(self) -> None:
        handover = self._handover()
        messages: list[object] = [handover]
        try:
            with self._lock:
                if self._keeper is None and self._keepers_left:
                    self._keepers_left -= 1
                    self._keeper = start_module(
                        "cacheclient.job.keeper",
                        self._folder,
                        stdin=subprocess.PIPE,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        pass_fds=list(handover.sockets.values()),
                    )
                    messages = [os.getpid(), self._setup, handover]
                keeper = self._keeper
            if keeper and keeper.stdin:
                keeper.stdin.write("".join(json.dumps(to_json(item)) + "\n" for item in messages).encode())
                keeper.stdin.flush()
        except OSError:  # The keeper has died, or could not start. The next beat starts another.
            with self._lock:
                self._end_keeper()

    def _end_keeper(self) -> None:
        if self._keeper:
            with suppress(OSError):
                self._keeper.kill()
            self._keeper.wait()
            self._keeper = None

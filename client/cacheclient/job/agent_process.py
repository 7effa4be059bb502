"""Starts a job's agent, and the successor of one that has died."""

from __future__ import annotations

import os
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cacheclient.agent import folders
from cacheclient.agent.messages import Ready, Setup
from cacheclient.context.installation import start_module
from cacheclient.errors import AgentError
from cacheclient.link.framing import frame, read_frame, record_in

_START_TIMEOUT = 20
_MAX_RESTARTS = 4


class AgentProcess:
    """An agent that is starting. It loads while the wrapper looks at the CI system and the compilers."""

    def __init__(self, folder: Path | None = None, sockets: Sequence[int] = ()) -> None:
        """With no folder it is a new job's."""
        try:
            self.folder = folder or folders.new_folder()
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            self._process = start_module("cacheclient.agent", self.folder, pass_fds=sockets, **pipes)
        except OSError as error:
            raise AgentError(f"the agent could not start: {error}") from None

    def configure(self, setup: Setup) -> Ready:
        """Returns once the agent listens."""
        assert self._process.stdin and self._process.stdout and self._process.stderr
        timer = threading.Timer(_START_TIMEOUT, self._process.kill)
        timer.daemon = True
        timer.start()
        try:
            self._process.stdin.write(frame(setup))
            self._process.stdin.flush()
            return record_in(read_frame(self._process.stdout.read))  # type: ignore[no-any-return]
        except OSError:
            self.kill()
            # Until the agent has loaded and opened its log, it writes to the pipe.
            early = "".join(
                f": {line}" for line in os.fsdecode(self._process.stderr.read()).splitlines()[-1:]
            )
            raise AgentError(f"the agent could not start{last_words(self.folder) or early}") from None
        finally:
            timer.cancel()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def replace_agent(folder_name: str, setup_frame: bytes, beat_frame: bytes, frozen_for: float) -> None:
    """Starts a successor from what the watchdog has heard. If that fails, the job's compiles run plainly."""
    folder, handover = Path(folder_name), record_in(beat_frame)
    state = folders.read_state(folder)
    if state is None or state["port"] != handover.ports.get("http"):  # The job has stopped, or never begun.
        return
    totals = handover.totals
    what = "did not answer" if frozen_for else "died"
    totals = totals._replace(
        errors={**totals.errors, "agent": totals.errors.get("agent", 0) + 1},
        first_fault=totals.first_fault
        or f"the job's agent {what}, and was started again{last_words(folder)}",
        lost=totals.lost + frozen_for,
    )
    setup = record_in(setup_frame)._replace(handover=handover._replace(totals=totals))
    with suppress(AgentError):
        if totals.errors["agent"] <= _MAX_RESTARTS:
            AgentProcess(folder, list(handover.sockets.values())).configure(setup)
            return
    folders.set_bypass(folder, True)


def last_words(folder: Path) -> str:
    with suppress(OSError, IndexError):
        return ": " + (folder / folders.LOG).read_text(errors="replace").splitlines()[-1]
    return ""

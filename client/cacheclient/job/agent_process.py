"""Starts a job's agent."""

import json
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from cacheclient.agent.folders import new_folder
from cacheclient.agent.messages import Ready, Setup, to_json
from cacheclient.context.installation import start_module
from cacheclient.errors import AgentError

_LOG = "agent.log"
_START_TIMEOUT = 20


class AgentProcess:
    """An agent that is starting. It loads while the wrapper looks at the CI system and the compilers."""

    def __init__(self) -> None:
        try:
            self.folder = new_folder()
            with (self.folder / _LOG).open("wb") as log:
                self._process = start_module(
                    "cacheclient.agent",
                    self.folder,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                )
        except OSError as error:
            raise AgentError(f"the agent could not start: {error}") from None

    def configure(self, setup: Setup) -> Ready:
        """Returns once the agent listens."""
        assert self._process.stdout
        watchdog = threading.Timer(_START_TIMEOUT, self._process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            self._send(json.dumps(to_json(setup)))
            return Ready.decode(json.loads(self._process.stdout.readline()))
        except ValueError:
            raise AgentError(f"the agent could not start{last_words(self.folder)}") from None
        finally:
            watchdog.cancel()

    def detach(self, owner: int) -> None:
        """Lets the agent outlive this process, until `owner` ends (0: nobody) or the job has been idle."""
        self._send(str(owner))

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _send(self, line: str) -> None:
        assert self._process.stdin
        with suppress(OSError):  # A dead agent shows at the next read.
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()


def last_words(folder: Path) -> str:
    with suppress(OSError, IndexError):
        return ": " + (folder / _LOG).read_text(errors="replace").splitlines()[-1]
    return ""

"""The commands that the wrapper gives a running agent."""

from __future__ import annotations

import socket
from contextlib import closing, suppress
from typing import Any

from cacheclient.agent.messages import Check, Exit, Finish, Ping, Status
from cacheclient.errors import AgentError
from cacheclient.job.agent_process import last_words
from cacheclient.job.state import Job
from cacheclient.link.framing import Connection

_TIMEOUT = 4.0
_PING_TIMEOUT = 4.0  # Its watchdog replaces a frozen agent within this.
_EXIT_TIMEOUT = 0.5


def check(job: Job) -> Status:
    return _send(job, Check(), _TIMEOUT)  # type: ignore[no-any-return]


def finish(job: Job, request: Finish) -> Status:
    _send(job, Ping(), _PING_TIMEOUT)  # An agent that hangs must not get the whole time for uploads.
    return _send(job, request, request.drain_timeout + _TIMEOUT)  # type: ignore[no-any-return]


def dismiss(job: Job) -> None:
    """A large queue's files may take the agent longer to erase than this waits."""
    with suppress(AgentError):
        _send(job, Exit(), _EXIT_TIMEOUT)


def _send(job: Job, message: object, timeout: float) -> Any:
    assert job.folder
    try:
        with closing(Connection.to(job.address, job.secret, timeout)) as connection:
            connection.send(message)
            return connection.receive()
    except socket.timeout:
        raise AgentError("the job's agent does not answer, so the build was not fully cached") from None
    except OSError:
        raise AgentError(
            f"the job's agent died, so the build may not have been fully cached{last_words(job.folder)}"
        ) from None

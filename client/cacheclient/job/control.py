"""The commands that the wrapper gives a running agent."""

import json
import socket
from contextlib import suppress
from typing import Any

from cacheclient.agent.messages import Finish, Status, to_json
from cacheclient.errors import AgentError
from cacheclient.job.agent_process import last_words
from cacheclient.job.record import Job

_TIMEOUT = 4.0
_PING_TIMEOUT = 4.0  # Its keeper replaces a frozen agent within this.
_EXIT_TIMEOUT = 0.5


def check(job: Job) -> Status:
    """The agent's status, once the server has answered its first request or has failed to."""
    return Status.decode(_send(job, "check", None, _TIMEOUT))


def finish(job: Job, request: Finish) -> Status:
    _send(job, "ping", None, _PING_TIMEOUT)  # An agent that hangs must not get the whole time for uploads.
    return Status.decode(_send(job, "finish", request, request.drain_timeout + _TIMEOUT))


def dismiss(job: Job) -> None:
    """The agent erases the job's folder, and never replies. A large queue's files may take it longer."""
    with suppress(AgentError):
        _send(job, "exit", None, _EXIT_TIMEOUT)


def _send(job: Job, name: str, message: object, timeout: float) -> Any:
    """Speaks HTTP by hand, since importing http.client takes longer than the rest of `stop`."""
    assert job.folder
    content = json.dumps(to_json(message))
    request = (
        f"POST /control/{name} HTTP/1.1\r\nAuthorization: Bearer {job.secret}\r\n"
        f"Content-Length: {len(content)}\r\n\r\n{content}"
    )
    try:
        with socket.create_connection(("127.0.0.1", job.port), timeout) as connection:
            connection.sendall(request.encode())
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as stream:
                _head, _, body = stream.read().partition(b"\r\n\r\n")
                return json.loads(body)
    except socket.timeout:
        raise AgentError("the job's agent does not answer, so the build was not fully cached") from None
    except (OSError, ValueError):
        raise AgentError(
            f"the job's agent died, so the build may not have been fully cached{last_words(job.folder)}"
        ) from None

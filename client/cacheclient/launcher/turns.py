"""`--share-work`: a call asks the agent for its turn before it runs a compiler. `agent.turns` decides.

The call has a connection to itself, and sends a line for each step. Closing it gives everything back. Without
`--share-work`, or when the agent does not answer, every step passes at once.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from cacheclient.launcher.call import Call
from cacheclient.launcher.settings import BYPASS

_CONNECT_SECONDS = 5
_MOST_AGENTS = 3
# With these a command may be one end of a pipe, whose other end could be waiting for the same slot.
_PIPED = frozenset(("-", "-E", "/E", "-o-", "/dev/stdin", "/dev/stdout"))


class Turn:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._urls = call.settings.turn_urls or {}
        self._url = self._urls.get("host", "")
        self._connection: socket.socket | None = None
        self._has_looked_again = False

    @property
    def is_shared(self) -> bool:
        return bool(self._url)

    def take_slot(self) -> None:
        self._ask(f"slot {self._call.launcher_pid}")

    def take_slot_for_plain_command(self) -> None:
        """The slot is kept until this turn is closed and the launcher's process has ended."""
        if _PIPED.isdisjoint(self._call.arguments):
            self.take_slot()
            self._ask("plain")

    def must_look_again(self, route: str, name: str) -> bool:
        """Waits while another job compiles the same. False: this call has a slot, and is to compile."""
        answer = self.is_shared and self._ask(f"claim {self._urls[route].split('/')[-2]} {name}") == "look"
        self._has_looked_again |= answer
        return answer

    def note_hit(self) -> None:
        if self._has_looked_again:
            self._ask("hit")

    def note_end(self) -> None:
        """The compile is over, and its result, if it has one, is with the agent."""
        self._ask("stored")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _ask(self, line: str) -> str:
        for _ in range(_MOST_AGENTS if self._url else 0):
            try:
                if answer := self._exchange(line):
                    return answer
            except (ConnectionResetError, BrokenPipeError):
                pass
            except OSError:
                break
            self.close()
        self._url = ""
        return ""

    def _exchange(self, line: str) -> str:
        """Gives "" when the agent has died. Its successor listens at the same port."""
        self._connection = self._connection or self._connect()
        self._connection.sendall(line.encode() + b"\n")
        while True:
            with suppress(socket.timeout):
                return self._connection.recv(4096).decode().strip()
            self._call.check_wanted()
            if os.path.exists(os.path.join(self._call.settings.folder, BYPASS)):
                raise OSError("the job has given up on its agent")

    def _connect(self) -> socket.socket:
        address = self._url.split("/")[2]
        connection = socket.socket()
        try:
            connection.settimeout(_CONNECT_SECONDS)
            connection.connect(("127.0.0.1", int(address.partition(":")[2])))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            secret = self._call.settings.turn_secret
            connection.sendall(f"POST /turn HTTP/1.1\r\nAuthorization: Bearer {secret}\r\n\r\n".encode())
        except OSError:
            connection.close()
            raise
        connection.settimeout(0.5)
        return connection

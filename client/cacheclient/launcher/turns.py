"""`--share-work`: a call asks the agent for its turn before it runs a compiler. `agent.turns` decides.

The call has a connection to itself, and sends a line for each step. Closing it gives everything back. Without
`--share-work`, or when the agent does not answer, every step passes at once.
"""

from __future__ import annotations

import socket

from cacheclient.launcher import agent_link
from cacheclient.launcher.call import Call

_MOST_AGENTS = 3
# With these a command may be one end of a pipe, whose other end could be waiting for the same slot.
_PIPED = frozenset(("-", "-E", "/E", "-o-", "/dev/stdin", "/dev/stdout"))


class Turn:
    def __init__(self, call: Call) -> None:
        self._call = call
        self.is_shared = bool(call.settings.open_calls)
        self._connection: socket.socket | None = None
        self._has_looked_again = False

    def take_slot(self) -> None:
        self._ask(f"slot {self._call.launcher_pid}")

    def take_slot_for_plain_command(self) -> None:
        """The slot is kept until this turn is closed and the launcher's process has ended."""
        if _PIPED.isdisjoint(self._call.arguments):
            self.take_slot()
            self._ask("plain")

    def must_look_again(self, route: str, name: str) -> bool:
        """Waits while another job compiles the same. False: this call has a slot, and is to compile."""
        answer = self._ask(f"claim {self._call.settings.cuda_versions[route]} {name}") == "look"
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
        for _ in range(_MOST_AGENTS if self.is_shared else 0):
            try:
                if answer := self._exchange(line):
                    return answer
            except (ConnectionResetError, BrokenPipeError):
                pass
            except OSError:
                break
            self.close()
        self.is_shared = False
        return ""

    def _exchange(self, line: str) -> str:
        """Gives "" when the agent has died. Its successor listens at the same port."""
        self._connection = self._connection or agent_link.connect(self._call, "/turn")
        self._connection.sendall(line.encode() + b"\n")
        return agent_link.receive(self._call, self._connection, 4096).decode().strip()

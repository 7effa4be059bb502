"""Sends the fast path's replies together, once the requests that came with them have been answered.

That keeps the interpreter's data in the processor's caches while it answers: see `model.deferred`.
"""

import asyncio

from cacheserver.model.deferred import Deferred

Reply = tuple[bytes, bytes]  # A head and a body.

_MAX_HELD_SIZE = 256 << 10  # With the most that wait, this is 32 MiB for one turn of the event loop.


class Outbox:
    """Flush it before anything else writes to a connection, or closes it."""

    def __init__(self) -> None:
        self._replies = Deferred(_send)
        self._is_due = False

    def add(self, transport: asyncio.WriteTransport, reply: Reply) -> None:
        self._replies.add((transport, reply))
        if len(reply[0]) + len(reply[1]) > _MAX_HELD_SIZE:
            self.flush()
        elif not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self.flush)

    def flush(self) -> None:
        self._is_due = False
        self._replies.flush()


def _send(replies: list[tuple[asyncio.WriteTransport, Reply]]) -> None:
    for transport, reply in replies:
        if not transport.is_closing():
            transport.writelines(reply)

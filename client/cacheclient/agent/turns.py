"""`--share-work`: decides when each of the job's calls may compile. `launcher.turns` is the other side.

A call takes a slot before all else, so the job does no more at once than with -j set to its slots, and
claims only what it can start. A call that finds the claim taken gives its slot back while it waits, so the
job goes on to other files. Whoever holds a claim holds a slot and waits for nothing, so no cycle can form.
"""

from __future__ import annotations

import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from cacheclient.agent import claims
from cacheclient.agent.claims import Claims
from cacheclient.agent.messages import Sharing
from cacheclient.agent.shared import Shared
from cacheserver.protocol.claims import BUSY, ENDED, FREE

_NOTICEABLE_WAIT = 0.05


class _Slots:
    """First come, first served. It also times how long a slot stands idle while calls wait for other jobs."""

    def __init__(self, count: int) -> None:
        self.count = self._free = count
        self.seconds_waited = 0.0
        self._queue: deque[threading.Event] = deque()
        self._waiting = 0
        self._timed_at = 0.0
        self._lock = threading.Lock()

    def take(self) -> None:
        with self._timed():
            if self._free:
                self._free -= 1
                return
            self._queue.append(given := threading.Event())
        given.wait()

    def give_back(self) -> None:
        with self._timed():
            if self._queue:
                self._queue.popleft().set()
            else:
                self._free += 1

    @contextmanager
    def waiting_for_another_job(self) -> Iterator[None]:
        with self._timed():
            self._waiting += 1
        try:
            yield
        finally:
            with self._timed():
                self._waiting -= 1

    @contextmanager
    def _timed(self) -> Iterator[None]:
        with self._lock:
            now = time.monotonic()
            self.seconds_waited += (now - self._timed_at) * min(self._waiting, self._free) / self.count
            self._timed_at = now
            yield


class Turns:
    def __init__(self, shared: Shared, cuda_versions: list[str]) -> None:
        self._ledger = shared.ledger
        self._slots = _Slots(shared.options.slots)
        self._claims = {cuda: Claims(shared, cuda) for cuda in cuda_versions}
        self._open: set[_Turn] = set()
        self._most_open = 0

    def converse(self, stream: BinaryIO, connection: socket.socket) -> None:
        """Serves one call, until its launcher closes the connection."""
        turn = _Turn(self._slots, self._claims)
        self._open.add(turn)
        self._most_open = max(self._most_open, len(self._open))
        try:
            for line in stream:
                command, _, argument = line.decode().strip().partition(" ")
                if command == "hit":
                    self._ledger.add(shared_compiles=1)
                connection.sendall(turn.obey(command, argument).encode() + b"\n")
        finally:
            self._open.discard(turn)
            turn.close()

    def finish(self) -> None:
        for each in self._claims.values():
            each.finish()

    def figures(self) -> Sharing:
        return Sharing(
            self._ledger.counts["shared_compiles"],
            round(self._slots.seconds_waited, 3),
            self._slots.count,
            self._most_open,
            is_supported=not any(each.is_unsupported for each in self._claims.values()),
        )


class _Turn:
    def __init__(self, slots: _Slots, by_cuda: dict[str, Claims]) -> None:
        self._slots, self._by_cuda = slots, by_cuda
        self._claims = next(iter(by_cuda.values()))
        self._pid = 0  # The launcher's, where it is known to be in the agent's /proc.
        self._has_slot = self._outlives_connection = False
        self._name = ""  # Of the claim that was last asked for.
        # After a wait the miss is old: another job may have stored the entry, and the tool's clock has run.
        self._is_stale = False

    def obey(self, command: str, argument: str) -> str:
        if command == "slot":
            self._pid = int(argument)
            self._take_slot()
            self._is_stale = False  # The call has yet to look.
        elif command == "plain":
            self._outlives_connection = True
        elif command == "claim":
            return self._claim(*argument.split())
        else:  # "stored" or "hit".
            self._claims.end(self._name, is_stored=command == "stored")
            self._give_slot_back()
        return "ok"

    def close(self) -> None:
        self._claims.end(self._name, is_stored=False)
        while self._outlives_connection and _state(self._pid) not in ("", "Z"):
            time.sleep(0.02)
        self._give_slot_back()

    def _claim(self, cuda: str, name: str) -> str:
        if name != self._name:
            self._claims.end(self._name, is_stored=False)
            self._claims, self._name = self._by_cuda[cuda], name
            self._contend()
        if not self._is_stale:
            self._take_slot()
        is_stale, self._is_stale = self._is_stale, False
        return "look" if is_stale else "compile"

    def _contend(self) -> None:
        """Ends when the claim is this call's, or there is nobody to wait for."""
        deadline, state = time.monotonic() + claims.LONGEST_WAIT, FREE
        while state == FREE:
            self._take_slot()
            state = self._claims.take(self._name, lambda: not _is_stopped(self._pid))
            if state in (BUSY, ENDED):
                self._give_slot_back()
                self._is_stale = True
            if state == BUSY:
                with self._slots.waiting_for_another_job():
                    state = self._claims.wait(self._name, deadline)

    def _take_slot(self) -> None:
        if not self._has_slot:
            started = time.monotonic()
            self._slots.take()
            self._has_slot = True
            self._is_stale |= time.monotonic() - started > _NOTICEABLE_WAIT

    def _give_slot_back(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._slots.give_back()


def _state(pid: int) -> str:
    """The letter in Linux's /proc, or "" when there is no such process."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2][:1].decode()
    return ""


def _is_stopped(pid: int) -> bool:
    """Whether a signal has stopped the process or one below it. Nobody is to wait for such a compile."""
    with suppress(OSError), open(f"/proc/{pid}/task/{pid}/children") as file:
        return _state(pid) == "T" or any(_is_stopped(int(child)) for child in file.read().split())
    return _state(pid) == "T"

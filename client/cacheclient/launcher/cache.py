"""The job's agent, as one call sees it. Without an agent every lookup misses, and nothing is stored."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cacheclient.compile.call import Call
from cacheclient.compile.inputs import receipt
from cacheclient.compile.inputs.receipt import Receipt
from cacheclient.compile.task import Task
from cacheclient.launcher import notes, results
from cacheclient.launcher.notes import Told
from cacheclient.link import requests
from cacheclient.link.events import Event
from cacheclient.link.framing import Connection, read_chunks
from cacheclient.link.requests import Stored
from cacheclient.link.settings import Settings

_LOOK_UP_EVERY = 0.5
_LONGEST_SILENCE = 30 * 60  # The agent bounds its own waits, and its watchdog replaces it if it freezes.


class _Line:
    """A connection, and what it has carried. A worker keeps it from call to call."""

    def __init__(self, settings: Settings) -> None:
        self.connection = Connection.to(settings.agent, settings.secret, _LOOK_UP_EVERY)
        self.told = Told()


_idle: list[_Line] = []


class Miss(NamedTuple):
    receipt: Receipt
    probes: dict[str, bool]
    """Whether each header that __has_include asks for is there."""
    seconds: float
    was_wrong_hit: bool = False


class Cache:
    """The entries of one key. With no `task`, they are for a step of a compile."""

    def __init__(self, call: Call, cuda: str, key: str, task: Task | None = None) -> None:
        self._call, self.cuda, self.key, self._task = call, cuda, key, task
        self._line = _idle.pop() if _idle else None
        self._is_in_step = True  # No request is under way.

    @staticmethod
    def of(task: Task) -> Cache:
        settings, version = task.call.settings, task.compile.cuda_version
        return Cache(
            task.call, settings.nvcc_scope or version if version else settings.host_scope, task.key, task
        )

    def receipts(self) -> Iterator[Receipt]:
        """The likeliest first."""
        content = self._ask(requests.Lookup(self.cuda, self.key, self._task is None), tries=2)
        while content:
            if (found := receipt.parse(content)) and found.key == self.key:
                yield found
            content = self._ask(requests.NextReceipt())

    def fetch(self, found: Receipt, paths: list[str]) -> Stored | None:
        """Writes the result of `found`, the receipt given last. None when it is gone or damaged."""
        stored: Stored | None = self._ask(requests.FetchResult())
        if not stored:
            return None
        self._is_in_step = False
        try:
            with results.replacing(paths) as outputs:
                results.unpack(stored, self._body(stored.size), found.sizes, found.checksum, outputs)
                self._call.check_wanted()
        except results.DamagedError:
            Event("error", "a result was damaged").write(self._call.settings.folder)
            return None
        except (ConnectionError, TimeoutError):
            return None
        return stored

    def note_hit(self, found: Receipt) -> None:
        if self._line:
            note = notes.describe(self._task, found, self._line.told, None) if self._task else None
            self._ask(requests.Used(note))

    def store_part(self, made: Receipt, stored: Stored, body: Iterable[bytes]) -> None:
        self._ask(requests.StorePart(self.cuda, made.key, made.encode(), stored), body)

    def note_miss(self, miss: Miss, stored: Stored, body: Iterable[bytes]) -> None:
        """Stores the result, unless its receipt has no checksum."""
        made, probes, seconds, was_wrong = miss
        if self._line is None or not self._is_in_step:
            self._ask(requests.Done())  # For a connection: the agent may have a successor by now.
        if self._line and self._task:
            note = notes.describe(self._task, made, self._line.told, probes)
            content = made.encode() if made.checksum else b""
            self._ask(requests.Missed(self.cuda, made.key, content, stored, seconds, note, was_wrong), body)

    def claim(self, name: str) -> str | None:
        return self._ask(requests.Claim(name, self._call.launcher_pid))  # type: ignore[no-any-return]

    def await_claim(self) -> str | None:
        return self._ask(requests.AwaitClaim())  # type: ignore[no-any-return]

    def close(self) -> None:
        if self._line and self._is_in_step and self._call.settings.slots:
            self._ask(requests.Done())
        if self._line and self._is_in_step:
            _idle.append(self._line)
        elif self._line:
            self._line.connection.close()

    def _body(self, size: int) -> Iterator[bytes]:
        assert self._line
        yield from read_chunks(self._line.connection.read, size)
        self._is_in_step = True

    def _ask(self, request: object, body: Iterable[bytes] = (), tries: int = 1) -> Any:
        """None after a fault. A second try reaches the successor of an agent that has died."""
        for _ in range(tries):
            if self._line and not self._is_in_step:
                self._line.connection.close()
                self._line = None
            self._is_in_step = False
            try:
                self._line = self._line or _Line(self._call.settings)
                self._line.connection.on_silence = self._patience()
                self._line.connection.send(request, body)
                reply = self._line.connection.receive()
            except OSError:
                continue
            self._is_in_step = True
            return reply
        return None

    def _patience(self) -> Any:
        call, deadline = self._call, time.monotonic() + _LONGEST_SILENCE

        def go_on() -> None:
            call.check_wanted()
            if call.settings.is_bypassed() or time.monotonic() > deadline:
                raise TimeoutError("the job has given up on its agent")

        return go_on

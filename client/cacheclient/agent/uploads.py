"""The queue of stores and deletes. A compile waits only for the runner's disk."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Tuple

from cacheclient.agent.breaker import Breaker
from cacheclient.agent.ledger import Ledger
from cacheclient.agent.spool import Body, Read, Spool, SpoolError, discard
from cacheclient.agent.threads import spawn
from cacheclient.context.options import Options
from cacheclient.errors import ServerError
from cacheclient.server.session import TIMEOUT, Session
from cacheserver.protocol.batch import COMPILE_MS_HEADER, UNASKED_HEADER
from cacheserver.protocol.units import format_size

_WORKERS = 8
_BLOCK = 4096
_MAX_ENTRIES = 100_000  # At about 500 bytes of memory each.
_SLOWEST_COMMIT = 5e6  # Bytes a second: a server is silent while it checks and syncs what it has received.
_RETRY_EVERY = 0.5
_WORTH_RETRYING = (0, 401, 408, 429)  # And every 5xx. 0 is no reply.

Name = Tuple[str, str]  # CUDA version and key.


class Uploads:
    """Only the latest write of a key is kept, and no key is in flight twice, so the last write wins."""

    def __init__(
        self, session: Session, spool: Spool, ledger: Ledger, breaker: Breaker, options: Options
    ) -> None:
        self.unstored: Counter[str] = Counter()  # Results that the server will not see, by CUDA version.
        self._session, self._spool, self._ledger, self._options = session, spool, ledger, options
        self._waiting: dict[Name, Body | None] = {}  # None is a delete.
        self._flying: dict[Name, Body | None] = {}
        self._bytes = 0  # Of both, and of what is being received.
        self._workers = 0
        self._breaker = breaker
        self._failed_at = 0.0  # 0 after a success.
        self._progressed = 0.0
        lock = threading.RLock()
        self._changed, self._finished = threading.Condition(lock), threading.Condition(lock)

    def may_write(self, cuda: str) -> bool:
        """True until the server has said otherwise."""
        scope = self._session.scopes.get(cuda)
        return not self._options.read_only and (scope is None or scope.can_write)

    def pending(self, name: Name) -> list[Body] | None:
        """What the job has written under this name and the server may not have yet."""
        with self._changed:
            for writes in (self._waiting, self._flying):
                if name in writes:
                    return [body] if (body := writes[name]) else []
        return None

    def put(self, name: Name, read: Read, size: int, compile_ms: int) -> None:
        """Reads all `size` bytes, whether or not they are kept."""
        if not (self.may_write(name[0]) and self._reserve(size)):
            head = read(min(size, 4))
            discard(read, size - len(head))
            self._give_up(name, Body(size, head))
            return
        try:
            body = self._spool.receive(read, size)
        except (SpoolError, OSError) as error:
            with self._changed:
                self._bytes -= _blocks(size)
            if isinstance(error, OSError):
                raise
            self._ledger.fault("runner_disk", error)
            self._ledger.add(dropped=1)
            return
        body.compile_ms = 0 if body.is_manifest else compile_ms
        self._enqueue(name, body)

    def delete(self, name: Name) -> None:
        if self.may_write(name[0]) and self._reserve(0):
            self._enqueue(name, None)

    def drain(self, timeout: float, wait_limit: float, at_least: float) -> None:
        """Waits for an empty queue, but no longer than `timeout`, or `wait_limit` past the last progress."""
        started = time.monotonic()
        with self._changed:
            while left := len(self._waiting) + len(self._flying):
                stalled_at = max(self._progressed + wait_limit, started + at_least)
                wait = min(started + timeout, stalled_at) - time.monotonic()
                if wait <= 0:
                    reason = "stopped taking them" if stalled_at < started + timeout else "needed more time"
                    text = f"uploads were given up: {self._session.pool.name} {reason} (--drain-timeout)"
                    self._ledger.fault("drain", text)
                    self._ledger.add(dropped=left)
                    return
                self._finished.wait(wait)

    def _reserve(self, size: int) -> bool:
        with self._changed:
            if self._bytes + _blocks(size) <= self._options.queue_size and len(self._waiting) < _MAX_ENTRIES:
                self._bytes += _blocks(size)
                return True
        limit = format_size(self._options.queue_size)
        self._ledger.fault("queue_full", f"the upload queue was full at {limit}: raise --queue-size")
        return False

    def _enqueue(self, name: Name, body: Body | None) -> None:
        with self._changed:
            if not self._waiting and not self._flying:
                self._progressed = time.monotonic()
            if name in self._waiting:
                self._release(self._waiting.pop(name))
            self._waiting[name] = body
            if self._workers < min(_WORKERS, len(self._waiting) + len(self._flying)):
                self._workers += 1
                spawn(self._work)
            self._changed.notify()

    def _release(self, body: Body | None) -> None:
        self._bytes -= _blocks(body.size if body else 0)

    @property
    def _failing(self) -> bool:
        return self._breaker.is_open or self._failed_at > self._breaker.closed_at

    def _next(self) -> Name | None:
        if self._failing and self._flying:  # One attempt at a time is enough to find a server that is back.
            return None
        return next((name for name in self._waiting if name not in self._flying), None)

    def _work(self) -> None:
        while True:
            with self._changed:
                while (name := self._next()) is None:
                    self._changed.wait(_RETRY_EVERY if self._waiting else None)
                self._flying[name] = self._waiting.pop(name)
            settled = self._attempt(name, self._flying[name])
            with self._changed:
                if settled or name in self._waiting:
                    self._release(self._flying.pop(name))
                else:
                    self._waiting[name] = self._flying.pop(name)
                self._changed.notify(len(self._waiting))
                self._finished.notify()

    def _attempt(self, name: Name, body: Body | None) -> bool:
        """False when it is to be tried again."""
        started = time.monotonic()
        try:
            self._send(name, body)
        except ServerError as error:
            if body is None and error.status == 404:
                return True
            self._ledger.fault(error.cause, error)
            if error.status in _WORTH_RETRYING or error.status >= 500:
                self._failed_at = started
                time.sleep(_RETRY_EVERY)
                return False
            self._give_up(name, body)
        else:
            self._progressed = time.monotonic()
        self._failed_at = 0
        return True

    def _send(self, name: Name, body: Body | None) -> None:
        cuda, key = name
        scope = self._session.scope_info(cuda)
        path = f"/cache/{self._session.address(cuda).prefix()}/{key}"
        if not scope.can_write:
            self._give_up(name, body)
        elif body is None:
            with self._session.request("DELETE", path):
                pass
        elif body.size > scope.max_entry_size:
            sizes = f"{format_size(body.size)} is over the server's {format_size(scope.max_entry_size)}"
            raise ServerError(f"an entry of {sizes}", "too_large", 413)
        else:
            headers = {"Content-Length": str(body.size)}
            if body.compile_ms:
                headers[COMPILE_MS_HEADER] = str(body.compile_ms)
            if self._options.write_only:
                headers[UNASKED_HEADER] = "1"
            timeout = TIMEOUT + body.size / _SLOWEST_COMMIT
            with self._session.request("PUT", path, lambda: self._watched(body), headers, timeout):
                self._ledger.add(uploaded=1, uploaded_bytes=body.size)

    def _watched(self, body: Body) -> Iterator[bytes]:
        for number, chunk in enumerate(body.chunks()):
            if number and not self._failing:  # Sending the same bytes again and again is no progress.
                self._progressed = time.monotonic()
            yield chunk

    def _give_up(self, name: Name, body: Body | None) -> None:
        if body and self.may_write(name[0]):
            self._ledger.add(dropped=1)
        if body and not body.is_manifest and not self._options.write_only:
            with self._changed:
                self.unstored[name[0]] += 1


def _blocks(size: int) -> int:
    return (size // _BLOCK + 1) * _BLOCK

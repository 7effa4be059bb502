"""The queue of stores and deletes. A compile waits only for the runner's disk."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from typing import Literal, Tuple

from cacheclient.agent.breaker import Breaker
from cacheclient.agent.counters import Counters
from cacheclient.agent.reads.batches import read_small
from cacheclient.agent.receipts import codec
from cacheclient.agent.spool import Body, NoRoomError, Spool, SpoolError, Traits, disk_size
from cacheclient.agent.threads import spawn
from cacheclient.agent.writes.usage import Usage
from cacheclient.context.options import Options
from cacheclient.errors import ServerError
from cacheclient.link.framing import CHUNK, Read, discard
from cacheclient.server.backoff import Backoff
from cacheclient.server.session import TIMEOUT, Session
from cacheserver.protocol.batch import COMPILE_MS_HEADER, UNASKED_HEADER
from cacheserver.protocol.keys import key_form
from cacheserver.protocol.units import format_size

_SENDERS, _SENDERS_FOR_SMALL = 8, 32  # Small entries wait for round trips, and large ones for the link.
_MAX_ENTRIES = 100_000  # At about 700 bytes of memory each.
_SLOWEST_COMMIT = 5e6  # Bytes a second: a server is silent while it checks and syncs what it has received.
_LOOK_EVERY = 0.25
_WORTH_RETRYING = (0, 401, 408, 429)  # And every 5xx. 0 is no reply.
_LONE_FAILURES = 3  # An entry is given up when it fails this often while others succeed in between.

Name = Tuple[str, str]  # CUDA version and key.
Drained = Literal["done", "stalled", "timed out"]


class _Write:
    """A store, or a delete, whose empty body only keeps it on disk."""

    __slots__ = ("body", "failures", "is_delete", "successes_seen")

    def __init__(self, body: Body, *, is_delete: bool) -> None:
        self.body, self.is_delete = body, is_delete
        self.failures, self.successes_seen = 0, -1


class Uploads:
    """Only the latest write of a key is kept, and no key is in flight twice, so the last write wins."""

    def __init__(
        self,
        session: Session,
        spool: Spool,
        counters: Counters,
        breaker: Breaker,
        usage: Usage,
        options: Options,
    ) -> None:
        self._session, self._spool, self._counters, self._options = session, spool, counters, options
        self._waiting: dict[Name, _Write] = {}
        self._flying: dict[Name, _Write] = {}
        self._bytes = 0  # Of both, and of what is being received.
        self._senders = self._successes = 0
        self._breaker, self._usage = breaker, usage
        self._backoff = Backoff(0.5, 8)
        self._failed_at = self._retry_at = 0.0  # 0 after a success.
        self._progressed = 0.0
        self._committing_until = 0.0
        lock = threading.RLock()
        self._changed, self._finished = threading.Condition(lock), threading.Condition(lock)
        for label, body in spool.recover():
            cuda, spelled, key = label.replace("=", "/").split("+")
            self._bytes += disk_size(body.size)
            self._enqueue((cuda, key), body, _traits_from(spelled))

    def may_write(self, cuda: str) -> bool:
        """True until the server has said otherwise."""
        scope = self._session.scopes.get(cuda)
        return not self._options.read_only and (scope is None or scope.can_write)

    def pending(self, name: Name) -> list[Body] | None:
        """What the job has written under this name and the server may not have yet."""
        with self._changed:
            if write := self._waiting.get(name) or self._flying.get(name):
                return [] if write.is_delete else [write.body]
        return None

    def queued(self) -> set[Name]:
        with self._changed:
            return {*self._waiting, *self._flying}

    def has_packages(self) -> bool:
        with self._changed:
            return any(map(_is_package, [*self._waiting, *self._flying]))

    def put(self, name: Name, read: Read, size: int, traits: Traits) -> bool:
        """Reads all `size` bytes, and says whether the entry is queued."""
        if not self.may_write(name[0]):
            discard(read, size)
        elif self._accept(name, read, size, traits):
            return True
        self._count_unstored(name, traits)
        return False

    def delete(self, name: Name) -> None:
        if self.may_write(name[0]):
            self._accept(name, lambda _: b"", 0, None)

    def give_back(self, size: int) -> None:
        """Frees so much disk, from the entries that save the least compile time for their size."""
        with self._changed:
            on_disk = [
                (name, write.body)
                for name, write in self._waiting.items()
                if write.body.path and not write.is_delete
            ]
            on_disk.sort(key=lambda item: (not item[1].traits.is_result, item[1].worth / (item[1].size + 1)))
            for name, body in on_disk:
                if size <= 0:
                    return
                size -= disk_size(body.size)
                self._release(self._waiting.pop(name))
                self._count_unstored(name, body.traits)
                self._counters.fault(
                    "runner_disk", "uploads were given up, since the build needed their disk space"
                )

    def drain(self, timeout: float, stall_limit: float, at_least: float) -> Drained:
        """Waits for an empty queue, but no longer than `timeout`, or `stall_limit` past the last progress."""
        started = time.monotonic()
        with self._changed:
            self._backoff = Backoff(0.25, 0.5)  # The job is waiting now, and this is its last chance.
            self._retry_at = 0
            self._changed.notify()
            while left := len(self._waiting) + len(self._flying):
                stalled_at = max(self._progressed + stall_limit, self._committing_until, started + at_least)
                wait = min(started + timeout, stalled_at) - time.monotonic()
                if wait <= 0:
                    self._counters.add(dropped=left)
                    return "stalled" if stalled_at <= started + timeout else "timed out"
                self._finished.wait(wait)
        return "done"

    def _accept(self, name: Name, read: Read, size: int, traits: Traits | None) -> Body | None:
        """No traits mean a delete."""
        if not self._reserve(size):
            discard(read, size)
            return None
        cuda, key = name
        label = f"{cuda}+{'.'.join(str(int(each)) for each in traits or ())}+{key.replace('/', '=')}"
        try:
            body = self._spool.receive_upload(read, size, label)
        except (SpoolError, OSError) as error:
            with self._changed:
                self._bytes -= disk_size(size)
            if isinstance(error, OSError):
                raise
            self._counters.fault("runner_disk", error)
            if isinstance(error, NoRoomError):
                discard(read, size)
            return None
        self._enqueue(name, body, traits)
        return body

    def _reserve(self, size: int) -> bool:
        with self._changed:
            if (
                self._bytes + disk_size(size) <= self._options.queue_size
                and len(self._waiting) < _MAX_ENTRIES
            ):
                self._bytes += disk_size(size)
                return True
        limit = format_size(self._options.queue_size)
        self._counters.fault("queue_full", f"the upload queue was full at {limit}: raise --queue-size")
        return False

    def _enqueue(self, name: Name, body: Body, traits: Traits | None) -> None:
        body.traits = traits or Traits()
        with self._changed:
            if not self._waiting and not self._flying:
                self._progressed = time.monotonic()
            if name in self._waiting:
                self._release(self._waiting.pop(name))
            self._waiting[name] = _Write(body, is_delete=traits is None)
            if self._senders < min(_SENDERS_FOR_SMALL, len(self._waiting) + len(self._flying)):
                self._senders += 1
                spawn(self._work)
            self._changed.notify()

    def _release(self, write: _Write) -> None:
        self._bytes -= disk_size(write.body.size)

    @property
    def _failing(self) -> bool:
        return self._breaker.is_open or self._failed_at > self._breaker.closed_at

    def _next(self) -> Name | None:
        # One attempt at a time is enough to find a server that is back.
        if self._failing and (self._flying or time.monotonic() < self._retry_at):
            return None
        name = next((name for name in self._waiting if name not in self._flying), None)
        if name and len(self._flying) >= _SENDERS and self._waiting[name].body.size > CHUNK:
            return None
        return name

    def _work(self) -> None:
        while True:
            with self._changed:
                while (name := self._next()) is None:
                    self._changed.wait(_LOOK_EVERY if self._waiting else None)
                self._flying[name] = self._waiting.pop(name)
            settled = self._attempt(name, self._flying[name])
            with self._changed:
                if settled or name in self._waiting:
                    self._release(self._flying.pop(name))
                else:
                    self._waiting[name] = self._flying.pop(name)
                self._changed.notify(len(self._waiting))
                self._finished.notify_all()

    def _attempt(self, name: Name, write: _Write) -> bool:
        """False when it is to be tried again."""
        started = time.monotonic()
        try:
            self._send(name, write)
        except ServerError as error:
            if write.is_delete and error.status == 404:
                return True
            self._counters.fault(error.cause, error)
            if write.successes_seen != self._successes:
                write.failures, write.successes_seen = write.failures + 1, self._successes
            if (error.status in _WORTH_RETRYING or error.status >= 500) and write.failures <= _LONE_FAILURES:
                if started >= self._retry_at:  # Attempts that failed side by side lengthen the pause once.
                    self._retry_at = time.monotonic() + self._backoff.next_pause()
                self._failed_at = started
                return False
            self._give_up(name, write)
        else:
            self._progressed = time.monotonic()
            self._successes += 1
        self._failed_at = self._retry_at = 0
        self._backoff.reset()
        return True

    def _send(self, name: Name, write: _Write) -> None:
        (cuda, key), body = name, write.body
        scope = self._session.scope_info(cuda)
        path = f"/cache/{self._session.address(cuda).prefix()}/{key}"
        if not scope.can_write:
            self._give_up(name, write)
        elif write.is_delete:
            with self._session.request("DELETE", path):
                pass
        elif body.size > scope.max_entry_size:
            sizes = f"{format_size(body.size)} is over the server's {format_size(scope.max_entry_size)}"
            raise ServerError(f"an entry of {sizes}", "too_large", 413)
        else:
            body = self._after_the_scopes_receipts(name, body) if key_form(key) == "receipts" else body
            headers = {"Content-Length": str(body.size)}
            if body.traits.compile_ms:
                headers[COMPILE_MS_HEADER] = str(body.traits.compile_ms)
            if body.traits.is_zstd:
                headers["Content-Encoding"] = "zstd"
            if self._options.write_only:
                headers[UNASKED_HEADER] = "1"
            timeout = TIMEOUT + body.size / _SLOWEST_COMMIT
            with self._session.request("PUT", path, lambda: self._watched(body), headers, timeout):
                self._counters.add(uploaded=1, uploaded_bytes=body.size)

    def _after_the_scopes_receipts(self, name: Name, body: Body) -> Body:
        """They are read as late as can be, since other jobs add theirs while this one compiles."""
        own = self._session.address(name[0])._replace(only=True)
        merged = codec.merged(
            body.whole(), read_small(self._session, own, name[1], codec.LARGEST_LIST).content
        )
        return Body(len(merged), [merged], traits=body.traits)

    def _watched(self, body: Body) -> Iterator[bytes]:
        for number, chunk in enumerate(body.chunks()):
            if number and not self._failing:  # Sending the same bytes again and again is no progress.
                self._progressed = time.monotonic()
            yield chunk
        if not self._failing:  # The server is silent while it compresses a large entry.
            self._committing_until = max(
                self._committing_until, time.monotonic() + body.size / _SLOWEST_COMMIT
            )

    def _give_up(self, name: Name, write: _Write) -> None:
        if not write.is_delete:
            self._count_unstored(name, write.body.traits)

    def _count_unstored(self, name: Name, traits: Traits) -> None:
        """The server counts a stock tool's misses by their stores, so it has to be told of this one."""
        if self.may_write(name[0]):
            self._counters.add(dropped=1)
        if traits.is_result and (tool := key_form(name[1])) in ("ccache", "sccache"):
            self._usage.missed(name[0], tool)


def _is_package(name: Name) -> bool:
    return name[1].startswith("~vcpkg/")


def _traits_from(spelled: str) -> Traits | None:
    if not spelled:
        return None
    compile_ms, is_zstd, is_result = map(int, spelled.split("."))
    return Traits(compile_ms, bool(is_zstd), bool(is_result))

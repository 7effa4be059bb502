"""Streams the entries that earlier jobs used, ahead of the compiler.

A list earns credit, the right to fetch more keys, only when the build uses one of its results. So the
window widens quickly in a warm build and closes by itself in one that misses. Only a job's first lookups
wait here. Otherwise, what has not arrived is asked for in the ordinary way, on another connection.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from cacheclient.agent.counters import Counters
from cacheclient.agent.reads import lists
from cacheclient.agent.reads.batches import Answer, Small, read_batch, read_several
from cacheclient.agent.spool import Body, NoRoomError, Spool, SpoolError, disk_size
from cacheclient.agent.threads import spawn
from cacheclient.errors import ServerError
from cacheclient.link.framing import Read
from cacheclient.server.backoff import Backoff
from cacheclient.server.session import Session
from cacheserver.protocol import batch
from cacheserver.protocol.scopes import Address

_FIRST_CREDIT = 128
_CREDIT_PER_HIT = 8
_MIN_BATCH, _MAX_BATCH = 32, 128
_MAX_LOADED_KEYS = 3 * lists.MAX_KEYS // 2
_MISS_KEEPS = 30  # Seconds. Another job may store the key meanwhile.


class _OverBudgetError(Exception):
    pass


class _Stream:
    """One list, and how far it has been fetched."""

    def __init__(self, address: Address, listing: lists.Listing) -> None:
        self.address, self.listing = address, listing
        self.wanted = self.loaded = False
        self.keys: list[str] = []
        self.places: dict[str, int] = {}
        self.cursor = 0
        self.credit = _FIRST_CREDIT


class Prefetcher:
    def __init__(
        self, session: Session, spool: Spool, counters: Counters, cuda: str, kind: str, budget: int
    ) -> None:
        self._has_begun = threading.Event()  # The first entries have been asked for, or there are none.
        self._session, self._spool, self._counters = session, spool, counters
        self._cuda, self._kind, self._budget = cuda, kind, budget
        self._streams: list[_Stream] = []  # The nearest scope's first, and the newest first.
        self._seen: set[str] = set()  # Asked for, written or fetched: never to be fetched (again).
        self._expected: set[str] = set()  # In flight, and still of use.
        self._ready: dict[str, tuple[list[Body], float]] = {}
        self._used: dict[str, None] = {}  # This job's own list, in order of first use.
        self._bytes = 0
        self._is_started, self._is_stopped = not budget, False
        if not budget:
            self._has_begun.set()
        self._changed = threading.Condition()

    def take(self, key: str) -> list[Body] | None:
        """Hands over what was fetched for a key that the build asks for or overwrites."""
        with self._changed:
            if key not in self._seen and key not in self._expected:
                self._follow(key)
            if len(self._seen) < _MAX_LOADED_KEYS:
                self._seen.add(key)
            self._expected.discard(key)
            if key not in self._ready:
                return None
            bodies, fetched_at = self._ready.pop(key)
            self._bytes -= sum(body.size for body in bodies)
        return bodies if bodies or time.monotonic() < fetched_at + _MISS_KEEPS else None

    def wait_for(self, key: str, seconds: float) -> None:
        """Until the key is no longer on its way."""
        deadline = time.monotonic() + seconds
        self._has_begun.wait(seconds)
        with self._changed:
            self._changed.wait_for(
                lambda: key in self._ready or key not in self._expected, deadline - time.monotonic()
            )

    def note_use(self, key: str) -> bool:
        """Puts a key on the job's own list, and says whether it is new there."""
        with self._changed:
            is_new = key not in self._used
            if len(self._used) < lists.MAX_KEYS:
                self._used[key] = None
        return is_new

    def reward(self, key: str) -> None:
        """The build has used this result."""
        with self._changed:
            if stream := next((stream for stream in self._streams if key in stream.places), None):
                stream.credit += _CREDIT_PER_HIT
                if stream.credit >= _MIN_BATCH and stream.cursor < len(stream.keys):
                    self._changed.notify_all()

    def start(self) -> None:
        """Safe to repeat."""
        with self._changed:
            if not self._is_started:
                self._is_started = True
                spawn(self._run)

    def _run(self) -> None:
        step, backoff = self._discover, Backoff(1, 30)
        while not self._is_stopped:
            try:
                step()
                step = self._advance
                backoff.reset()
            except (ServerError, SpoolError):  # Real lookups meet and report the same fault.
                self._has_begun.set()
                time.sleep(backoff.next_pause())

    def stop(self) -> None:
        """Leaves the link to the job's last uploads."""
        self._is_stopped = True

    def give_back(self) -> int:
        """Drops what is on disk, and says how many bytes that frees."""
        with self._changed:
            keys = [key for key, (bodies, _) in self._ready.items() if any(body.path for body in bodies)]
            dropped = [body for key in keys for body in self._ready.pop(key)[0]]
            self._bytes -= sum(body.size for body in dropped)
        return sum(disk_size(body.size) for body in dropped if body.path)

    def save(self) -> None:
        """Stores the job's list, unless the chain has it already."""
        with self._changed:
            used = dict(self._used)
        own_kind = [stream for stream in self._streams if stream.listing.kind == self._kind]
        if not (used and self._budget) or any(stream.places.keys() == used.keys() for stream in own_kind):
            return
        with suppress(ServerError):  # Only the next job's prefetch is lost.
            if self._session.scope_info(self._cuda).can_write:
                # Read again, as late as can be: other jobs of a matrix add their lists too.
                own = self._session.address(self._cuda)._replace(only=True)
                (latest,) = self._read(own, [lists.CATALOGUE_KEY])
                catalogue = lists.with_list(lists.decode_catalogue(latest.content), self._kind, used)
                storing = spawn(self._store, own, catalogue[0].key, batch.encode_keys(used))
                self._store(own, lists.CATALOGUE_KEY, lists.encode_catalogue(catalogue))
                storing.join()

    def _store(self, address: Address, key: str, data: bytes) -> None:
        with suppress(ServerError), self._session.request("PUT", f"/cache/{address.prefix()}/{key}", data):
            pass

    def _follow(self, key: str) -> None:
        """The build is at a key that nothing has fetched: go on from there, in a list that has it."""
        for stream in self._streams:
            if key in stream.places:
                stream.cursor = stream.places[key] + 1
                self._changed.notify_all()
                return
        mark = lists.mark(key)
        if found := next((s for s in self._streams if not s.loaded and mark in s.listing.sketch), None):
            found.wanted = True
            self._changed.notify_all()

    def _discover(self) -> None:
        address = self._session.address(self._cuda)
        self._streams = []
        if self._add_catalogue(address) == 0:
            self._advance(wait=False)  # First, since asking for the chain may take a round trip.
            # A rebased pull request needs its base's lists as well as its own.
            for ref in self._session.scope_info(self._cuda).chain[1:2]:
                self._add_catalogue(Address(address.scope._replace(ref=ref)))
        if not any(stream.wanted for stream in self._streams):
            self._has_begun.set()

    def _add_catalogue(self, address: Address) -> int:
        """Gives its place in the chain."""
        usual, is_first = lists.usual_listing(self._kind), not any(stream.wanted for stream in self._streams)
        keys = [lists.CATALOGUE_KEY, usual.key] if is_first else [lists.CATALOGUE_KEY]
        catalogue, *usual_list = self._read(address, keys)
        streams = [_Stream(address, listing) for listing in lists.decode_catalogue(catalogue.content)]
        guess = next((stream for stream in streams if stream.listing.kind == self._kind), None)
        if guess and is_first:
            guess.wanted = True
            if guess.listing.name == usual.name:
                self._load(guess, *usual_list)
        with self._changed:
            self._streams = self._streams + streams
            for key in self._seen - self._ready.keys():
                self._follow(key)
        return catalogue.position

    def _advance(self, *, wait: bool = True) -> None:
        with self._changed:
            stream = self._changed.wait_for(self._next_stream, None if wait else 0)
            keys = self._next_keys(stream) if stream and stream.loaded else []
        if stream and not stream.loaded:
            self._load(stream, *self._read(stream.address, [stream.listing.key]))
        elif stream:
            self._has_begun.set()
            if keys:
                self._fetch(stream, keys)

    def _fetch(self, stream: _Stream, keys: list[str]) -> None:
        done = 0
        try:
            address = self._session.address(self._cuda)
            for answer in read_batch(self._session, address, keys, self._receive, prefetch=True):
                self._keep(answer)
                done += 1
        except (_OverBudgetError, NoRoomError):
            pass
        finally:
            with self._changed:
                self._expected = set()
                self._changed.notify_all()
                # The key at which a batch broke off is left out, so that it cannot break the next one too.
                if rest := keys[done + 1 :]:
                    stream.cursor = stream.places[rest[0]]
                    stream.credit += len(rest)

    def _next_stream(self) -> _Stream | None:
        for stream in self._streams:
            if stream.wanted and not stream.loaded:
                return stream
            # Waiting for half of the room to be free keeps batches from being cut off one after another.
            if (
                stream.credit >= _MIN_BATCH
                and stream.cursor < len(stream.keys)
                and self._bytes <= self._budget / 2
                and self._bytes <= self._spool.room_ahead()
            ):
                return stream
        return None

    def _next_keys(self, stream: _Stream) -> list[str]:
        keys: list[str] = []
        while stream.cursor < len(stream.keys) and len(keys) < min(stream.credit, _MAX_BATCH):
            if (key := stream.keys[stream.cursor]) not in self._seen:
                keys.append(key)
            stream.cursor += 1
        stream.credit -= len(keys)
        self._expected = set(keys)
        return keys

    def _load(self, stream: _Stream, listed: Small) -> None:
        room = _MAX_LOADED_KEYS - sum(len(other.keys) for other in self._streams)
        keys = lists.decode_list(listed.content)[:room]
        places = {key: place for place, key in enumerate(keys)}
        with self._changed:
            stream.keys, stream.places, stream.loaded = keys, places, True
        if not keys:
            self._has_begun.set()

    def _receive(self, read: Read, size: int) -> Body:
        if self._is_stopped or self._bytes + size > self._budget:
            raise _OverBudgetError
        return self._spool.receive_ahead(read, size)

    def _keep(self, answer: Answer) -> None:
        size = sum(body.size for body in answer.bodies)
        self._counters.add(prefetched=bool(answer.bodies), downloaded_bytes=size)
        with self._changed:
            self._seen.add(answer.key)
            if answer.key in self._expected and answer.position != batch.SKIPPED:
                self._ready[answer.key] = answer.bodies, time.monotonic()
                self._bytes += size
                self._changed.notify_all()

    def _read(self, address: Address, keys: list[str]) -> list[Small]:
        return read_several(self._session, address, keys, lists.MAX_BYTES)

"""One scope's chain, as the tool sees it.

ccache merges the manifests of several remotes itself, so it is given one remote for each rank. Rank 0 answers
with a key's first entry in the chain and takes the writes. The round trip that found it also brought the
other scopes' manifests, and the higher ranks serve those with no round trip of their own.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import TypeVar

from cacheclient.agent import lists
from cacheclient.agent.empty_chain import EmptyChain
from cacheclient.agent.ledger import Ledger
from cacheclient.agent.prefetch import Prefetcher
from cacheclient.agent.server_reads import ServerReads
from cacheclient.agent.spool import Body, Read, Spool
from cacheclient.agent.threads import spawn
from cacheclient.agent.uploads import Uploads
from cacheclient.context.options import Options
from cacheclient.errors import ServerError
from cacheclient.server.session import Session
from cacheserver.protocol import batch

_MAX_OPEN_MISSES = 4096
_MAX_KEPT_MANIFESTS = 512  # More than the compiles that run at once.

T = TypeVar("T")


class Shared:
    """What the channels of one agent share."""

    def __init__(self, session: Session, options: Options, folder: str, tool: str, kind: str) -> None:
        self.session, self.options, self.tool, self.kind = session, options, tool, kind
        self.ledger = Ledger()
        self.spool = Spool(folder)
        self.reads = ServerReads(session, self.spool, self.ledger)
        self.uploads = Uploads(session, self.spool, self.ledger, self.reads.breaker, options)
        self.last_call = time.monotonic()


class Caller:
    """One connection. ccache opens one for each compile."""

    last_lookup: float | None = None


class Channel:
    def __init__(self, shared: Shared, cuda: str) -> None:
        self.cuda = cuda
        self._shared = shared
        self._prefetches = shared.options.prefetch_size > 0 and not shared.options.write_only
        self._prefetcher = Prefetcher(
            shared.session, shared.spool, shared.ledger, cuda, shared.kind, shared.options.prefetch_size
        )
        self._used: dict[str, None] = {}  # In order of first use.
        self._written: set[str] = set()
        self._empty_chain = EmptyChain(shared.session, shared.spool, cuda, self._is_own)
        self._missed_at: dict[str, float] = {}
        self._other_manifests: dict[str, list[Body]] = {}
        self._uncounted_hits: list[str] = []
        self._lock = threading.Lock()
        if self._prefetches:
            spawn(self._prefetcher.run)

    def get(self, caller: Caller, key: str, rank: int) -> Body | None:
        if rank:
            others = self._other_manifests.get(key, [])
            return others[rank - 1] if rank <= len(others) else None
        bodies = self._find(key)
        caller.last_lookup = self._shared.last_call = time.monotonic()
        with self._lock:
            self._note_use(key)
            self._other_manifests.pop(key, None)
            if not bodies:
                _remember(self._missed_at, key, caller.last_lookup, _MAX_OPEN_MISSES)
            elif len(bodies) > 1:
                _remember(self._other_manifests, key, bodies[1:], _MAX_KEPT_MANIFESTS)
        if bodies and not bodies[0].is_manifest:
            self._prefetcher.reward(key)
            self._shared.ledger.add(saved_ms=bodies[0].compile_ms)
            self._shared.reads.breaker.saved(bodies[0].compile_ms / 1000)
        return bodies[0] if bodies else None

    def put(self, caller: Caller, key: str, read: Read, size: int) -> None:
        now = self._shared.last_call = time.monotonic()
        with self._lock:
            self._note_use(key)
            # In depend mode ccache never asks for the result: the compile began at the manifest's lookup.
            began = self._missed_at.pop(key, None) or caller.last_lookup or now
        self._note_write(key)
        self._shared.uploads.put((self.cuda, key), read, size, round(1000 * (now - began)))

    def delete(self, key: str) -> None:
        self._note_write(key)
        self._shared.uploads.delete((self.cuda, key))

    def report_use(self) -> None:
        """Tells the server of the hits and misses that it could not see."""
        with self._lock:
            hits, self._uncounted_hits = self._uncounted_hits, []
            misses = self._shared.uploads.unstored.pop(self.cuda, 0)
        session = self._shared.session
        with suppress(ServerError):  # Only statistics are lost.
            while hits or misses:
                body = {"hits": hits[: batch.MAX_KEYS], "misses": misses, "tool": self._shared.tool}
                session.call("POST", f"/api/v1/used/{session.address(self.cuda).prefix()}", body)
                hits, misses = hits[batch.MAX_KEYS :], 0

    def save_list(self) -> None:
        with suppress(ServerError):  # Only the next job's prefetch is lost.
            if self._prefetches and self._used and not self._shared.options.read_only:
                with self._lock:
                    used = list(self._used)
                if self._shared.session.scope_info(self.cuda).can_write:
                    self._prefetcher.save(used)

    def _find(self, key: str) -> list[Body]:
        shared = self._shared
        if shared.options.write_only:
            return []
        if (bodies := shared.uploads.pending((self.cuda, key))) is not None:
            if bodies:
                self._note_hit(key)
            return bodies
        if (bodies := self._prefetcher.take(key)) is not None:
            if bodies:
                shared.ledger.add(prefetched_used=1)
                self._note_hit(key)
            return bodies
        if self._empty_chain.presumes_missing(key):
            return []
        if (bodies := shared.reads.fetch(self.cuda, key)) is None:
            return []
        shared.ledger.add(round_trips=1, downloaded_bytes=sum(body.size for body in bodies))
        self._empty_chain.observe(key, found=bool(bodies))
        return bodies

    def _is_own(self, key: str) -> bool:
        return key in self._written or len(self._written) >= lists.MAX_KEYS

    def _note_use(self, key: str) -> None:
        if len(self._used) < lists.MAX_KEYS:
            self._used[key] = None

    def _note_write(self, key: str) -> None:
        if not self._is_own(key):
            self._written.add(key)
        self._prefetcher.take(key)

    def _note_hit(self, key: str) -> None:
        with self._lock:
            self._uncounted_hits.append(key)
            if len(self._uncounted_hits) == batch.MAX_KEYS:
                spawn(self.report_use)


def _remember(recent: dict[str, T], key: str, value: T, limit: int) -> None:
    recent[key] = value
    if len(recent) > limit:
        del recent[next(iter(recent))]

"""One scope's chain, as the tool sees it.

ccache merges the manifests of several remotes itself, so it is given one remote for each rank. Rank 0 answers
with a key's first entry in the chain and takes the writes. The round trip that found it also brought the
other scopes' manifests, and the higher ranks serve those with no round trip of their own.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from cacheclient.agent import lists
from cacheclient.agent.account import Account
from cacheclient.agent.empty_chain import EmptyChain
from cacheclient.agent.ledger import Ledger
from cacheclient.agent.messages import Books, Setup
from cacheclient.agent.prefetch import Prefetcher
from cacheclient.agent.server_reads import ServerReads
from cacheclient.agent.spool import Body, Read, Spool, discard, is_manifest, look_ahead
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

    def __init__(
        self, session: Session, options: Options, folder: Path, setup: Setup, earlier: Books
    ) -> None:
        self.session, self.options, self.tool, self.kind = session, options, setup.tool, setup.kind
        self.ledger = Ledger(earlier)
        self.account = Account(earlier.lost, earlier.saved)
        self.spool = Spool(str(folder / "spool"))
        self.reads = ServerReads(session, self.spool, self.ledger, self.account)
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
        self.prefetcher = Prefetcher(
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
            spawn(self.prefetcher.run)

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
            self.prefetcher.reward(key)
        return bodies[0] if bodies else None

    def put(self, caller: Caller, key: str, read: Read, size: int) -> None:
        shared, name = self._shared, (self.cuda, key)
        now = shared.last_call = time.monotonic()
        with self._lock:
            self._note_use(key)
            # In depend mode ccache never asks for the result: the compile began at the manifest's lookup.
            began = self._missed_at.pop(key, None) or caller.last_lookup or now
        self._note_write(key)
        head, read = look_ahead(read, size)
        if is_manifest(head):
            shared.uploads.put(name, read, size, 0, is_manifest=True)
            return
        compile_ms = round(1000 * (now - began))
        shared.account.compiled(began, now)
        if name in shared.reads.declined:
            discard(read, size)
            return
        shared.reads.audit(self.cuda, key, size, compile_ms)
        shared.uploads.put(name, read, size, compile_ms, is_manifest=False)

    def delete(self, key: str) -> None:
        self._note_write(key)
        self._shared.reads.declined.discard((self.cuda, key))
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
                    self.prefetcher.save(used)

    def _find(self, key: str) -> list[Body]:
        shared = self._shared
        if shared.options.write_only:
            return []
        if (bodies := shared.uploads.pending((self.cuda, key))) is not None:
            if bodies:
                self._note_hit(key, bodies[0])
            return bodies
        if (bodies := self.prefetcher.take(key)) is not None:
            if bodies:
                shared.ledger.add(prefetched_used=1)
                self._note_hit(key, bodies[0])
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
        self.prefetcher.take(key)

    def _note_hit(self, key: str, body: Body) -> None:
        """A hit that needed no request."""
        self._shared.account.hit(0 if body.is_manifest else body.compile_ms / 1000)
        with self._lock:
            self._uncounted_hits.append(key)
            if len(self._uncounted_hits) == batch.MAX_KEYS:
                spawn(self.report_use)


def _remember(recent: dict[str, T], key: str, value: T, limit: int) -> None:
    recent[key] = value
    if len(recent) > limit:
        del recent[next(iter(recent))]

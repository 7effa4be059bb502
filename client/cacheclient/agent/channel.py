"""One scope's chain, as the tool sees it.

ccache merges the manifests of several remotes itself, so it is given one remote for each rank. Rank 0 answers
with a key's first entry in the chain and takes the writes. The round trip that found it also brought the
other scopes' manifests, and the higher ranks serve those with no round trip of their own. A manifest from the
local cache comes first, and then the server is asked only if ccache goes on to rank 1.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import NamedTuple, TypeVar

from cacheclient.agent import guides, lists, verified
from cacheclient.agent.empty_chain import EmptyChain
from cacheclient.agent.guides import Way
from cacheclient.agent.local_cache import LocalCache
from cacheclient.agent.prefetch import Prefetcher
from cacheclient.agent.shared import Shared
from cacheclient.agent.spool import Body, NoRoomError, Read, SpoolError, discard, is_manifest, look_ahead
from cacheclient.agent.threads import spawn
from cacheclient.errors import ServerError
from cacheclient.launcher.shortcut import entries, label
from cacheserver.protocol import batch
from cacheserver.protocol.keys import key_form

_MAX_OPEN_MISSES = 4096
_MAX_KEPT_MANIFESTS = 512  # More than the compiles that run at once.
_FORMER_TRIES = 32  # So many misses in a row there show that it holds nothing of use.
_GUIDE_COMES_WITHIN = 0.3  # Seconds from the agent's start. No guess waits for the prefetch after that.

T = TypeVar("T")


class Caller:
    """One connection. ccache opens one for each compile."""

    last_lookup: float | None = None
    first_key = ""  # For ccache, that of the compile's manifest.


class Guess(NamedTuple):
    name: str
    way: Way
    body: Body
    was_prefetched: bool


class Channel:
    def __init__(self, shared: Shared, cuda: str) -> None:
        self.cuda = cuda
        self.former: Channel | None = None  # Where this scope's entries used to be stored.
        self.prefetcher = Prefetcher(
            shared.session, shared.spool, shared.ledger, cuda, shared.kind, shared.options.prefetch_size
        )
        self.guides = self.prefetcher.guides
        self.results_hit = self.results_made = self.saved_ms = 0
        self._shared = shared
        self._prefetches = shared.options.prefetch_size > 0 and not shared.options.write_only
        self._used: dict[str, None] = {}  # In order of first use.
        self._written: set[str] = set()
        self._served: set[str] = set()  # The results that were hits, in a job that verifies.
        self._empty_chain = EmptyChain(shared.session, shared.spool, cuda, self._is_own)
        self._missed_at: dict[str, float] = {}
        self._other_manifests: dict[str, list[Body] | None] = {}  # None: the server has not been asked.
        self._uncounted_hits: list[str] = []
        self._former_tries = _FORMER_TRIES
        self._guide_due = time.monotonic() + _GUIDE_COMES_WITHIN
        self._lock = threading.Lock()

    def start_prefetch(self) -> None:
        if self._prefetches:
            self.prefetcher.start()

    def get(self, caller: Caller, key: str, rank: int) -> Body | None:
        shared = self._shared
        if rank:
            if (others := self._other_manifests.get(key, [])) is None:
                others = self._other_manifests[key] = self._find(key)
                caller.last_lookup = time.monotonic()
            return others[rank - 1] if rank <= len(others) else None
        self.start_prefetch()
        caller.first_key = caller.first_key or key
        local = shared.local.get(self.cuda, key) if shared.local else None
        bodies = [local] if local else self._find(key)
        caller.last_lookup = shared.last_call = time.monotonic()
        with self._lock:
            self._note_use(key)
            self._other_manifests.pop(key, None)
            if not bodies:
                _remember(self._missed_at, key, caller.last_lookup, _MAX_OPEN_MISSES)
            elif bodies[0].is_manifest and (local or len(bodies) > 1):
                _remember(self._other_manifests, key, None if local else bodies[1:], _MAX_KEPT_MANIFESTS)
        if bodies and not bodies[0].is_manifest:
            self._count_result(key, bodies[0])
            self._learn(caller, key, bodies[0])
            if local:
                shared.account.hit(local.worth)
                shared.offline.hit()
        return bodies[0] if bodies else None

    def guess(self, name: str) -> Guess | None:
        """The entry that was last used for the named compile. It counts as a hit only after `confirm`."""
        shared = self._shared
        shared.last_call = now = time.monotonic()
        if self._prefetches and now < self._guide_due:
            self.prefetcher.has_begun.wait(self._guide_due - now)
        if shared.options.write_only or not (way := self.guides.best(name)):
            return None
        if now < self._guide_due:
            self.prefetcher.wait_for(way.result, self._guide_due - time.monotonic())
        bodies = shared.uploads.pending((self.cuda, way.result))
        prefetched = self.prefetcher.take(way.result) if bodies is None else None
        bodies = bodies if prefetched is None else prefetched
        body = shared.reads.glance(self.cuda, way.result) if bodies is None else next(iter(bodies), None)
        if body is None or body.size > guides.LARGEST_ENTRY:
            self.guides.was_wrong(name, way)
            return None
        return Guess(name, way, body, bool(prefetched))

    def confirm(self, guess: Guess) -> None:
        """Does all that the tool's lookups would have done, so that its manifest stays in use too."""
        manifest, result = guess.way.manifest, guess.way.result
        if manifest:
            self._shared.ledger.add(prefetched_used=bool(self.prefetcher.take(manifest)))
            self._note_hit(manifest, 0)
        self._shared.ledger.add(prefetched_used=guess.was_prefetched)
        self._note_hit(result, guess.body.worth)
        with self._lock:
            for key in filter(None, (manifest, result)):
                self._note_use(key)
        self._count_result(result, guess.body)
        self.guides.was_right(guess.name, guess.way)

    def put(self, caller: Caller, key: str, read: Read, size: int) -> None:
        shared, name = self._shared, (self.cuda, key)
        now = shared.last_call = time.monotonic()
        with self._lock:
            self._note_use(key)
            # In depend mode ccache never asks for the result: the compile began at the manifest's lookup.
            began = self._missed_at.pop(key, None) or caller.last_lookup or now
        if key in self._served:
            verified.note_writer(shared.session, shared.ledger, self.cuda, key)
        self._note_write(key)
        head, read = look_ahead(read, size)
        compile_ms = 0 if is_manifest(head) else round(1000 * (now - began))
        if not is_manifest(head):
            self.results_made += 1
            shared.account.compiled(began, now)
            shared.offline.compiled(compile_ms, now)
            shared.reads.audit(self.cuda, key, size, compile_ms)
        if shared.local:
            if (body := self._keep_locally(shared.local, key, read, size, compile_ms)) is None:
                return
            read = body.reader()
        if name in shared.reads.declined:
            discard(read, size)
        elif queued := shared.uploads.put(name, read, size, compile_ms, is_manifest=is_manifest(head)):
            self._learn(caller, key, queued)

    def delete(self, key: str) -> None:
        shared = self._shared
        self._note_write(key)
        if shared.local:
            shared.local.delete(self.cuda, key)
        shared.reads.declined.discard((self.cuda, key))
        shared.uploads.delete((self.cuda, key))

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

    def _keep_locally(
        self, local: LocalCache, key: str, read: Read, size: int, compile_ms: int
    ) -> Body | None:
        """Reads all `size` bytes, and gives the entry if there was room for it."""
        try:
            body = self._shared.spool.receive(read, size)
        except SpoolError as error:
            self._shared.ledger.fault("runner_disk", error)
            if isinstance(error, NoRoomError):
                discard(read, size)
            return None
        try:
            local.put(self.cuda, key, body, compile_ms)
        except OSError as error:
            self._shared.ledger.fault("runner_disk", f"the local cache cannot be written: {error}")
        return body

    def _find(self, key: str) -> list[Body]:
        return self._find_here(key) or self._carry_over(key)

    def _carry_over(self, key: str) -> list[Body]:
        """Looks in the former scope for as long as that has hits, and copies what it finds to this one."""
        if not self.former or self._former_tries <= 0:
            return []
        known = self._shared.session.scopes.get(self.former.cuda)
        if known and all(known.empty):
            return []
        self._former_tries -= 1
        if bodies := self.former._find_here(key):
            body, self._former_tries = bodies[0], _FORMER_TRIES
            if self._shared.uploads.may_write(self.cuda):
                self._note_write(key)
                self._shared.uploads.put(
                    (self.cuda, key), body.reader(), body.size, body.compile_ms, is_manifest=body.is_manifest
                )
        return bodies

    def _find_here(self, key: str) -> list[Body]:
        shared = self._shared
        if shared.options.write_only:
            return []
        if (bodies := shared.uploads.pending((self.cuda, key))) is not None:
            if bodies:
                self._note_hit(key, bodies[0].worth)
            return bodies
        if (bodies := self.prefetcher.take(key)) is not None:
            if bodies:
                shared.ledger.add(prefetched_used=1)
                self._note_hit(key, bodies[0].worth)
            return bodies
        if not shared.options.share_work and self._empty_chain.presumes_missing(key):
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

    def _count_result(self, key: str, body: Body) -> None:
        with self._lock:
            self.results_hit += 1
            self._served.update([key] if self._shared.options.verify else [])
            self.saved_ms += body.compile_ms
        self.prefetcher.reward(key)
        self._shared.ledger.add(saved_ms=body.compile_ms)

    def _learn(self, caller: Caller, key: str, body: Body) -> None:
        """Notes which compile a result of the tool's is for."""
        if not body.is_manifest and body.size <= guides.LARGEST_ENTRY:
            with suppress(OSError, ValueError):
                if name := label.name_in(entries.beginning(body.whole())):
                    is_ccaches = key_form(key) == "ccache"
                    self.guides.was_right(name, Way(key, caller.first_key if is_ccaches else ""))

    def _note_hit(self, key: str, worth: float) -> None:
        """A hit that the server has not counted."""
        self._shared.account.hit(worth)
        with self._lock:
            self._uncounted_hits.append(key)
            if len(self._uncounted_hits) == batch.MAX_KEYS:
                spawn(self.report_use)


def _remember(recent: dict[str, T], key: str, value: T, limit: int) -> None:
    recent[key] = value
    if len(recent) > limit:
        del recent[next(iter(recent))]

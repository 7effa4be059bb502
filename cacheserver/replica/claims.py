"""Which job is compiling what. No I/O.

A claim lies in its job's own scope and is seen along the chain, like an entry. So nobody waits for a job
whose result it could not read, and a branch never waits for a pull request.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from cacheserver.model.uses import Chain
from cacheserver.protocol.claims import BUSY, ENDED, FREE, LEASE_SECONDS, YOURS

MAX_PER_TOKEN = 4096  # Compiles that run at once, with those of the tokens derived from it.
_MAX_HELD = 50_000
_MAX_ENDED = 50_000
_ENDED_SECONDS = 60  # Longer than a job takes from its miss to its claim.

_Key = tuple[bytes, str]


@dataclass(slots=True)
class _Claim:
    job: str
    writer: str
    expires_at: float


class Claims:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._held: dict[_Key, _Claim] = {}
        self._ended: dict[_Key, float] = {}  # Oldest first.
        self._counts: Counter[str] = Counter()
        self._swept_at = 0.0

    def state(self, chain: Chain, name: str) -> str:
        now, state = self._clock(), FREE
        for scope_id in chain.scope_ids:
            if now < self._ended.get((scope_id, name), 0):
                return ENDED
            if (claim := self._held.get((scope_id, name))) and now < claim.expires_at:
                state = BUSY
        return state

    def take(self, chain: Chain, name: str, job: str, writer: str) -> str:
        """For a caller that may write the chain's first scope."""
        now, key = self._clock(), (chain.scope_ids[0], name)
        self._sweep(now)
        if claim := self._own(key, job, writer):
            claim.expires_at = now + LEASE_SECONDS
            return YOURS
        if (state := self.state(chain, name)) != FREE:
            return state
        if key in self._held:  # It has lapsed.
            self._release(key)
        # Half of the room is kept for long-lived branches.
        room = _MAX_HELD if chain.long_lived[0] else _MAX_HELD // 2
        if self._counts[_root(writer)] >= MAX_PER_TOKEN or len(self._held) >= room:
            return FREE
        self._held[key] = _Claim(job, writer, now + LEASE_SECONDS)
        self._counts[_root(writer)] += 1
        return YOURS

    def end(self, chain: Chain, name: str, job: str, writer: str) -> None:
        if self._own(key := (chain.scope_ids[0], name), job, writer):
            self._release(key)
            self._ended.pop(key, None)
            self._ended[key] = self._clock() + _ENDED_SECONDS
            if len(self._ended) > _MAX_ENDED:
                del self._ended[next(iter(self._ended))]

    def _own(self, key: _Key, job: str, writer: str) -> _Claim | None:
        claim = self._held.get(key)
        return claim if claim and (claim.job, claim.writer) == (job, writer) else None

    def _release(self, key: _Key) -> None:
        root = _root(self._held.pop(key).writer)
        self._counts[root] -= 1
        if not self._counts[root]:
            del self._counts[root]

    def _sweep(self, now: float) -> None:
        if now >= self._swept_at + LEASE_SECONDS:
            self._swept_at = now
            for key in [key for key, claim in self._held.items() if now >= claim.expires_at]:
                self._release(key)
            while self._ended and now >= self._ended[oldest := next(iter(self._ended))]:
                del self._ended[oldest]


def _root(writer: str) -> str:
    return writer.partition(".")[0]

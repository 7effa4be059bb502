"""Who used which entry, as the metrics, the trace and the status page hear of it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from cacheserver.model.records import Kind
from cacheserver.protocol.scopes import RefKind, Scope

Tier = Literal["memory", "disk", "s3", "prefetch"]


class Chain(NamedTuple):
    """The scopes that a request reads, in the order in which they are tried. It writes only the first."""

    scopes: tuple[Scope, ...]
    scope_ids: tuple[bytes, ...]  # 16 bytes for each scope of the chain.
    places: tuple[str, ...]  # "own", "base" or "default" for each.
    ref_kind: RefKind  # Of the request's own ref.
    long_lived: tuple[bool, ...]  # For each scope of the chain.
    max_age: float = 0  # Seconds after which its entries are no longer served. 0 is no limit.


class Use(NamedTuple):
    """One entry that was served or stored."""

    now: float
    chain: Chain
    tool: str  # "cacheclient", "ccache", "sccache", "vcpkg" or "other".
    key: str
    kind: Kind
    digest: bytes
    blob_size: int
    size: int  # Of the entry, as the tool sees it.
    compile_ms: int  # 0 when unknown.
    position: int = 0  # Of a hit: where in the chain it was,
    tier: Tier = "disk"  # and what served it.
    replaced: bool = False  # A store whose key its own scope already had: two jobs raced, or a repair.


class Observer(Protocol):
    """Called on the event loop, in the order of the events, so it has microseconds for each.

    The hit rate is hits / (hits + misses) over results. A miss is a compile that had to run, which is
    not the same as a 404.
    """

    def hits(self, uses: Sequence[Use]) -> None: ...

    def missed(self, now: float, chain: Chain, tool: str, kind: Kind, count: int) -> None: ...

    def stored(self, use: Use) -> None: ...

    def deleted(self, now: float, chain: Chain, key: str) -> None: ...

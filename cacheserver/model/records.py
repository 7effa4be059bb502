"""Records, and the rules that decide between them. Pure.

A key may have several records, from several packs. The highest (version, digest, envelope) that no
purge hides is the one that counts. What a replica serves is therefore a function of the set of packs
and purges that it has read, whatever their order and however often each came.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from cacheserver.protocol.scopes import Scope

UNPUBLISHED = 0  # The pack of a record that is only on this disk.
MICROSECONDS = 1_000_000

# A replica publishes only while its clock is this close to S3's, in seconds.
MAX_SKEW = 120


class Kind(IntEnum):
    """What an entry is. The values are stored."""

    RESULT = 0
    MANIFEST = 1
    META = 2


class Encoding(IntEnum):
    """How a blob holds the runs of its entry. The values are stored."""

    PLAIN = 0
    ZSTD = 1


class Content(NamedTuple):
    """All that is needed to make an entry of a blob."""

    digest: bytes
    envelope: bytes
    encoding: int
    kind: int
    size: int
    blob_size: int
    checksum: int


TOMBSTONE = Content(b"", b"", 0, 0, 0, 0, 0)


class Record(NamedTuple):
    scope_id: bytes
    key: str
    version: int  # Microseconds since 1970, or just past what it replaces.
    content: Content
    compile_ms: int
    writer: str
    long_lived: bool
    pack: int = UNPUBLISHED
    offset: int = 0  # Of the blob in the pack.
    own: bool = False  # Whether this replica took the write.

    @property
    def precedence(self) -> tuple[int, bytes, bytes]:
        return self.version, self.content.digest, self.content.envelope


class Row(NamedTuple):
    """A record laid flat, in the order of the index's columns. Packs and checkpoints hold these."""

    scope_id: bytes
    key: str
    version: int
    pack: int
    digest: bytes
    envelope: bytes
    encoding: int
    kind: int
    size: int
    blob_size: int
    checksum: int
    compile_ms: int
    writer: str
    long_lived: bool
    offset: int
    own: bool


def to_row(record: Record) -> Row:
    scope, key, version, content, compile_ms, writer, long_lived, pack, offset, own = record
    return Row(scope, key, version, pack, *content, compile_ms, writer, long_lived, offset, own)


def from_row(row: Sequence[Any]) -> Record:
    """Takes a `Row`, or its fields as SQLite gives them."""
    scope, key, version, pack, *content, compile_ms, writer, long_lived, offset, own = row
    return Record(scope, key, version, Content(*content), compile_ms, writer, long_lived, pack, offset, own)


class Table(NamedTuple):
    """Rows, with the scopes that they name."""

    scopes: Mapping[bytes, Scope]
    rows: Sequence[Row]


class PackState(IntEnum):
    """How much of a pack the index holds. The values are stored."""

    UNREAD = 0
    WHOLE = 1
    DAMAGED = 2
    PARTIAL = 3  # Some rows were removed here, so a checkpoint may not stand in for the pack.
    FORGOTTEN = 4  # The index had no room for it.


class Pack(NamedTuple):
    id: int
    name: str
    size: int
    modified: float
    state: int


class Found(NamedTuple):
    """The record that counts for a key, and where its blob is."""

    record: Record
    slot: int | None  # None if the blob is not on this disk.
    published_at: float | None  # None if it is not in the bucket.


Answers = tuple[Found | None, ...]  # For one key, what each scope of a chain has.


def version_at(now: float) -> int:
    return int(now * MICROSECONDS)


def scope_id(scope: Scope) -> bytes:
    return hashlib.sha256("\n".join(scope).encode()).digest()[:16]


def covers(token_id: str, writer: str) -> bool:
    """Whether `writer` is this token, or one derived from it."""
    return token_id in (writer, writer.partition(".")[0])


class Purge(NamedTuple):
    """Hides the records that it matches, up to version `horizon`. A field that is None matches all."""

    project: str
    cuda: str | None = None
    ref: str | None = None
    key: str | None = None
    writer: str | None = None
    horizon: int = 0

    def spans(self, scope: Scope) -> bool:
        return (
            scope.project == self.project
            and self.cuda in (None, scope.cuda)
            and self.ref in (None, scope.ref)
        )

    def matches(self, scope: Scope, key: str, writer: str) -> bool:
        return (
            self.key in (None, key)
            and (self.writer is None or covers(self.writer, writer))
            and self.spans(scope)
        )


class Purges:
    """Every purge that a replica knows."""

    def __init__(self, purges: Iterable[Purge] = ()) -> None:
        # Purges of single keys may be many, so a lookup tries only those of its own key.
        self._rules: dict[tuple[str, str | None], list[Purge]] = {}
        self._latest = 0
        for purge in purges:
            self.add(purge)

    def add(self, purge: Purge) -> None:
        self._rules.setdefault((purge.project, purge.key), []).append(purge)
        self._latest = max(self._latest, purge.horizon)

    def horizon(self, scope: Scope, key: str, writer: str) -> int:
        """The highest version that is hidden."""
        if not self._rules:
            return 0
        rules = (*self._rules.get((scope.project, None), ()), *self._rules.get((scope.project, key), ()))
        return max((rule.horizon for rule in rules if rule.matches(scope, key, writer)), default=0)

    def next_horizon(self, now: float) -> int:
        """Past all that has been written: two clocks may be off in opposite ways, and a write that
        follows an earlier purge has a version just past that purge's horizon."""
        return max(int((now + 2 * MAX_SKEW) * MICROSECONDS), self._latest + MICROSECONDS)

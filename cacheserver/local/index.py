"""The questions and changes that the index knows. Changes run inside the caller's transaction."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cacheserver.model.recent import Fact
from cacheserver.model.records import UNPUBLISHED, Found, Pack, PackState, Purge, Record, Row, from_row
from cacheserver.protocol.scopes import Scope

_COUNTING = (PackState.WHOLE, PackState.PARTIAL)


class RowKey(NamedTuple):
    """The primary key of a record's row."""

    scope_id: bytes
    key: str
    version: int
    pack: int


class Listed(NamedTuple):
    record: Record
    slot: int | None
    pack_state: int | None  # None if the record is unpublished, or its pack is gone.


class Blob(NamedTuple):
    slot: int
    room: int
    compile_ms: int
    traits: int
    stored_at: int
    digest: bytes


class Totals(NamedTuple):
    blobs: int
    blob_room: int
    backlog: int
    short_lived_backlog: int
    short_lived_rows: int  # Roughly their bytes in the index.


def row_key(record: Record) -> RowKey:
    return RowKey(record.scope_id, record.key, record.version, record.pack)


class Index:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.changed: set[Fact] = set()  # By the present transaction.
        self.use(connection)

    def use(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self._execute_many = connection.executemany

    def totals(self) -> Totals:
        return Totals(*self._execute("SELECT * FROM totals").fetchone())

    # Records

    def candidates(self, scope_id: bytes, key: str) -> Iterator[tuple[Found, bool]]:
        """A key's records, newest first, and whether each is in the backlog or in a pack that counts."""
        for *row, slot, published_at, state in self._execute(
            "SELECT records.*, blobs.slot, packs.modified, packs.state FROM records"
            " LEFT JOIN blobs USING (digest) LEFT JOIN packs ON packs.id = pack"
            " WHERE scope = ? AND key = ? ORDER BY version DESC",
            (scope_id, key),
        ):
            record = from_row(row)
            yield Found(record, slot, published_at), record.pack == UNPUBLISHED or state in _COUNTING

    def records_of(self, scope_id: bytes, key: str) -> list[Record]:
        return list(
            map(from_row, self._execute("SELECT * FROM records WHERE scope = ? AND key = ?", (scope_id, key)))
        )

    def page(self, scope_id: bytes, after: Record | None, size: int) -> list[Listed]:
        """A scope's next records, in the order of their keys."""
        rows = self._execute(
            "SELECT records.*, blobs.slot, packs.state FROM records"
            " LEFT JOIN blobs USING (digest) LEFT JOIN packs ON packs.id = pack"
            " WHERE scope = ? AND (key, version, pack) > (?, ?, ?) ORDER BY key, version, pack LIMIT ?",
            (*(row_key(after) if after else RowKey(scope_id, "", 0, 0)), size),
        )
        return [Listed(from_row(row), slot, pack_state) for *row, slot, pack_state in rows]

    def pages(self, scope_id: bytes, size: int) -> Iterator[list[Listed]]:
        """Each page is read when it is asked for, so the index may change in between."""
        after = None
        while page := self.page(scope_id, after, size):
            after = page[-1].record
            yield page

    def unpublished(self, from_digest: bytes, count: int) -> list[Record]:
        """In the order of their digests."""
        rows = self._execute(
            "SELECT * FROM records INDEXED BY unpublished WHERE pack = 0 AND digest >= ? LIMIT ?",
            (from_digest, count),
        )
        return list(map(from_row, rows))

    def unpublished_with(self, digest: bytes, count: int) -> list[Record]:
        rows = self._execute("SELECT * FROM records WHERE pack = 0 AND digest = ? LIMIT ?", (digest, count))
        return list(map(from_row, rows))

    def is_needed(self, digest: bytes) -> bool:
        """Whether a record has no other copy of this blob."""
        return bool(
            self._execute("SELECT 1 FROM records WHERE digest = ? AND pack = 0", (digest,)).fetchone()
        )

    def add_rows(self, rows: Sequence[Row]) -> None:
        self.changed.update(row.key for row in rows)
        plain = map(tuple, rows)  # sqlite3 binds these faster than named ones.
        self._execute_many("INSERT OR IGNORE INTO records VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)", plain)

    def remove_rows(self, keys: Sequence[RowKey]) -> None:
        self.changed.update(each.key for each in keys)
        self._execute_many(
            "DELETE FROM records WHERE scope = ? AND key = ? AND version = ? AND pack = ?", keys
        )

    def remove_unpublished(self, digest: bytes) -> list[tuple[bytes, str]]:
        removed = self._execute(
            "DELETE FROM records WHERE digest = ? AND pack = 0 RETURNING scope, key", (digest,)
        ).fetchall()
        self.changed.update(key for _, key in removed)
        return removed

    # Scopes

    def add_scope(self, scope_id: bytes, scope: Scope) -> None:
        self._execute("INSERT OR IGNORE INTO scopes VALUES (?, ?, ?, ?)", (scope_id, *scope))

    def scope(self, scope_id: bytes) -> Scope | None:
        row = self._execute("SELECT project, cuda, ref FROM scopes WHERE id = ?", (scope_id,)).fetchone()
        return Scope(*row) if row else None

    def scopes_after(self, after: bytes, count: int) -> list[tuple[bytes, Scope]]:
        rows = self._execute("SELECT * FROM scopes WHERE id > ? ORDER BY id LIMIT ?", (after, count))
        return [(scope_id, Scope(*names)) for scope_id, *names in rows]

    def is_empty(self, scope_id: bytes) -> bool:
        return not self._execute("SELECT 1 FROM records WHERE scope = ?", (scope_id,)).fetchone()

    def remove_scope(self, scope_id: bytes) -> None:
        self._execute("DELETE FROM scopes WHERE id = ?", (scope_id,))

    # Blobs

    def slot_of(self, digest: bytes) -> int | None:
        row = self._execute("SELECT slot FROM blobs WHERE digest = ?", (digest,)).fetchone()
        return row[0] if row else None

    def blob(self, slot: int) -> Blob:
        query = "SELECT slot, room, compile_ms, traits, stored_at, digest FROM blobs WHERE slot = ?"
        return Blob(*self._execute(query, (slot,)).fetchone())

    def blobs_between(self, first: int, last: int) -> list[tuple[int, int, int, int, int]]:
        return self._execute(
            "SELECT slot, room, compile_ms, traits, stored_at FROM blobs WHERE slot BETWEEN ? AND ?",
            (first, last),
        ).fetchall()

    def last_slot(self) -> int:
        return int(self._execute("SELECT coalesce(max(slot), 0) FROM blobs").fetchone()[0])

    def add_blob(self, slot: int, digest: bytes, room: int, compile_ms: int, traits: int, now: float) -> None:
        self.changed.add(digest)
        self._execute(
            "INSERT INTO blobs VALUES (?,?,?,?,?,?)", (slot, digest, room, compile_ms, traits, int(now))
        )

    def remove_blob(self, digest: bytes) -> None:
        self.changed.add(digest)
        self._execute("DELETE FROM blobs WHERE digest = ?", (digest,))

    # Packs and purges

    def pack(self, pack_id: int) -> Pack | None:
        row = self._execute("SELECT * FROM packs WHERE id = ?", (pack_id,)).fetchone()
        return Pack(*row) if row else None

    def packs_after(self, after: int, count: int) -> list[Pack]:
        return [
            Pack(*row) for row in self._execute("SELECT * FROM packs WHERE id > ? LIMIT ?", (after, count))
        ]

    def add_pack(self, pack: Pack) -> None:
        self.changed.add(pack.id)
        self._execute("INSERT OR IGNORE INTO packs VALUES (?, ?, ?, ?, ?)", pack)

    def set_pack_state(self, pack_ids: Sequence[int], state: PackState, *, was: PackState | None) -> None:
        """With `was`, only packs in that state change."""
        if (was, state) != (PackState.WHOLE, PackState.PARTIAL):  # That changes no answer.
            self.changed.update(pack_ids)
        self._execute_many(
            "UPDATE packs SET state = ? WHERE id = ? AND state = coalesce(?, state)",
            ((state, each, was) for each in pack_ids),
        )

    def remove_packs(self, pack_ids: Sequence[int]) -> None:
        self.changed.update(pack_ids)
        self._execute_many("DELETE FROM packs WHERE id = ?", ((each,) for each in pack_ids))

    def purges(self) -> dict[str, Purge]:
        return {name: Purge(*fields) for name, *fields in self._execute("SELECT * FROM purges")}

    def add_purge(self, name: str, purge: Purge) -> None:
        self._execute("INSERT OR IGNORE INTO purges VALUES (?, ?, ?, ?, ?, ?, ?)", (name, *purge))

"""Fills a bucket with a month of builds, as packs and a checkpoint.

Most of it is one project's main branch. The entries that only make up the number are tiny, and lie in as
many packs as entries of the usual size would fill. Those of the builds that are measured have 60 KB.
"""

import itertools
import pickle
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from cacheserver.entries.split import split
from cacheserver.model.records import Record, Row, Table, scope_id, to_row, version_at
from cacheserver.protocol.scopes import Scope
from cacheserver.remote import codec, names
from testbed.entries import ccache_entry, ccache_key, noise

ENTRIES_PER_PACK = 238
BUILD_KEYS = 1000
MAIN = Scope("large", "12.4", "refs/heads/main")

_MAIN_ID = scope_id(MAIN)
_MONTH = 28 * 86400
_ENTRY_SIZE = 60_000
_UPLOADS_AT_ONCE = 4


class Entry(NamedTuple):
    key: str
    body: bytes


def build_entry(build: str, number: int) -> Entry:
    return Entry(ccache_key((build, number)), ccache_entry(noise((build, number), _ENTRY_SIZE)))


def _tiny_entry(name: object) -> Entry:
    key = ccache_key(name)
    return Entry(key, ccache_entry(key.encode()))


def _scope_of(pack: int) -> Scope:
    """Eight packs in ten are the main branch's, one is a pull request's, and one another project's."""
    if pack % 10 == 8:
        return MAIN._replace(ref=f"refs/pull/{pack // 30}")
    if pack % 10 == 9:
        return MAIN._replace(project=f"other{pack // 10 % 20}")
    return MAIN


class Uploads:
    def __init__(self, client, bucket: str) -> None:
        self._client, self._bucket = client, bucket
        self._threads = ThreadPoolExecutor(_UPLOADS_AT_ONCE)
        self._running: deque[Future] = deque()
        self.packs: list[str] = []

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self._threads.shutdown()
        for upload in self._running:
            upload.result()

    def put(self, name: str, data: bytes) -> None:
        if len(self._running) > 2 * _UPLOADS_AT_ONCE:
            self._running.popleft().result()
        self._running.append(
            self._threads.submit(self._client.put_object, Bucket=self._bucket, Key=name, Body=data)
        )

    def put_pack(self, scope: Scope, written_at: float, entries: Iterable[Entry]) -> list[Row]:
        long_lived = scope.ref.startswith("refs/heads/")
        name = names.pack_name(written_at, long_lived, scope.project)
        own_id, pack_id, version = scope_id(scope), names.pack_id(name), version_at(written_at)
        blobs, rows = bytearray(), []
        for key, body in entries:
            content, blob = split(key, "ccache", body)
            rows.append(to_row(Record(own_id, key, version, content, 5000, "", long_lived, 0, len(blobs))))
            blobs += blob
        self.put(name, bytes(blobs) + codec.encode_table(Table({own_id: scope}, rows)))
        self.packs.append(name)
        return [row._replace(pack=pack_id) for row in rows]


def fill(client, bucket: str, count: int) -> None:
    """The build "together" fills a few packs. Each entry of the build "scattered" is in a pack of its own,
    if there are that many. Every key of both also has an earlier entry, which must never be served."""
    pack_count, started = count // ENTRIES_PER_PACK, time.time() - _MONTH - 86400
    first, *later = (pack for pack in range(pack_count) if _scope_of(pack) == MAIN)
    placed: dict[int, list[tuple[str, int]]] = {}
    for number in range(BUILD_KEYS):
        together = later[len(later) // 2 + number // ENTRIES_PER_PACK]
        placed.setdefault(together, []).append(("together", number))
        placed.setdefault(later[number * len(later) // BUILD_KEYS], []).append(("scattered", number))
    scopes = {scope_id(scope): scope for scope in map(_scope_of, range(pack_count))}
    with tempfile.TemporaryDirectory() as folder, Uploads(client, bucket) as uploads:
        sorter = _Sorter(Path(folder))
        for pack in range(pack_count):
            entries = [build_entry(*each) for each in placed.get(pack, ())]
            if pack == first:
                keys = map(ccache_key, itertools.chain.from_iterable(placed.values()))
                entries = [Entry(key, ccache_entry(b"superseded")) for key in keys]
            entries += (_tiny_entry((pack, each)) for each in range(ENTRIES_PER_PACK - len(entries)))
            sorter.add(uploads.put_pack(_scope_of(pack), started + _MONTH * pack / pack_count, entries))
        checkpoint, rows, parts = names.new_folder(names.CHECKPOINTS, time.time()), sorter.rows(), 0
        while part := list(itertools.islice(rows, codec.MAX_ROWS)):
            used = {row.scope_id: scopes[row.scope_id] for row in part}
            uploads.put(f"{checkpoint}{parts}", codec.encode_table(Table(used, part)))
            parts += 1
        uploads.put(checkpoint + names.HEAD, codec.seal([parts, uploads.packs]))


def add_recent_packs(client, bucket: str, count: int) -> list[str]:
    """What came after the checkpoint, with the build "recent" in the last packs. Gives their names."""
    with Uploads(client, bucket) as uploads:
        for pack in range(count):
            entries = (_tiny_entry(("recent", pack, each)) for each in range(ENTRIES_PER_PACK))
            uploads.put_pack(_scope_of(pack), time.time(), entries)
        for first in range(0, BUILD_KEYS, ENTRIES_PER_PACK):
            numbers = range(first, min(first + ENTRIES_PER_PACK, BUILD_KEYS))
            uploads.put_pack(MAIN, time.time(), (build_entry("recent", number) for number in numbers))
    return uploads.packs


class _Sorter:
    """Puts rows in the index's order, through files that each hold a range of it."""

    _HELD_ROWS = 200_000

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, list[tuple]] = {}
        self._held_count = 0

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            within_scope = row.key[:2] if row.scope_id == _MAIN_ID else ""
            self._held.setdefault(row.scope_id.hex() + within_scope, []).append(tuple(row))
        self._held_count += len(rows)
        if self._held_count > self._HELD_ROWS:
            self._spill()

    def rows(self) -> Iterator[Row]:
        self._spill()
        for path in sorted(self._folder.iterdir()):
            rows = []
            with path.open("rb") as file:
                while file.peek(1):
                    rows += pickle.load(file)
            yield from map(Row._make, sorted(rows))

    def _spill(self) -> None:
        for name, rows in self._held.items():
            with (self._folder / name).open("ab") as file:
                pickle.dump(rows, file)
        self._held, self._held_count = {}, 0

"""Checks a data directory's blobs from outside the server that may be using it. Changes nothing."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cacheserver.local.blobs import BlobFiles
from cacheserver.local.database import open_read_only
from cacheserver.local.directory import DataDirectory
from cacheserver.local.index import Index
from cacheserver.model.records import UNPUBLISHED, Record

Progress = Callable[[int], object]


class Problem(NamedTuple):
    where: str
    what: str


def count_records(directory: DataDirectory) -> int:
    with contextlib.closing(open_read_only(directory.index)) as connection:
        return int(connection.execute("SELECT count(*) FROM records").fetchone()[0])


def check_disk(directory: DataDirectory, progress: Progress) -> Iterator[Problem]:
    """Safe beside a running server: what it removes meanwhile is not taken for damage."""
    files = BlobFiles(directory)
    with contextlib.closing(open_read_only(directory.index)) as connection:
        index = Index(connection)
        after_scope = b""
        while scopes := index.scopes_after(after_scope, 100):
            after_scope = scopes[-1][0]
            for scope_id, scope in scopes:
                for page in index.pages(scope_id, 100):
                    for record, slot, _ in page:
                        expected = slot is not None or record.pack == UNPUBLISHED
                        what = _check_blob(files, record) if expected and record.content.digest else None
                        if what and _is_still_expected(index, record):
                            yield Problem(f"{'/'.join(scope)}/{record.key}", what)
                    progress(len(page))


def _is_still_expected(index: Index, record: Record) -> bool:
    is_indexed = record in index.records_of(record.scope_id, record.key)
    return is_indexed and (record.pack == UNPUBLISHED or index.slot_of(record.content.digest) is not None)


def _check_blob(files: BlobFiles, record: Record) -> str | None:
    blob = f"blob {record.content.digest.hex()}"
    try:
        blob_is_sound, record_fits = files.examine(record)
    except OSError as error:
        return f"{blob} cannot be read: {error.strerror}"
    if blob_is_sound:
        return None if record_fits else "the record is damaged"
    return f"{blob} is {'damaged' if files.stamp(record.content.digest) else 'missing'}"

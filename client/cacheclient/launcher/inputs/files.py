"""Digests of files and listings of folders. Each is remembered for as long as its file does not change."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
import sys
import tempfile
import time
from collections.abc import Iterable
from typing import NamedTuple

from cacheclient.launcher.call import decode, encode
from cacheclient.launcher.inputs.roots import Roots

FOLDS_CASE = sys.platform in ("win32", "darwin")
_MOST_REMEMBERED = 100_000
_SECOND = 1_000_000_000


class Listing(NamedTuple):
    names: frozenset[str]
    files: frozenset[str]
    links: frozenset[str]


_EMPTY = Listing(frozenset(), frozenset(), frozenset())
_digests: dict[tuple[tuple[int, ...], Roots | None], str] = {}
_listings: dict[tuple[int, ...], Listing] = {}


def digest(*parts: object) -> str:
    """Of strings, numbers, and lists and tuples of them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]


def signature(path: str) -> tuple[int, ...]:
    """It changes when the file does, and is empty when there is no file. It ends with the file's times."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def may_have_changed(file_signature: tuple[int, ...], since_ns: int) -> bool:
    """File times lag behind the clock: by a tick, or by two seconds where they are whole seconds."""
    if not file_signature:
        return False
    changed = file_signature[-2 if os.name == "nt" else -1]
    return changed >= since_ns - (_SECOND // 20 if changed % _SECOND else 2 * _SECOND)


def read(path: str) -> bytes:
    """Raises OSError for all but a regular file. A pipe can be read only once, by the compiler."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "not a regular file", path)
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def content_digest(path: str, roots: Roots | None = None) -> str:
    """Of the file's content, with the names of `roots` hidden. It is "" when there is no such file."""
    before = signature(path)
    if known := _digests.get((before, roots)):
        return known
    now = time.time_ns()
    try:
        content = read(path)
    except OSError:
        return ""
    if roots and roots.named_in(content):
        content = encode(roots.hide(decode(content)))
    found = hashlib.sha256(content).hexdigest()[:40]
    if signature(path) == before and not may_have_changed(before, now):
        if len(_digests) > _MOST_REMEMBERED:
            _digests.clear()
        _digests[before, roots] = found
    return found


def anonymous_file(folder: str) -> int:
    """An empty file without a name. It is in memory where Python can do that, so that no disk fills."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("cacheclient")
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())


def read_anonymous(descriptor: int) -> bytes:
    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        file.seek(0)
        return file.readall()


def listing(folder: str) -> Listing:
    """Empty when there is no such folder. Names are in lower case where the system ignores case."""
    before = signature(folder or ".")
    if not before:
        return _EMPTY
    if known := _listings.get(before):
        return known
    now = time.time_ns()
    try:
        entries = list(os.scandir(folder or "."))
    except (NotADirectoryError, FileNotFoundError):
        return _EMPTY
    found = Listing(
        _names(entries),
        _names(entry for entry in entries if not entry.is_dir(follow_symlinks=False)),
        _names(entry for entry in entries if entry.is_symlink()),
    )
    if not may_have_changed(before, now):
        if len(_listings) > _MOST_REMEMBERED // 50:
            _listings.clear()
        _listings[before] = found
    return found


def _names(entries: Iterable[os.DirEntry[str]]) -> frozenset[str]:
    return frozenset(entry.name.lower() if FOLDS_CASE else entry.name for entry in entries)

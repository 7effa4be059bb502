"""Digests of files. Each is remembered for as long as its file does not change."""

from __future__ import annotations

import errno
import hashlib
import os
import signal
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import BinaryIO

from cacheclient.compile.call import decode, encode
from cacheclient.compile.inputs.roots import Roots

if sys.platform == "win32":
    from cacheclient.compile.inputs import windows_files

_MOST_REMEMBERED = 100_000
_SECOND = 1_000_000_000
_WRITE_BACK_NS = 60 * _SECOND
_CHUNK, _LARGEST_TEXT = 256 << 10, 4 << 20
_signature_of = attrgetter("st_dev", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
_digests: dict[tuple[tuple[int, ...], Roots | None], str] = {}


def digest(*parts: object) -> str:
    """Of strings, numbers, and lists and tuples of them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]


def signature(path: str) -> tuple[int, ...]:
    """It changes when the file does, and is empty when there is no file. It ends with the file's times."""
    if sys.platform == "win32":
        return windows_files.signature(path)
    try:
        return _signature_of(os.stat(path))
    except OSError:
        return ()


def signatures(paths: Sequence[str]) -> list[tuple[int, ...]]:
    if sys.platform == "win32":
        return windows_files.signatures(paths)
    try:  # A hit asks for hundreds, and this way runs no Python for each.
        return list(map(_signature_of, map(os.stat, paths)))
    except OSError:
        return list(map(signature, paths))


def may_have_changed(file_signature: tuple[int, ...], since_ns: int) -> bool:
    """File times lag behind the clock: by a tick, or by two seconds where they are whole seconds."""
    if not file_signature:
        return False
    changed = file_signature[-1]
    return changed >= since_ns - (_SECOND // 20 if changed % _SECOND else 2 * _SECOND)


def read(path: str) -> bytes:
    """Raises OSError for all but a regular file. A pipe can be read only once, by the compiler."""
    with _open(path) as file:
        return file.read()


def chunks(path: str) -> Iterator[bytes]:
    """Like `read`, in bounded memory."""
    with _open(path) as file:
        yield from iter(lambda: file.read(_CHUNK), b"")


def content_digest(path: str, roots: Roots | None = None) -> str:
    """Of the file's content, with the names of `roots` hidden. It is "" when there is no such file."""
    before = signature(path)
    return _digests.get((before, roots)) or _read_digest(path, roots, before)


def content_digests(paths: Sequence[str], hidden: Sequence[Roots | None] = ()) -> list[str]:
    """The same for many files. `hidden` has the roots for each."""
    keys = list(zip(signatures(paths), hidden or [None] * len(paths)))
    known = zip(map(_digests.get, keys), paths, keys)
    return [found or _read_digest(path, roots, before) for found, path, (before, roots) in known]


def _read_digest(path: str, roots: Roots | None, before: tuple[int, ...]) -> str:
    now = time.time_ns()
    try:
        with _open(path) as file:
            is_settled = _has_no_writer(file, before, now)
            wanted = min(os.fstat(file.fileno()).st_size + 1, _LARGEST_TEXT)  # A large buffer is slow to get.
            content = file.read(wanted)
            has_more = len(content) == wanted
            if roots and roots.named_in(content):
                content = encode(roots.hide(decode(content)))
            hasher = hashlib.sha256(content)
            while has_more and (content := file.read(_CHUNK)):
                hasher.update(content)
    except OSError:
        return ""
    found = hasher.hexdigest()[:40]
    if is_settled and signature(path) == before and not may_have_changed(before, now):
        if len(_digests) > _MOST_REMEMBERED:
            _digests.clear()
        _digests[before, roots] = found
    return found


def _open(path: str) -> BinaryIO:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "not a regular file", path)
    return open(path, "rb")


def _has_no_writer(file: BinaryIO, file_signature: tuple[int, ...], now: int) -> bool:
    """Writes through a mapping that stays open change no time stamp, so its file cannot be remembered.

    Linux refuses a lease on such a file, and Windows tells too. Elsewhere the file has to be older than the
    system keeps a changed page in memory, since the next write after that does change the time stamp.
    """
    if sys.platform == "win32":
        return windows_files.has_no_writer(file.name)
    if sys.platform == "linux":
        import fcntl

        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # For a writer that comes now. It is ignored.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:
            if error.errno == errno.EAGAIN:
                return False
        else:
            return True
    return not may_have_changed(file_signature, now - _WRITE_BACK_NS)

"""Digests of files. Each is remembered for as long as its file does not change."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
import tempfile
import time

from cacheclient.launcher.call import decode, encode
from cacheclient.launcher.inputs.roots import Roots

_MOST_REMEMBERED = 100_000
_SECOND = 1_000_000_000
_digests: dict[tuple[tuple[int, ...], Roots | None], str] = {}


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

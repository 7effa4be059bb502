"""Reads and changes the key file on disk."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from cacheserver.auth.keyring import Keyring, format_keyring, parse_keyring
from cacheserver.model.errors import SetupError

_MAX_BYTES = 4 << 20


def read_content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        raise SetupError(
            f"the key file {path} does not exist: "
            f"make it with `cacheserver token new-key --auth-key-file {path}`"
        ) from None
    except OSError as error:
        raise SetupError(f"cannot read the key file {path}: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise SetupError(f"cannot use the key file {path}: it is larger than 4 MiB")
    return content


def parse_content(path: Path, content: bytes) -> Keyring:
    try:
        return parse_keyring(content)
    except ValueError as error:
        raise SetupError(f"cannot use the key file {path}: {error}") from None


def read_keyring(path: Path) -> Keyring:
    return parse_content(path, read_content(path))


def update_keyring(path: Path, change: Callable[[Keyring], Keyring], *, create: bool = False) -> Keyring:
    """Replaces the file in one step, so that a server never reads half of it. Returns what it now holds."""
    path = path.resolve()
    if not create:
        read_keyring(path)  # Fails before a lock file is made beside a mistyped path.
    try:
        # Without the lock, one of two concurrent revocations would be lost.
        with FileLock(path.with_name(f".{path.name}.lock")):
            keyring = change(read_keyring(path) if path.exists() else Keyring(()))
            _replace(path, format_keyring(keyring))
    except OSError as error:
        raise SetupError(f"cannot write the key file {path}: {error.strerror}") from None
    return keyring


def _replace(path: Path, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if path.exists():
            # The server's user must still be able to read a file that root has changed.
            old, new = path.stat(), os.stat(temporary)
            os.chmod(temporary, stat.S_IMODE(old.st_mode))
            if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                os.chown(temporary, old.st_uid, old.st_gid)
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)

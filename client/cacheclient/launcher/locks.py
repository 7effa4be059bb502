"""Locks between launchers. Each is a byte of a file, so it needs no agent and ends with its process."""

from __future__ import annotations

import errno
import os
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache

from cacheclient.compile.call import Call, encode

_FIRST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.02
_QUEUE = 0  # Only the call that holds this byte looks for a free slot. The others wait behind it.


class Slot:
    """`--share-work`: one of the job's places for a running compiler. Without that, it is always at hand.

    A call takes it before it claims its compile. Otherwise the first job to start would claim every file.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._path = os.path.join(call.settings.folder, "slots")
        self._held: int | None = None

    def take(self) -> None:
        if self._held is None and self._call.settings.slots:
            with suppress(OSError):
                file = _descriptor(self._path)
                _take_one_of(self._call, file, [_QUEUE], waits=True)
                try:
                    self._held = _take_one_of(self._call, file, range(1, self._call.settings.slots + 1))
                finally:
                    _unlock(file, _QUEUE)

    def give_back(self) -> None:
        if self._held is not None:
            _unlock(_descriptor(self._path), self._held)
            self._held = None


@contextmanager
def writing(call: Call, output: str) -> Iterator[None]:
    """No other launcher of this user writes the output meanwhile, whatever its job."""
    folder, name = os.path.split(output)
    try:
        file = _descriptor(os.path.join(call.settings.home or call.settings.folder, "outputs.lock"))
        byte = zlib.crc32(encode(f"{os.stat(folder or '.').st_ino} {os.path.normcase(name)}")) >> 1
        _take_one_of(call, file, [byte])
    except OSError:  # The compiler will say what is wrong with the folder.
        yield
        return
    try:
        yield
    finally:
        _unlock(file, byte)


@lru_cache(maxsize=None)
def _descriptor(path: str) -> int:
    """It stays open, since closing it would end all of this process's locks on the file."""
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def _take_one_of(call: Call, file: int, choices: Sequence[int], *, waits: bool = False) -> int:
    pause = _FIRST_PAUSE
    while True:
        for byte in choices:
            try:
                _lock(file, byte, waits)
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EAGAIN):
                    raise
            else:
                return byte
        call.check_wanted()
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)


if sys.platform == "win32":
    import msvcrt

    def _lock(file: int, byte: int, waits: bool) -> None:
        os.lseek(file, byte, os.SEEK_SET)
        msvcrt.locking(file, msvcrt.LK_NBLCK, 1)  # Its own way of waiting sleeps for whole seconds.

    def _unlock(file: int, byte: int) -> None:
        os.lseek(file, byte, os.SEEK_SET)
        msvcrt.locking(file, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(file: int, byte: int, waits: bool) -> None:
        fcntl.lockf(file, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB), 1, byte)

    def _unlock(file: int, byte: int) -> None:
        fcntl.lockf(file, fcntl.LOCK_UN, 1, byte)

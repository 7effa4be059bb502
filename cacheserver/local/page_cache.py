"""Reads a small file only if the kernel has its name and its content in memory.

Such a read never waits for the device, so the event loop may make it. It needs Linux 5.12, and a file system
that takes RWF_NOWAIT, as ext4 and XFS do. Elsewhere no file is read here, and the caller uses a thread.
"""

import ctypes
import os
import struct
import sys

from cacheserver.model.limits import SMALL_ENTRY_SIZE

_OPENAT2 = ctypes.c_long(437)  # On every architecture. Python has no function for it.
_AT_FDCWD = ctypes.c_long(-100)
_RESOLVE_CACHED = 0x20


class PageCache:
    def __init__(self) -> None:
        self._buffer = memoryview(bytearray(SMALL_ENTRY_SIZE))
        if sys.platform == "linux":
            self._syscall = ctypes.PyDLL(None).syscall  # It keeps the GIL, which is slow to get back.
            flags = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK | os.O_NOATIME  # An access time is a write.
            self._how = struct.pack("QQQ", flags, 0, _RESOLVE_CACHED)
            self._how_size = ctypes.c_long(len(self._how))

    def read(self, path: bytes, size: int) -> memoryview | None:
        """The file's first `size` bytes, which hold until the next read. None after any fault too."""
        if sys.platform != "linux":
            return None
        file = self._syscall(_OPENAT2, _AT_FDCWD, path, self._how, self._how_size)
        if file < 0:
            return None
        try:
            content = self._buffer[:size]
            return content if os.preadv(file, [content], 0, os.RWF_NOWAIT) == size else None
        except OSError:
            return None
        finally:
            os.close(file)

"""Keeps glibc's allocator from holding on to memory that is no longer in use."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def configure() -> None:
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    # Each thread would get a heap that keeps what it once held, and our threads handle whole packs.
    mallopt(_M_ARENA_MAX, 1)
    # Left to itself, it comes to put the ranges read from S3 in the heap, where they leave holes that add up.
    mallopt(_M_MMAP_THRESHOLD, 2 << 20)
    # Fixing that threshold fixes this one too, at a size that would shrink the heap after every large entry.
    mallopt(_M_TRIM_THRESHOLD, 16 << 20)

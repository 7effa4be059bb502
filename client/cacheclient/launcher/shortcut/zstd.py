"""Decompresses with the libzstd that nearly every Linux has. The standard library has none."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from functools import lru_cache

_PIECE_SIZE = 128 << 10


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


@lru_cache(maxsize=1)
def library() -> ctypes.CDLL | None:
    try:
        found = ctypes.CDLL("libzstd.so.1")
    except OSError:
        return None
    found.ZSTD_createDStream.restype = ctypes.c_void_p
    found.ZSTD_freeDStream.argtypes = [ctypes.c_void_p]
    found.ZSTD_initDStream.argtypes = [ctypes.c_void_p]
    found.ZSTD_decompressStream.argtypes = [ctypes.c_void_p, *[ctypes.POINTER(_Buffer)] * 2]
    found.ZSTD_decompressStream.restype = ctypes.c_ssize_t  # An error is then below 0.
    return found


def decompress(frame: bytes) -> Iterator[bytes]:
    """Gives the content piece by piece. Raises ValueError."""
    if not (zstd := library()):
        raise ValueError("this system has no libzstd")
    piece = ctypes.create_string_buffer(_PIECE_SIZE)
    source, target = _Buffer(frame, len(frame)), _Buffer(ctypes.addressof(piece), _PIECE_SIZE)
    if not (stream := zstd.ZSTD_createDStream()):
        raise MemoryError
    try:
        zstd.ZSTD_initDStream(stream)
        while True:
            target.position = 0
            wanted = zstd.ZSTD_decompressStream(stream, target, source)
            is_cut_short = wanted > 0 and source.position == source.size and target.position < target.size
            if wanted < 0 or is_cut_short:
                raise ValueError("a damaged zstd frame")
            yield ctypes.string_at(piece, target.position)
            if not wanted:
                return
    finally:
        zstd.ZSTD_freeDStream(stream)

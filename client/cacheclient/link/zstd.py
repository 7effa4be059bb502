"""zstd from the system's library. Where there is none, results travel uncompressed."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache

_LIBRARY = {"win32": "libzstd.dll", "darwin": "libzstd.1.dylib"}.get(sys.platform, "libzstd.so.1")
_PIECE_SIZE = 256 << 10
_LEVEL, _WINDOW_LOG_LIMIT = 100, 100  # The numbers of these parameters, for writing and for reading.
_FASTEST, _EIGHT_MIB = 1, 23  # The server compresses again, at its own level.
_SESSION = 1
_CONTINUE, _END = 0, 2


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


class _Library:
    """It works on one frame at a time."""

    def __init__(self) -> None:
        self.calls = calls = ctypes.CDLL(_LIBRARY)
        calls.ZSTD_createCCtx.restype = calls.ZSTD_createDCtx.restype = ctypes.c_void_p
        # An error is then below 0.
        calls.ZSTD_compressStream2.restype = calls.ZSTD_decompressStream.restype = ctypes.c_ssize_t
        self.writer = ctypes.c_void_p(calls.ZSTD_createCCtx())
        self.reader = ctypes.c_void_p(calls.ZSTD_createDCtx())
        calls.ZSTD_CCtx_setParameter(self.writer, _LEVEL, _FASTEST)
        calls.ZSTD_DCtx_setParameter(self.reader, _WINDOW_LOG_LIMIT, _EIGHT_MIB)
        self.piece = ctypes.create_string_buffer(_PIECE_SIZE)

    def target(self) -> _Buffer:
        return _Buffer(ctypes.addressof(self.piece), _PIECE_SIZE)


@lru_cache(maxsize=1)
def _library() -> _Library | None:
    try:
        return _Library()
    except (OSError, AttributeError):  # There is none, or it is older than 1.4.
        return None


def is_available() -> bool:
    return _library() is not None


def compress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    zstd = _library()
    assert zstd
    zstd.calls.ZSTD_CCtx_reset(zstd.writer, _SESSION)

    def feed(chunk: bytes, directive: int) -> Iterator[bytes]:
        source, unflushed = _Buffer(chunk, len(chunk)), 1
        while source.position < source.size or (directive == _END and unflushed):
            target = zstd.target()
            buffers = ctypes.byref(target), ctypes.byref(source)
            if (unflushed := zstd.calls.ZSTD_compressStream2(zstd.writer, *buffers, directive)) < 0:
                raise MemoryError
            yield ctypes.string_at(zstd.piece, target.position)

    for chunk in chunks:
        yield from feed(chunk, _CONTINUE)
    yield from feed(b"", _END)


def decompress(chunks: Iterable[bytes]) -> Iterator[memoryview]:
    """Each piece is good until the next is asked for. Raises ValueError."""
    if not (zstd := _library()):
        raise ValueError("this system has no zstd library")
    zstd.calls.ZSTD_DCtx_reset(zstd.reader, _SESSION)
    wanted, content = 1, memoryview(zstd.piece).cast("B")
    for chunk in chunks:
        source, has_more = _Buffer(chunk, len(chunk)), True
        while has_more:
            target = zstd.target()
            wanted = zstd.calls.ZSTD_decompressStream(zstd.reader, ctypes.byref(target), ctypes.byref(source))
            if wanted < 0:
                raise ValueError("a damaged zstd frame")
            has_more = source.position < source.size or (wanted > 0 and target.position == target.size)
            yield content[: target.position]
    if wanted:
        raise ValueError("a damaged zstd frame")

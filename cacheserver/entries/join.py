"""Turns a record and its blob back into the entry, and checks them on the way.

A record's checksum is the XXH3-64 of the joined pieces, before any decompression, seeded with the key
and the sizes. It finds damage to the blob, the envelope or the key, at a twentieth of SHA-256's cost.
"""

import io
from collections.abc import Iterator

import xxhash
import zstandard

from cacheserver.entries import envelope
from cacheserver.entries.envelope import CHUNK_SIZE, Read, chunks
from cacheserver.model.records import Content, Encoding

_63_BITS = (1 << 63) - 1  # What fits SQLite's signed integers.


class CorruptError(Exception):
    """A blob does not match its record."""


def _seed(key: str, content: Content) -> int:
    return xxhash.xxh3_64_intdigest(key.encode(), content.size << 8 | content.encoding)


def checksum_of(key: str, content: Content, read: Read) -> int:
    checksum = xxhash.xxh3_64(seed=_seed(key, content))
    for literal, offset, size in envelope.decode(content.envelope, content.blob_size):
        checksum.update(literal)
        for chunk in chunks(read, offset, size):
            checksum.update(chunk)
    return checksum.intdigest() & _63_BITS


def join(key: str, content: Content, blob: bytes | memoryview, *, decompress: bool = True) -> bytes:
    if content.envelope:
        whole = memoryview(blob)
        parts: list[bytes | memoryview] = []
        for literal, offset, size in envelope.decode(content.envelope, len(blob)):
            parts += literal, whole[offset : offset + size]
        joined = b"".join(parts)
    else:
        joined = bytes(blob)
    if xxhash.xxh3_64_intdigest(joined, _seed(key, content)) & _63_BITS != content.checksum:
        raise CorruptError
    if content.encoding == Encoding.PLAIN or not decompress:
        return joined
    before, *after = (literal for literal, _, _ in envelope.decode(content.envelope, len(blob)))
    return b"".join((before, zstandard.decompress(blob), *after))


def stream(key: str, content: Content, read: Read, *, decompress: bool = True) -> Iterator[bytes]:
    """Like `join` in bounded memory. The entry's last byte is held back until the checksum matches."""
    checksum = xxhash.xxh3_64(seed=_seed(key, content))
    decompress = decompress and content.encoding == Encoding.ZSTD
    remaining = content.size if decompress or content.encoding == Encoding.PLAIN else content.blob_size

    def stored(offset: int, size: int) -> Iterator[bytes]:
        for chunk in chunks(read, offset, size):
            checksum.update(chunk)
            yield chunk

    def parts() -> Iterator[bytes]:
        for literal, offset, size in envelope.decode(content.envelope, content.blob_size):
            checksum.update(literal)
            yield literal
            yield from _decompress(stored(offset, size)) if decompress and size else stored(offset, size)

    last = b""
    for part in filter(None, parts()):
        remaining -= len(part)
        if remaining < 0:
            raise CorruptError
        if remaining:
            yield part
        else:
            last = part
    if remaining or checksum.intdigest() & _63_BITS != content.checksum:
        raise CorruptError
    yield last


class _Source(io.RawIOBase):
    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts = parts

    def read(self, size: int = -1) -> bytes:
        return next(self._parts, b"")


def _decompress(parts: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from zstandard.ZstdDecompressor().read_to_iter(_Source(parts), CHUNK_SIZE, CHUNK_SIZE)
    except zstandard.ZstdError as error:
        raise CorruptError from error

"""What eviction has learned, as it is saved across a restart.

    state  ::= "csevict" version:u8 slots:u32 chunk* tail xxh3_64
    chunk  ::= for the next CHUNK slots (the last has fewer), a piece of each of the saved columns in turn
    tail   ::= msgpack [clock, the policy's name, whether S3 was behind the disk, what the policy learned]

The tail comes last because uses go on while the chunks are written: no tick is past its clock.
"""

import struct
from array import array
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import msgpack
import xxhash

from cacheserver.eviction.columns import Columns

CHUNK = 16384
_HEAD = struct.Struct("<8sI")
_MAGIC = b"csevict\x01"
_HASH_STEP = 4 << 20


class Tail(NamedTuple):
    clock: int
    policy: str
    backed: bool
    learned: Any


def _saved(columns: Columns) -> tuple["array[Any]", ...]:
    return columns.size, columns.traits, columns.hits, columns.used, columns.tick, columns.note, columns.marks


def write(columns: Columns, tail: Callable[[], Tail]) -> Iterator[bytes]:
    checksum = xxhash.xxh3_64()
    for piece in _pieces(columns, tail):
        checksum.update(piece)
        yield piece
    yield checksum.digest()


def _pieces(columns: Columns, tail: Callable[[], Tail]) -> Iterator[bytes]:
    slots = len(columns.size)
    yield _HEAD.pack(_MAGIC, slots)
    for start in range(0, slots, CHUNK):
        yield b"".join(column[start : min(start + CHUNK, slots)].tobytes() for column in _saved(columns))
    yield msgpack.packb(tail())


def read(saved: bytes, columns: Columns) -> Generator[None, None, Tail | None]:
    """Fills empty columns. Returns None, and leaves them so, for a damaged state or another version."""
    if len(saved) < _HEAD.size or not saved.startswith(_MAGIC):
        return None
    body, checksum = memoryview(saved)[:-8], xxhash.xxh3_64()
    for start in range(0, len(body), _HASH_STEP):
        checksum.update(body[start : start + _HASH_STEP])
        yield
    if checksum.digest() != saved[-8:]:
        return None
    slots, offset = _HEAD.unpack_from(saved)[1], _HEAD.size
    for start in range(0, slots, CHUNK):
        count = min(CHUNK, slots - start)
        columns.grow(start + count)
        for column in _saved(columns):
            end = offset + count * column.itemsize
            column[start : start + count] = array(column.typecode, saved[offset:end])
            offset = end
        yield
    return Tail(*msgpack.unpackb(body[offset:]))

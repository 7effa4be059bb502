"""The envelope: what is left of an entry when its blob is taken out.

    envelope ::= ""                              the entry is the blob
               | piece+
    piece    ::= literal_size:u16 blob_offset:u32 blob_size:u32 literal       (little-endian)

The entry is each piece's literal followed by its run of the blob, in order.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cacheserver.model.records import Kind

# Gives `size` bytes from `offset`, or fewer at the end.
Read = Callable[[int, int], bytes]

CHUNK_SIZE = 1 << 20
MAX_ENVELOPE_SIZE = 4096
MAX_ENTRY_SIZE = (1 << 32) - 1

_PIECE = struct.Struct("<HII")


class Run(NamedTuple):
    offset: int
    size: int


class Layout(NamedTuple):
    """Where an entry keeps its content."""

    kind: Kind
    runs: Sequence[Run]  # In the blob's order, and not overlapping.
    compressed: bool  # Whether the tool has compressed them.


class Piece(NamedTuple):
    literal: bytes
    offset: int
    size: int


def whole(size: int, kind: Kind = Kind.RESULT) -> Layout:
    return Layout(kind, [Run(0, size)], compressed=False)


def fits(runs: Sequence[Run], size: int) -> bool:
    """Whether what lies outside the runs is small enough to keep in a record."""
    return size - sum(run.size for run in runs) + _PIECE.size * (len(runs) + 1) <= MAX_ENVELOPE_SIZE


def cut(runs: Sequence[Run], read: Read, size: int) -> list[Piece]:
    placed, blob_offset = [], 0
    for run in runs:
        placed.append((run, blob_offset))
        blob_offset += run.size
    pieces, position = [], 0
    for run, blob_offset in sorted(placed):
        pieces.append(Piece(read(position, run.offset - position), blob_offset, run.size))
        position = run.offset + run.size
    if position < size:
        pieces.append(Piece(read(position, size - position), 0, 0))
    return pieces


def encode(pieces: Sequence[Piece]) -> bytes:
    if len(pieces) == 1 and not pieces[0].literal:
        return b""
    return b"".join(_PIECE.pack(len(literal), offset, size) + literal for literal, offset, size in pieces)


def decode(envelope: bytes, blob_size: int) -> list[tuple[bytes, int, int]]:
    """A damaged envelope gives wrong pieces and no error: the record's checksum is what finds it."""
    if not envelope:
        return [(b"", 0, blob_size)]
    pieces, position = [], 0
    while (start := position + _PIECE.size) <= len(envelope):
        literal_size, offset, size = _PIECE.unpack_from(envelope, position)
        position = start + literal_size
        pieces.append((envelope[start:position], offset, size))
    return pieces


def chunks(read: Read, offset: int, size: int) -> Iterator[bytes]:
    end = offset + size
    while offset < end and (chunk := read(offset, min(CHUNK_SIZE, end - offset))):
        offset += len(chunk)
        yield chunk

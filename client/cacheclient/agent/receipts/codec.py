"""The stored forms of receipts and pieces. No I/O.

    receipts ::= "CCR1" item*                              the newest first
    item     ::= identity:40 size:u32 zlib(part*)          (little-endian)
    part     ::= size:u32 text | 0:u32 digest:20           a receipt is its parts, one after the other
    piece    ::= zlib(text)

Any job of a scope can write them, so what cannot be read counts as absent, and every size has a limit.
"""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable
from typing import NamedTuple

LARGEST_RECEIPT = 16 << 20
SMALLEST_PIECE, LARGEST_PIECE = 1 << 10, 256 << 10
LARGEST_LIST = 4 << 20
_MAGIC = b"CCR1"
_MOST_ITEMS, _USUAL_LIST = 32, 256 << 10  # The newest item is kept, whatever its size.
_IDENTITY_SIZE, _DIGEST_SIZE = 40, 20
_LINES_IN_A_PIECE = 64


class Item(NamedTuple):
    identity: bytes
    packed: bytes


class Part(NamedTuple):
    """Text that stands in the receipt itself, or else the digest of a piece."""

    text: bytes = b""
    digest: bytes = b""


def digest_of(text: bytes) -> bytes:
    return hashlib.sha256(text).digest()[:_DIGEST_SIZE]


def cut(receipt: bytes) -> list[bytes]:
    """Runs of lines. The lines themselves say where a run ends, so that like lists are cut alike."""
    runs: list[bytes] = []
    run: list[bytes] = []
    for line in receipt.splitlines(keepends=True):
        is_long = len(line) >= SMALLEST_PIECE
        if is_long and run:
            runs.append(b"".join(run))
            run = []
        run.append(line)
        if is_long or zlib.crc32(line) % _LINES_IN_A_PIECE == 0:
            runs.append(b"".join(run))
            run = []
    return [*runs, b"".join(run)] if run else runs


def pack(receipt: bytes, parts: Iterable[Part]) -> Item:
    content = b"".join(len(part.text).to_bytes(4, "little") + (part.text or part.digest) for part in parts)
    return Item(receipt[:_IDENTITY_SIZE], zlib.compress(content, 1))


def parts_of(item: Item) -> list[Part]:
    content, position = inflate(item.packed, LARGEST_RECEIPT), 0
    parts: list[Part] = []
    while position < len(content) and len(parts) < LARGEST_RECEIPT // 256:
        size = int.from_bytes(content[position : position + 4], "little")
        value = content[position + 4 : position + 4 + (size or _DIGEST_SIZE)]
        parts.append(Part(text=value) if size else Part(digest=value.ljust(_DIGEST_SIZE)))
        position += 4 + (size or _DIGEST_SIZE)
    return parts


def inflate(data: bytes, limit: int) -> bytes:
    """Nothing, for what is damaged or over the limit."""
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(data, limit)
    except zlib.error:
        return b""
    return content if inflater.eof else b""


def encode(items: Iterable[Item]) -> bytes:
    return _MAGIC + b"".join(name + len(packed).to_bytes(4, "little") + packed for name, packed in items)


def decode(data: bytes) -> list[Item]:
    items: list[Item] = []
    position = len(_MAGIC) if data.startswith(_MAGIC) else len(data)
    while position < len(data) and len(items) < _MOST_ITEMS:
        start = position + _IDENTITY_SIZE + 4
        end = start + int.from_bytes(data[start - 4 : start], "little")
        if end <= len(data):
            items.append(Item(data[position : start - 4], data[start:end]))
        position = end
    return items


def merged(newer: bytes, older: bytes) -> bytes:
    """Of two receipts that fit the same runners, the newer stays."""
    kept: dict[bytes, Item] = {}
    size = 0
    for item in [*decode(newer), *decode(older)]:
        if item.identity not in kept and len(kept) < _MOST_ITEMS:
            size += len(item.packed)
            if kept and size > _USUAL_LIST:
                break
            kept[item.identity] = item
    return encode(kept.values())

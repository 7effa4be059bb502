"""The trace's format. Keys, digests and scopes are cut-down hashes, so a trace holds no name or token.

    file   ::= "cstrace" version:u8 event*
    event  ::= stamp:u64 key:u64 digest:u64 size:u32 compile_ms:u32 scope:u32 scope:u32 scope:u32 crc32:u32
    stamp  ::= milliseconds since 1970 << 16 | flags
    flags  ::= bits 0-5: the traits of a store to the request's own scope;  6-7: the action;
               8-9: where in the chain a hit was;  10, 11: the second, third scope is long-lived;
               12: only a manifest leads to the result, as under nvcc and for the launcher's entries;
               13: S3 served the hit;  14: the store replaced a record

Numbers are little-endian. The scopes are the chain, padded with zeros. An UNSTORED event has no time; its
size less its compile_ms is the change in the number of misses that no store followed.
"""

import struct
import zlib
from collections.abc import Iterator

MAGIC = b"cstrace"
VERSION = 1
HEADER = MAGIC + bytes([VERSION])
SUFFIX = ".trace"

TRAIT_BITS = 63
ACTION_BITS = 3 << 6
HIT, STORED, DELETED, UNSTORED = (action << 6 for action in range(4))
POSITION_SHIFT = 8
SECOND_LONG_SHIFT, THIRD_LONG_SHIFT = 10, 11
NEEDS_MANIFEST = 1 << 12
FROM_S3 = 1 << 13
REPLACED = 1 << 14

_BODY = struct.Struct("<QQQII12s")
_EVENT = struct.Struct("<QQQIIIIII")
_U32 = 2**32 - 1
_CRC_RESIDUE = 0x2144DF1C  # The CRC-32 of any bytes followed by their own CRC-32.
EVENT_SIZE = _EVENT.size


def encode(now: float, flags: int, key: int, digest: int, size: int, compile_ms: int, chain: bytes) -> bytes:
    stamp = int(now * 1000) << 16 | flags
    if size | compile_ms > _U32:
        size, compile_ms = min(size, _U32), min(compile_ms, _U32)
    body = _BODY.pack(stamp, key, digest, size, compile_ms, chain)
    return body + zlib.crc32(body).to_bytes(4, "little")


def decode(data: bytes) -> Iterator[tuple[int, ...]]:
    """The fields of each event, up to the first that is cut off or damaged."""
    for start in range(0, len(data) - EVENT_SIZE + 1, EVENT_SIZE):
        event = data[start : start + EVENT_SIZE]
        # The second byte has the place in the chain, and there is no fourth place and no bit 15.
        if zlib.crc32(event) != _CRC_RESIDUE or event[1] & 3 == 3 or event[1] & 128:
            return
        yield _EVENT.unpack(event)

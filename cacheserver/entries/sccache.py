"""sccache entries: a zip of stored members, each a zstd frame, in random order.

`zipfile` is not used: it does not tell where a member's data lies, and loads a directory of any size.
"""

import struct
import zlib
from itertools import pairwise

from cacheserver.entries.envelope import Layout, Read, Run, chunks
from cacheserver.model.errors import DamagedEntryError
from cacheserver.model.records import Kind

_LOCAL = struct.Struct("<4s22xHH")  # signature, name size, extra size
_CENTRAL = struct.Struct("<4s6xH4xII4xHHH8xI")  # signature, method, CRC, size, three sizes, offset
_END = struct.Struct("<4s6xHIIH")  # signature, members, directory size, directory offset, comment size
_MAX_MEMBERS = 64
_ZIP64 = 0xFFFFFFFF


def layout(read: Read, size: int) -> Layout | None:
    """None if this is not a zip, or is one of a sort that sccache does not write."""
    if read(0, 4) != b"PK\3\4":
        return None
    try:
        members = _members(read, size)
    except struct.error:
        raise _damaged("it is cut short") from None
    if not members:
        return None
    for before, after in pairwise(sorted(run for run, _ in members)):
        if before.offset + before.size >= after.offset:
            raise _damaged("its members overlap")
    for run, expected in members:
        crc = 0
        for chunk in chunks(read, *run):
            crc = zlib.crc32(chunk, crc)
        if crc != expected:
            raise _damaged("a member's CRC does not match")
    # An order that depends on content alone lets equal output share a blob.
    members.sort(key=lambda member: (-member[0].size, member[1]))
    return Layout(Kind.RESULT, [run for run, _ in members], compressed=True)


def _members(read: Read, size: int) -> list[tuple[Run, int]] | None:
    signature, count, _, directory, _ = _END.unpack(read(max(0, size - _END.size), _END.size))
    if signature != b"PK\5\6":
        tail = read(max(0, size - _END.size - 0xFFFF), _END.size + 0xFFFF)
        if 0 <= tail.rfind(b"PK\5\6") < len(tail) - _END.size:
            return None  # It ends in a comment.
        raise _damaged("its directory is missing")
    if count > _MAX_MEMBERS or directory == _ZIP64:
        return None
    members, position = [], directory
    for _ in range(count):
        signature, method, crc, stored_size, *sizes, offset = _CENTRAL.unpack(read(position, _CENTRAL.size))
        if signature != b"PK\1\2":
            raise _damaged("its directory is unreadable")
        if method != 0 or _ZIP64 in (stored_size, offset):
            return None
        signature, name_size, extra_size = _LOCAL.unpack(read(offset, _LOCAL.size))
        start = offset + _LOCAL.size + name_size + extra_size
        if signature != b"PK\3\4" or start + stored_size > directory:
            raise _damaged("a member is not where the directory says")
        members.append((Run(start, stored_size), crc))
        position += _CENTRAL.size + sum(sizes)
    return members


def _damaged(why: str) -> DamagedEntryError:
    return DamagedEntryError(f"damaged sccache entry: {why}")

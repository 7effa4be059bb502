"""ccache entries, as 4.7 to 4.14 write them.

    entry  ::= header payload checksum:16               XXH3-128 of all that precedes it
    header ::= CC AC format:u8 kind:u8 compression:u8 level:i8 self_contained:u8 time:u64
               length:u8 version length:u8 namespace plain_size:u64

The header holds a time stamp, so only the payload can be shared.
"""

import xxhash

from cacheserver.entries.envelope import Layout, Read, Run, chunks
from cacheserver.model.errors import DamagedEntryError
from cacheserver.model.records import Kind

_START = b"\xcc\xac\x01"
_VERSION_AT = 15
_CHECKSUM_SIZE = 16


def layout(read: Read, size: int) -> Layout | None:
    """None if this is not a ccache entry of a format that we know."""
    header = read(0, _VERSION_AT + 2 * 256 + 8)
    if not header.startswith(_START):
        return None
    end = size - _CHECKSUM_SIZE
    try:
        namespace_at = _VERSION_AT + 1 + header[_VERSION_AT]
        start = namespace_at + 1 + header[namespace_at] + 8
    except IndexError:
        start = size
    if start > end:
        raise DamagedEntryError("damaged ccache entry: it ends inside its header")
    checksum = xxhash.xxh3_128()
    for chunk in chunks(read, 0, end):
        checksum.update(chunk)
    if checksum.digest() != read(end, _CHECKSUM_SIZE):
        raise DamagedEntryError("damaged ccache entry: its checksum does not match")
    kind = Kind.MANIFEST if header[3] == 1 else Kind.RESULT
    return Layout(kind, [Run(start, end - start)], compressed=header[4] != 0)

"""Opens an entry that ccache or sccache has made for the launcher. All faults are ValueErrors.

ccache    ::= CC AC 01 00 compression:u8 .. version namespace size:u64 payload checksum:16    (big-endian)
payload   ::= 00 count:u8 (00 kind:u8 size:u64 content)*                        the messages come first
sccache   ::= a zip whose members `obj` and `stderr` are zstd frames

The tools' own checksums are not checked, since the label has one that covers all that is used.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import NamedTuple

from cacheclient.launcher.shortcut import zstd

_CCACHE_RESULT = b"\xcc\xac\x01\x00\x01"  # Compressed with zstd.
_CCACHE_VERSION_AT, _CCACHE_CHECKSUM_SIZE = 15, 16
_CCACHE_FILE = struct.Struct(">BBQ")
_CCACHE_OBJECT, _CCACHE_MESSAGES = 0, 2
_ZIP_MEMBER = struct.Struct("<4s14xI4xHH")  # The signature, and the sizes of content, name and extra field.
_LARGEST_CONTENT = 128 << 20


class Opened(NamedTuple):
    printed: bytes
    """What the tool would print for a hit."""
    outputs: bytes


def beginning(entry: bytes) -> bytes:
    """The first part of what the tool would print."""
    if entry.startswith(_CCACHE_RESULT):
        return next(zstd.decompress(_ccache_payload(entry)))[2 + _CCACHE_FILE.size :]
    return next(zstd.decompress(_zip_members(entry).get(b"stderr", b"")))


def open_entry(entry: bytes) -> Opened:
    if entry.startswith(_CCACHE_RESULT):
        files = _ccache_files(_joined(zstd.decompress(_ccache_payload(entry))))
        return Opened(files.get(_CCACHE_MESSAGES, b""), files.get(_CCACHE_OBJECT, b""))
    members = _zip_members(entry)
    return Opened(*(_joined(zstd.decompress(members.get(name, b""))) for name in (b"stderr", b"obj")))


def _ccache_payload(entry: bytes) -> bytes:
    position = _CCACHE_VERSION_AT
    for _ in ("version", "namespace"):
        position += 1 + int.from_bytes(entry[position : position + 1], "big")
    return entry[position + 8 : -_CCACHE_CHECKSUM_SIZE]


def _ccache_files(payload: bytes) -> dict[int, bytes]:
    files, position = {}, 2
    while (start := position + _CCACHE_FILE.size) <= len(payload):
        _, kind, size = _CCACHE_FILE.unpack_from(payload, position)
        position = start + size
        files[kind] = payload[start:position]
    return files


def _zip_members(entry: bytes) -> dict[bytes, bytes]:
    """Importing and using `zipfile` would take longer than a hit."""
    members, position = {}, 0
    while (name_at := position + _ZIP_MEMBER.size) <= len(entry):
        signature, size, name_size, extra_size = _ZIP_MEMBER.unpack_from(entry, position)
        if signature != b"PK\3\4":
            break
        start = name_at + name_size + extra_size
        position = start + size
        members[entry[name_at : name_at + name_size]] = entry[start:position]
    return members


def _joined(pieces: Iterable[bytes]) -> bytes:
    kept, size = [], 0
    for piece in pieces:
        kept.append(piece)
        size += len(piece)
        if size > _LARGEST_CONTENT:
            raise ValueError("an entry that is too large to open in memory")
    return b"".join(kept)

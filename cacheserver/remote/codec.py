"""The formats of our objects. Pure.

    pack            ::= blob* sealed(table)
    checkpoint part ::= sealed(table)
    checkpoint head ::= sealed([number of parts, [pack name, ...]])
    purge           ::= sealed([project, cuda, ref, key, writer, horizon])

    sealed(value)   ::= body sha256(body):32 body_size:u32 format:u16 "CSRV"       (little-endian)
    body            ::= zstd(msgpack(value))
    table           ::= [[[project, cuda, ref], ...], [row, ...]]
    row             ::= [scope number, key, version, pack id, digest, envelope, encoding, kind, size,
                         blob size, checksum, compile ms, writer, long-lived, offset in the pack]

Inside a pack, the pack id is 0. A tombstone has an empty digest.
"""

import hashlib
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgpack
import zstandard

from cacheserver.entries.envelope import MAX_ENTRY_SIZE, MAX_ENVELOPE_SIZE
from cacheserver.local.index import Row
from cacheserver.model.limits import MAX_COMPILE_MS
from cacheserver.model.records import Purge, scope_id
from cacheserver.protocol.scopes import Scope

FORMAT = 1
MAX_ROWS = 10_000
TRAILER = struct.Struct("<32sIH4s")

_MAGIC = b"CSRV"
_MAX_BODY_SIZE = 64 << 20
_ROW_TYPES = (int, str, int, int, bytes, bytes, int, int, int, int, int, int, str, int, int)
_INT63 = 1 << 63


class FormatError(Exception):
    """An object is damaged, or is of a newer format."""


class NewerFormatError(FormatError):
    pass


class Table(NamedTuple):
    scopes: Mapping[bytes, Scope]
    rows: Sequence[Row]  # As the index has them.


def seal(value: object) -> bytes:
    body = zstandard.compress(msgpack.packb(value), 1)
    return body + TRAILER.pack(hashlib.sha256(body).digest(), len(body), FORMAT, _MAGIC)


def sealed_size(tail: bytes) -> int:
    """How many of an object's last bytes `unseal` needs."""
    if len(tail) < TRAILER.size or not tail.endswith(_MAGIC):
        raise FormatError("it has no trailer")
    _, size, version, _ = TRAILER.unpack(tail[-TRAILER.size :])
    if version > FORMAT:
        raise NewerFormatError(f"it has format {version}, and this version reads format {FORMAT}")
    if not version or size > _MAX_BODY_SIZE:
        raise FormatError("its trailer is damaged")
    return int(size + TRAILER.size)


def unseal(tail: bytes) -> Any:
    size = sealed_size(tail)
    body = tail[-size : -TRAILER.size]
    if len(tail) < size or hashlib.sha256(body).digest() != tail[-TRAILER.size :][:32]:
        raise FormatError("its checksum does not match")
    try:
        if not 0 <= zstandard.frame_content_size(body) <= _MAX_BODY_SIZE:
            raise FormatError("its index is too large")
        return msgpack.unpackb(zstandard.decompress(body), use_list=False)
    except (zstandard.ZstdError, msgpack.UnpackException, ValueError, TypeError) as error:
        raise FormatError(f"it cannot be decoded: {error}") from None


def encode_table(table: Table) -> bytes:
    numbers = {each: number for number, each in enumerate(table.scopes)}
    rows = [(numbers[row[0]], *row[1:13], int(row[13]), row[14]) for row in table.rows]
    return seal([list(table.scopes.values()), rows])


def decode_table(tail: bytes, pack_id: int | None = None) -> Table:
    """With `pack_id`, the rows are that pack's."""
    match unseal(tail):
        case (tuple(names), tuple(rows)) if len(rows) <= MAX_ROWS and len(names) <= MAX_ROWS:
            if not all(type(each) is tuple and tuple(map(type, each)) == (str, str, str) for each in names):
                raise FormatError("it has a bad scope")
            scopes = [Scope(*each) for each in names]
            ids = list(map(scope_id, scopes))
            return Table(dict(zip(ids, scopes, strict=True)), list(_checked(rows, ids, pack_id)))
    raise FormatError("it holds no table")


def _checked(rows: Iterable[Any], ids: Sequence[bytes], pack_id: int | None) -> Iterable[Row]:
    for row in rows:
        if type(row) is not tuple or tuple(map(type, row)) != _ROW_TYPES:
            raise FormatError("it has a bad row")
        (
            number,
            key,
            version,
            pack,
            digest,
            envelope,
            encoding,
            kind,
            size,
            blob_size,
            checksum,
            ms,
            _,
            long,
            offset,
        ) = row
        pack = pack_id or pack
        if not (
            0 <= number < len(ids)
            and 0 < version < _INT63 >> 1
            and 0 < pack < _INT63
            and len(digest) in (0, 32)
            and len(envelope) <= MAX_ENVELOPE_SIZE
            and 0 <= encoding <= 1
            and 0 <= kind <= 2
            and 0 <= blob_size <= size <= MAX_ENTRY_SIZE
            and 0 <= checksum < _INT63
            and 0 <= ms <= MAX_COMPILE_MS
            and 0 <= long <= 1
            and 0 <= offset < _INT63 >> 1
        ):
            raise FormatError("it has a row with a value out of range")
        yield ids[number], key, version, pack, *row[4:], 0


def decode_head(data: bytes) -> tuple[int, Sequence[str]]:
    match unseal(data):
        case (int(parts), tuple(names)) if parts >= 0 and all(isinstance(name, str) for name in names):
            return parts, names
    raise FormatError("it is no checkpoint head")


def decode_purge(data: bytes) -> Purge:
    match unseal(data):
        case (str(project), cuda, ref, key, writer, int(horizon)) if 0 < horizon < _INT63 >> 1 and all(
            isinstance(each, str | None) for each in (cuda, ref, key, writer)
        ):
            return Purge(project, cuda, ref, key, writer, horizon)
    raise FormatError("it is no purge")

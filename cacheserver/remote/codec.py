"""The formats of our objects. Pure.

    pack            ::= blob* sealed(table)
    checkpoint part ::= sealed(table)
    checkpoint head ::= sealed([number of parts, [pack name, ...]])
    purge           ::= sealed([project, cuda, ref, key, writer, horizon])
    jobs            ::= sealed([{field of status.jobs.Job: value, ...}, ...])

    sealed(value)   ::= body sha256(body):32 body_size:u32 format:u16 "CSRV"       (little-endian)
    body            ::= zstd(msgpack(value))
    table           ::= [[[project, cuda, ref], ...], [row, ...]]
    row             ::= [scope number, key, version, pack id, digest, envelope, encoding, kind, size,
                         blob size, checksum, compile ms, writer, long-lived, offset in the pack]

Inside a pack, the pack id is 0. A tombstone has an empty digest. Key maps are in `key_map_codec`.
"""

import hashlib
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import msgpack
import zstandard

from cacheserver.entries.envelope import MAX_ENTRY_SIZE, MAX_ENVELOPE_SIZE
from cacheserver.model.limits import MAX_COMPILE_MS
from cacheserver.model.records import Purge, Row, Table, scope_id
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


def seal(value: object) -> bytes:
    return _seal_packed(msgpack.packb(value))


def _seal_packed(packed: bytes) -> bytes:
    body = zstandard.compress(packed, 1)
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


class TableEncoder:
    """Takes a table in parts, and keeps only their encoding."""

    def __init__(self) -> None:
        self._packer = msgpack.Packer()
        self._scopes: list[Scope] = []
        self._scope_numbers: dict[bytes, int] = {}
        self._rows: list[bytes] = []

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def add(self, part: Table) -> None:
        for each, scope in part.scopes.items():
            if each not in self._scope_numbers:
                self._scope_numbers[each] = len(self._scopes)
                self._scopes.append(scope)
        # Row by row, since one call for all would keep other threads from the interpreter throughout.
        self._rows += [
            self._packer.pack((self._scope_numbers[scope], *fields, int(long_lived), offset))
            for scope, *fields, long_lived, offset, _ in part.rows
        ]

    def seal(self) -> bytes:
        start = self._packer.pack_array_header(2) + self._packer.pack(self._scopes)
        return _seal_packed(b"".join([start, self._packer.pack_array_header(self.row_count), *self._rows]))


def encode_table(table: Table) -> bytes:
    encoder = TableEncoder()
    encoder.add(table)
    return encoder.seal()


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
    for stored in rows:
        if type(stored) is not tuple or tuple(map(type, stored)) != _ROW_TYPES:
            raise FormatError("it has a bad row")
        scope_number, key, version, pack = stored[:4]
        if not 0 <= scope_number < len(ids):
            raise FormatError("it has a row with a value out of range")
        row = Row._make((ids[scope_number], key, version, pack_id or pack, *stored[4:], 0))
        if not (
            0 < row.version < _INT63 >> 1
            and 0 < row.pack < _INT63
            and len(row.digest) in (0, 32)
            and len(row.envelope) <= MAX_ENVELOPE_SIZE
            and 0 <= row.encoding <= 1
            and 0 <= row.kind <= 2
            and 0 <= row.blob_size <= row.size <= MAX_ENTRY_SIZE
            and 0 <= row.checksum < _INT63
            and 0 <= row.compile_ms <= MAX_COMPILE_MS
            and 0 <= row.long_lived <= 1
            and 0 <= row.offset < _INT63 >> 1
        ):
            raise FormatError("it has a row with a value out of range")
        yield row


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

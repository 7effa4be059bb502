"""Turns an uploaded entry into an envelope and a blob."""

import hashlib
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import zstandard

from cacheserver.entries import ccache, envelope, sccache
from cacheserver.entries.envelope import Layout, Piece, Read, chunks
from cacheserver.entries.join import checksum_of
from cacheserver.model.errors import DamagedEntryError
from cacheserver.model.records import Content, Encoding, Kind
from cacheserver.protocol.keys import Form

_SAMPLE_SIZE = 4096
_MAX_MOVED_IN_MEMORY = 8 << 20
_KINDS: dict[Form, Kind] = {
    "meta": Kind.META,
    "receipts": Kind.MANIFEST,
    "piece": Kind.MANIFEST,
    "part": Kind.MANIFEST,
}


class Parsed(NamedTuple):
    """A checked entry, and how it is to be stored."""

    key: str
    size: int
    layout: Layout
    pieces: list[Piece]
    compress: bool


def parse(key: str, form: Form, read: Read, size: int) -> Parsed:
    """Raises DamagedEntryError for an entry that is not what it says it is."""
    layout = None
    if form == "ccache":
        layout = ccache.layout(read, size)
    elif form == "sccache":
        layout = sccache.layout(read, size)
    elif form == "cas" and (digest := _sha256(chunks(read, 0, size)).hex()) != key[4:]:
        raise DamagedEntryError(f"the body's SHA-256 is {digest}: store it as cas/{digest}", "bad_digest")
    if (
        layout is None
        or not envelope.fits(layout.runs, size)
        or sum(run.size for run in layout.runs[1:]) > _MAX_MOVED_IN_MEMORY
    ):
        layout = envelope.whole(size, _KINDS.get(form, Kind.RESULT))
    compress = not layout.compressed and _looks_compressible(read, *layout.runs[0])
    return Parsed(key, size, layout, envelope.cut(layout.runs, read, size), compress)


def reader(data: bytes) -> Read:
    return lambda offset, size: data[offset : offset + size]


def split(key: str, form: Form, entry: bytes) -> tuple[Content, bytes]:
    read = reader(entry)
    parsed = parse(key, form, read, len(entry))
    blob = b"".join(read(*run) for run in parsed.layout.runs)
    compressed = parsed.compress and len(smaller := zstandard.compress(blob)) < len(blob)
    blob = smaller if compressed else blob
    return _describe(parsed, reader(blob), len(blob), compressed), blob


def file_reader(file: BinaryIO) -> Read:
    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(size)

    return read


def split_in_place(parsed: Parsed, file: BinaryIO) -> Content:
    """Rewrites a file that holds the entry so that it holds the blob, with no second copy on disk."""
    read = file_reader(file)
    first, *others = parsed.layout.runs
    rest = b"".join(read(*run) for run in others)
    if first.offset:
        position = 0
        for chunk in chunks(read, *first):
            file.seek(position)
            position += file.write(chunk)
    file.seek(first.size)
    file.write(rest)
    return _describe(parsed, read, file.truncate(), compressed=False)


def split_compressed(parsed: Parsed, read: Read, target: BinaryIO) -> Content | None:
    """Writes the compressed blob to `target`. Gives up, with None, before it outgrows the plain one."""
    (run,) = parsed.layout.runs
    for part in _compress(chunks(read, *run), run.size):
        if target.tell() + len(part) >= run.size:
            return None
        target.write(part)
    return _describe(parsed, file_reader(target), target.tell(), compressed=True)


def _compress(plain: Iterable[bytes], size: int) -> Iterable[bytes]:
    compressor = zstandard.ZstdCompressor().compressobj(size)
    for chunk in plain:
        yield compressor.compress(chunk)
    yield compressor.flush()


def _describe(parsed: Parsed, read_blob: Read, blob_size: int, compressed: bool) -> Content:
    pieces = parsed.pieces
    if compressed:
        pieces = [pieces[0]._replace(size=blob_size), *pieces[1:]]
    encoded = envelope.encode(pieces)
    encoding = Encoding.ZSTD if compressed else Encoding.PLAIN
    digest = _sha256(chunks(read_blob, 0, blob_size))
    content = Content(digest, encoded, encoding, parsed.layout.kind, parsed.size, blob_size, 0)
    return content._replace(checksum=checksum_of(parsed.key, content, read_blob))


def _looks_compressible(read: Read, offset: int, size: int) -> bool:
    if size <= 4 * _SAMPLE_SIZE:
        return True
    sample = b"".join(read(offset + size * third // 3, _SAMPLE_SIZE) for third in range(3))
    return len(zstandard.compress(sample, 1)) < len(sample)


def _sha256(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()

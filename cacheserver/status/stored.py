"""The one form in which the status page's records lie on disk. No I/O.

    file ::= magic version:u8 zstd(msgpack(record))             (the frame has a checksum)

A record's declared type decides what it is read back as.
"""

from typing import TypeVar

import msgspec
import zstandard

T = TypeVar("T")


def encode(header: bytes, record: object) -> bytes:
    return header + zstandard.ZstdCompressor(write_checksum=True).compress(msgspec.msgpack.encode(record))


def decode(header: bytes, data: bytes, record_type: type[T]) -> T:
    """Raises ValueError for anything that `encode` did not write."""
    try:
        return msgspec.msgpack.decode(decompress(header, data), type=record_type)
    except msgspec.DecodeError as error:
        raise ValueError(f"it is damaged ({error})") from None


def decompress(header: bytes, data: bytes) -> bytes:
    if not data.startswith(header):
        raise ValueError("it is not in a format that this version reads")
    frame = zstandard.ZstdDecompressor().decompressobj()
    try:
        packed = frame.decompress(data[len(header) :])
    except zstandard.ZstdError as error:
        raise ValueError(f"it is damaged ({error})") from None
    if not frame.eof:
        raise ValueError("it is cut short")
    return packed

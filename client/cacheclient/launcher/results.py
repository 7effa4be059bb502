"""A result's bytes: a compile's outputs, one after the other. All of it works in bounded memory."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, NamedTuple

from cacheclient.compile.inputs import files
from cacheclient.link import zstd
from cacheclient.link.framing import CHUNK
from cacheclient.link.requests import Stored

_IN_MEMORY = 4 << 20


class DamagedError(Exception):
    """A result is not the one that its receipt describes."""


class Packed(NamedTuple):
    sizes: tuple[int, ...]
    checksum: str
    stored: Stored
    body: Iterator[bytes]


@contextmanager
def packed(outputs: Sequence[str], scratch_folder: str) -> Iterator[Packed]:
    hasher, sizes = hashlib.sha256(), []

    def content() -> Iterator[bytes]:
        for path in outputs:
            sizes.append(0)
            for chunk in files.chunks(path):
                hasher.update(chunk)
                sizes[-1] += len(chunk)
                yield chunk

    with tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=scratch_folder) as file:
        for chunk in zstd.compress(content()) if zstd.is_available() else content():
            file.write(chunk)
        stored = Stored(file.tell(), zstd.is_available())
        file.seek(0)
        yield Packed(tuple(sizes), hasher.hexdigest(), stored, iter(lambda: file.read(CHUNK), b""))


def unpack(
    stored: Stored, body: Iterable[bytes], sizes: Sequence[int], checksum: str, outputs: Sequence[BinaryIO]
) -> None:
    """It writes no more than `sizes` allow. Raises DamagedError."""
    if len(sizes) != len(outputs):
        raise DamagedError
    hasher, left, number = hashlib.sha256(), list(sizes), 0
    try:
        for piece in zstd.decompress(body) if stored.is_zstd else (memoryview(each) for each in body):
            hasher.update(piece)
            while piece:
                written = outputs[number].write(piece[: max(left[number], 0)])
                piece, left[number] = piece[written:], left[number] - written
                number += bool(piece)
    except (ValueError, IndexError):
        raise DamagedError from None
    if any(left) or hasher.hexdigest() != checksum:
        raise DamagedError


@contextmanager
def replacing(paths: Sequence[str]) -> Iterator[list[BinaryIO]]:
    """Files that take these paths once all are whole, so that no build ever sees half an object."""
    drafts = [os.path.join(os.path.dirname(path), f".cacheclient-{os.urandom(6).hex()}") for path in paths]
    try:
        with ExitStack() as opened:
            yield [opened.enter_context(open(draft, "xb")) for draft in drafts]
        for draft, path in reversed(list(zip(drafts, paths))):  # The object comes last.
            os.replace(draft, path)
    except BaseException:
        for draft in drafts:
            with suppress(OSError):
                os.unlink(draft)
        raise

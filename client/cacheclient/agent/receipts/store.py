"""Finds and stores the receipts of one chain."""

from __future__ import annotations

import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from cacheclient.agent.reads.reader import Reader
from cacheclient.agent.receipts import codec
from cacheclient.agent.receipts.codec import Item, Part
from cacheclient.agent.writes.writer import Writer
from cacheserver.protocol.keys import wrapper_key

_PIECES_IN_MEMORY = 16 << 20
_MOST_SEEN = 100_000


class Found(NamedTuple):
    receipt: bytes
    keys: list[str]
    """Of the entries that it came from: the key's receipts, and then its pieces."""


def result_key(receipt: bytes, *, is_part: bool = False) -> str:
    return wrapper_key("part" if is_part else "result", codec.digest_of(receipt).hex())


class Receipts:
    def __init__(self, reader: Reader, writer: Writer) -> None:
        self._reader, self._writer = reader, writer
        self._pieces: OrderedDict[bytes, bytes] = OrderedDict()  # By digest, the latest used last.
        self._pieces_size = 0
        self._seen: set[bytes] = set()  # Runs of lines that a receipt of this job has had.
        self._in_own_scope: set[bytes] = set()
        self._lock = threading.Lock()

    def find(self, key: str) -> Iterator[Found]:
        """The nearest source first. No further source is asked until the earlier ones are used up."""
        name, given = wrapper_key("receipts", key), set()
        for bodies in self._reader.sources(name):
            for body in bodies:
                for item in codec.decode(body.whole()) if body.size <= codec.LARGEST_LIST else ():
                    if item not in given and (found := self._open(item, name)):
                        given.add(item)
                        yield found

    def store(self, key: str, receipt: bytes) -> list[str]:
        """Gives the keys of the entries that a later job will need for it."""
        name = wrapper_key("receipts", key)
        runs = [(text, codec.digest_of(text)) for text in codec.cut(receipt)]
        parts = [self._part(text, digest) for text, digest in runs]
        if len(self._seen) > _MOST_SEEN:
            self._seen.clear()
        self._seen.update(digest for text, digest in runs if len(text) >= codec.SMALLEST_PIECE)
        self._writer.add_receipt(name, codec.encode([codec.pack(receipt, parts)]))
        return [name, *(_piece_key(part.digest) for part in parts if part.digest)]

    def _part(self, text: bytes, digest: bytes) -> Part:
        """A run becomes a piece when a second receipt has it, since a piece costs an entry."""
        is_shared = digest in self._seen or digest in self._pieces
        if digest not in self._in_own_scope and is_shared and len(text) <= codec.LARGEST_PIECE:
            self._remember(digest, text)
            self._in_own_scope.add(digest)
            if not self._writer.store_bytes(_piece_key(digest), zlib.compress(text)):
                self._in_own_scope.discard(digest)
        return Part(digest=digest) if digest in self._in_own_scope else Part(text=text)

    def _open(self, item: Item, name: str) -> Found | None:
        parts = codec.parts_of(item)
        texts = {part.digest: self._recall(part.digest) for part in parts if part.digest}
        if missing := [digest for digest, text in texts.items() if not text]:
            room = codec.LARGEST_RECEIPT
            for digest, body in zip(missing, self._reader.find_all([_piece_key(each) for each in missing])):
                is_small = body and body.size <= codec.LARGEST_PIECE and room > 0
                text = codec.inflate(body.whole(), codec.LARGEST_PIECE) if body and is_small else b""
                if not body or codec.digest_of(text) != digest:
                    self._in_own_scope.discard(digest)
                    return None
                texts[digest], room = text, room - len(text)
                self._remember(digest, text)
                if body.position == 0 and not self._writer.keeps_locally:
                    self._in_own_scope.add(digest)
        whole = [part.text or texts[part.digest] for part in parts]
        if not 0 < sum(map(len, whole)) <= codec.LARGEST_RECEIPT:
            return None
        return Found(b"".join(whole), [name, *map(_piece_key, texts)])

    def _recall(self, digest: bytes) -> bytes:
        with self._lock:
            if text := self._pieces.get(digest, b""):
                self._pieces.move_to_end(digest)
            return text

    def _remember(self, digest: bytes, text: bytes) -> None:
        with self._lock:
            self._pieces_size += len(text) * (digest not in self._pieces)
            self._pieces[digest] = text
            while self._pieces_size > _PIECES_IN_MEMORY:
                self._pieces_size -= len(self._pieces.popitem(last=False)[1])


def _piece_key(digest: bytes) -> str:
    return wrapper_key("piece", digest.hex())

"""Batch reads, and the headers that an agent adds to a store.

    request ::= key ("\\n" key)*
    reply   ::= MAGIC frame*
    frame   ::= index:u32 position:u8 compile_ms:u32 size:u64 entry       (little-endian)

`index` is the key's place in the request, and `position` the scope's place in the chain. Frames come
in the order of the keys, and every key gets at least one: its first entry in the chain, or MISSING,
or SKIPPED. A ccache manifest or a key's receipts get a frame for each scope that has them, since the client
tries them all. With `Accept-Encoding: zstd`, a `~result/` entry may come as the zstd frame that it is stored
as, and its position then has ZSTD added.
An entry counts only when all `size` bytes have come: the server cuts the reply short on a damaged one.

A client that asks with `?pending=1` also gets PENDING frames: one at once when a key's entry has to come
from the bucket, and one a second after that. Each has the entry's compile time and size and no body, so
the client can judge whether waiting pays. The key's own frames follow.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import NamedTuple

from cacheserver.protocol.keys import Form, key_form
from cacheserver.protocol.scopes import SpellingError

MAGIC = b"CSB1"
MAX_KEYS = 1000
MAX_REQUEST_BYTES = 140 * MAX_KEYS

MISSING = 255  # No scope of the chain has the key.
SKIPPED = 254  # Prefetch only: the entry is large, or could not be read in time. Ask again when it is needed.
PENDING = 253  # The entry exists, and the server is fetching it. Any lower position has a body.
ZSTD = 64

COMPILE_MS_HEADER = "Cacheserver-Compile-Ms"  # How long the entry took to make.
UNASKED_HEADER = "Cacheserver-Unasked"  # "1": the job does not read the cache, so this store is no miss.
WRITER_HEADER = "Cacheserver-Writer"  # In the reply to a HEAD: the id of the token that stored the entry.
JOB_HEADER = "Cacheserver-Job"  # In the reply to a job's report: its page is at /?job=<this>.

FRAME = struct.Struct("<IBIQ")


class Frame(NamedTuple):
    key_index: int
    position: int
    compile_ms: int
    size: int
    is_zstd: bool = False


def encode_keys(keys: Iterable[str]) -> bytes:
    return "\n".join(keys).encode()


def decode_keys(body: bytes) -> list[tuple[str, Form]]:
    keys = body.decode("ascii", "replace").split()
    if len(keys) > MAX_KEYS:
        raise SpellingError(f"the batch has {len(keys)} keys, and the limit is {MAX_KEYS}")
    return [(key, key_form(key)) for key in keys]


def decode_frame(header: bytes) -> Frame:
    """Reads the `FRAME.size` bytes before an entry."""
    index, position, compile_ms, size = FRAME.unpack(header)
    is_zstd = ZSTD <= position < PENDING
    return Frame(index, position - ZSTD * is_zstd, compile_ms, size, is_zstd)

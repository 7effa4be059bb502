"""Reads entries from the server's batch route."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cacheclient.agent.spool import Body, NoRoomError, Source, Traits
from cacheclient.link import zstd
from cacheclient.link.framing import Read, read_exactly
from cacheclient.server.session import Session
from cacheserver.protocol import batch
from cacheserver.protocol.scopes import Address

_LONGEST_CHAIN = 3


class Answer(NamedTuple):
    key: str
    bodies: list[Body]  # In the chain's order. Only manifests and receipts have several; a miss has none.
    position: int  # The first body's place in the chain, or batch.MISSING, or batch.SKIPPED.


class Small(NamedTuple):
    """An entry in memory. It is empty if it is missing."""

    content: bytes
    position: int


def read_batch(
    session: Session,
    address: Address,
    keys: Sequence[str],
    receive: Callable[[Read, int], Body],
    *,
    prefetch: bool = False,
    announced: Callable[[batch.Frame], None] | None = None,
) -> Iterator[Answer]:
    """Gives each key's answer once it is whole. With `prefetch` the server counts no hit.

    `announced` sees each frame before its body, and also those of an entry that is still in the bucket.
    """
    query = "?prefetch=1" if prefetch else "?pending=1" if announced else ""
    headers = {"Accept-Encoding": "zstd"} if zstd.is_available() else {}
    with session.request("POST", _path(address) + query, batch.encode_keys(keys), headers) as response:
        if response.read(len(batch.MAGIC)) != batch.MAGIC:
            raise session.pool.bad_reply()
        index, answer = -1, None
        while first := response.read(1):
            frame = batch.decode_frame(first + read_exactly(response.read, batch.FRAME.size - 1))
            if announced:
                announced(frame)
            if frame.position == batch.PENDING:
                continue
            if answer is None or frame.key_index != index:
                index += 1
                if frame.key_index != index or index >= len(keys):
                    raise session.pool.bad_reply()
                if answer:
                    yield answer
                answer = Answer(keys[index], [], frame.position)
            if frame.position < batch.PENDING:
                if len(answer.bodies) == _LONGEST_CHAIN:
                    raise session.pool.bad_reply()
                answer.bodies.append(body := receive(response.read1, frame.size))
                is_result = not body.is_manifest and not answer.key.startswith(("~receipts/", "~piece/"))
                body.traits = Traits(frame.compile_ms, frame.is_zstd, is_result)
                body.position, body.source = frame.position, Source.PREFETCH
        if answer is None or index != len(keys) - 1:
            raise session.pool.bad_reply()
    yield answer


def read_small(session: Session, address: Address, key: str, limit: int) -> Small:
    return read_several(session, address, [key], limit)[0]


def read_several(session: Session, address: Address, keys: Sequence[str], limit: int) -> list[Small]:
    """If an entry is over the limit, all count as missing."""

    def receive(read: Read, size: int) -> Body:
        if size > limit:
            raise NoRoomError
        return Body(size, [read_exactly(read, size)])

    try:
        return [
            Small(answer.bodies[0].whole() if answer.bodies else b"", answer.position)
            for answer in read_batch(session, address, keys, receive)
        ]
    except NoRoomError:
        return [Small(b"", batch.MISSING)] * len(keys)


def probe(session: Session, address: Address, key: str) -> batch.Frame:
    """What the chain has under a key, without its body. The server counts neither a hit nor a miss."""
    with session.request("POST", _path(address) + "?prefetch=1", batch.encode_keys([key])) as response:
        if response.read(len(batch.MAGIC)) != batch.MAGIC:
            raise session.pool.bad_reply()
        return batch.decode_frame(read_exactly(response.read, batch.FRAME.size))


def _path(address: Address) -> str:
    return f"/api/v1/batch/{address.prefix()}"

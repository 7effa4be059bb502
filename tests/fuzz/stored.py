"""Packs, checkpoints, purges and traces. Each input is also tried under a right checksum."""

import hashlib
import sqlite3
import tempfile
import zlib
from functools import cache
from importlib import resources
from pathlib import Path

import msgpack
import zstandard

from cacheserver.local.index import Index
from cacheserver.model.errors import SetupError
from cacheserver.remote import codec
from cacheserver.telemetry import events
from cacheserver.tuning.reader import TraceReader
from cacheserver.tuning.workload import Workload
from tests.fuzz.registry import target

SCOPE = ["torch", "12.4", "refs/heads/main"]
ROW = [0, "ab/cd", 5, 9, bytes(32), b"envelope", 0, 0, 10, 4, 77, 1000, "0123456789ab", 1, 0]
TOMBSTONE = [0, "ab/cd", 6, 9, b"", b"", 0, 0, 0, 0, 0, 0, "", 0, 0]


def sealed(body):
    return body + codec.TRAILER.pack(hashlib.sha256(body).digest(), len(body), codec.FORMAT, b"CSRV")


def decoded(decode, data):
    """What comes of the input as an object, as its compressed body, and as its plain body."""
    for candidate in (data, sealed(data), sealed(zstandard.compress(data))):
        try:
            yield decode(candidate)
        except codec.FormatError:
            continue


@cache
def database():
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.executescript(resources.files("cacheserver.local").joinpath("schema.sql").read_text())
    return connection


def indexed(change):
    """What the index cannot take would stop a replica from following the bucket."""
    database().execute("BEGIN")
    try:
        change(Index(database()))
    finally:
        database().execute("ROLLBACK")
    return True


def check_table(table):
    assert codec.decode_table(codec.encode_table(table)) == table
    return indexed(lambda index: index.add_rows(table.rows))


TABLE = [[SCOPE], [ROW, TOMBSTONE]]


@target(msgpack.packb(TABLE), b"blob" + codec.seal(TABLE))
def packs(data):
    return [check_table(table) for table in decoded(lambda tail: codec.decode_table(tail, 3), data)]


@target(msgpack.packb(TABLE), msgpack.packb([1, ["v1/packs/a"]]), codec.seal([0, []]))
def checkpoints(data):
    heads = [[range(count), *map(str.encode, names)] for count, names in decoded(codec.decode_head, data)]
    return heads + list(map(check_table, decoded(codec.decode_table, data)))


@target(msgpack.packb(["torch", None, "refs/pull/1", None, "0123456789ab", 5]))
def purges(data):
    found = list(decoded(codec.decode_purge, data))
    for purge in found:
        assert codec.decode_purge(codec.seal(purge)) == purge
        indexed(lambda index, purge=purge: index.add_purge("name", purge))
    return found


@cache
def scratch():
    return tempfile.TemporaryDirectory()


def read_trace(name, content):
    path = Path(scratch().name, name)
    path.write_bytes(content)
    try:
        reader = TraceReader(path)
        return Workload(reader, reader.from_server).requests
    except SetupError:
        return 0


def with_checksums(data):
    size = events.EVENT_SIZE
    bodies = (data[at : at + size - 4] for at in range(0, len(data), size))
    return b"".join(body + zlib.crc32(body).to_bytes(4, "little") for body in bodies)


EVENTS = b"".join(
    events.encode(1e9, action, 1, 2, 300, 40, b"own-basemain")
    for action in (events.STORED, events.HIT, events.DELETED, events.UNSTORED)
)


@target(EVENTS, events.HEADER + EVENTS, bytes(4) + b"\1" * 12 + b"\xff" * 8)
def traces(data):
    return (
        read_trace("1.trace", data)
        + read_trace("1.trace", events.HEADER + with_checksums(data))
        + read_trace("1.oracleGeneral.bin", data)
    )

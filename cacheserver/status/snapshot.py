"""The history at one moment, and its stored form. No I/O.

    file   ::= "CSHIST" version:u8 zstd(row* nil job*)          (the frame has a checksum)
    row    ::= msgpack [project, cuda, ref, long_lived, latest, {period: {slot: [hits, misses, saved_ms]}}]
    job    ::= msgpack [the fields of Job]                      (version 1 has the first twelve)

Rows are packed one by one, so that a thread that encodes never holds the interpreter's lock for long.
"""

import hashlib
from itertools import takewhile
from typing import NamedTuple

import msgpack
import zstandard

from cacheserver.protocol.scopes import Scope
from cacheserver.status.jobs import Cause, Job
from cacheserver.status.series import PERIODS, Series, merge_idle_rows

_HEADER = b"CSHIST\x02"
_READABLE = b"CSHIST\x01", _HEADER


class Snapshot(NamedTuple):
    table: dict[Scope, Series]
    jobs: list[Job]  # Oldest first.


def encode(snapshot: Snapshot, max_bytes: int) -> bytes:
    """Gives up detail, in the snapshot itself, until it fits. Empty if nothing does."""
    table, jobs = snapshot
    while True:
        rows = [(*scope, series.long_lived, series.latest, series.slots) for scope, series in table.items()]
        packed = b"".join(msgpack.packb(item) for item in (*rows, None, *jobs))
        data = _HEADER + zstandard.ZstdCompressor(write_checksum=True).compress(packed)
        if len(data) <= max_bytes:
            return data
        if len(table) <= 1 and not jobs:
            return b""
        merge_idle_rows(table, max(1, len(table) * 2 // 3))
        del jobs[: len(jobs) // 3 + 1]


def decode(data: bytes) -> Snapshot:
    """Raises ValueError for anything that `encode` did not write."""
    if not data.startswith(_READABLE):
        raise ValueError("it is not in a format that this version reads")
    try:
        items = msgpack.Unpacker(use_list=False, strict_map_key=False)
        frame = zstandard.ZstdDecompressor().decompressobj()
        items.feed(frame.decompress(data[len(_HEADER) :]))
        if not frame.eof:
            raise ValueError("it is cut short")
        table = {
            Scope(*scope): Series(long_lived, latest, {name: slots[name] for name in PERIODS})
            for *scope, long_lived, latest, slots in takewhile(bool, items)
        }
        return Snapshot(table, [_completed(Job(*item)) for item in items])
    except (zstandard.ZstdError, msgpack.UnpackException, TypeError, KeyError) as error:
        raise ValueError(f"it is damaged ({error})") from None


def _completed(job: Job) -> Job:
    job_id = job.id or hashlib.sha256(repr(job).encode()).hexdigest()[:16]
    return job._replace(id=job_id, causes=tuple(Cause(*cause) for cause in job.causes))

"""Reads the history's formats 1 and 2, which held the jobs too. No I/O.

file    ::= "CSHIST" version:u8 zstd(row* nil job*)
row     ::= msgpack [project, cuda, ref, long_lived, latest, {period: {step: [hits, misses, saved_ms]}}]
job     ::= msgpack [_JOB_FIELDS]                   (format 1 has the first twelve)
journal ::= a JSON object on each line              (the jobs since the file was written)
"""

import contextlib
import hashlib
import json
from itertools import takewhile
from typing import Any

import msgpack
import msgspec

from cacheserver.protocol.scopes import Scope
from cacheserver.status import stored
from cacheserver.status.jobs import Job, restore_job
from cacheserver.status.series import Series

HEADERS = b"CSHIST\x01", b"CSHIST\x02"

_JOB_FIELDS = (
    *("ended_at", "project", "cuda", "ref", "name", "tool", "hits", "misses", "uncacheable", "errors"),
    *("seconds", "seconds_saved", "id", "write_only", "host_hits", "host_misses", "host_seconds_saved"),
    *("causes", "shared", "seconds_waited", "wrong_hits", "costliest", "plain", "bases"),
)
_CAUSE_FIELDS = "kind", "subject", "files", "seconds"


def decode(data: bytes) -> tuple[dict[Scope, Series], list[Job]]:
    """Raises ValueError."""
    items = msgpack.Unpacker(use_list=False, strict_map_key=False)
    items.feed(stored.decompress(data[: len(HEADERS[0])], data))
    try:
        scopes = {
            Scope(*scope): msgspec.convert({"long_lived": lives, "latest": latest, "steps": steps}, Series)
            for *scope, lives, latest, steps in takewhile(bool, items)
        }
        return scopes, list(map(_job, items))
    except (msgpack.UnpackException, msgspec.ValidationError, TypeError) as error:
        raise ValueError(f"it is damaged ({error})") from None


def decode_journal(data: bytes) -> list[Job]:
    jobs = []
    for line in data.splitlines():
        with contextlib.suppress(ValueError):  # A full disk or a power cut has left half a line.
            jobs.append(restore_job(json.loads(line)))
    return jobs


def _job(values: tuple[Any, ...]) -> Job:
    fields = dict(zip(_JOB_FIELDS, values, strict=False))
    fields.setdefault("id", hashlib.sha256(repr(values).encode()).hexdigest()[:16])
    for name in ("causes", "costliest", "plain"):
        fields[name] = [dict(zip(_CAUSE_FIELDS, cause, strict=True)) for cause in fields.get(name, ())]
    return restore_job(fields)

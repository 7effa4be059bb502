"""What the jobs of one name have compiled, as it is stored for the next. No I/O.

    record ::= zlib(JSON {"files":    [[name, place, content, fingerprint, profile], ...],   newest first
                          "profiles": [{fact: digest}, ...],
                          "headers":  {id: its last contents, newest first, with spaces between them},
                          "streaks":  {cause: [jobs in a row that it struck, files that it struck last]}})

`name` and `place` are checksums of a source's file name and path, and `profile` is a place in "profiles".
A job adds to the record that it has read, since it may build only a part, or be one leg of a matrix. Any job
of the scope can write a record, so one that cannot be read counts as none.
"""

from __future__ import annotations

import json
import zlib
from collections import Counter
from typing import NamedTuple

from cacheclient.agent.causes.noted import Compiled, Noted

MAX_BYTES = 8 << 20
_MAX_JSON_BYTES = 64 << 20
_MAX_FILES = _MAX_HEADERS = 60_000
_VERSIONS = 3  # How many states of a file or a header are kept.


class File(NamedTuple):
    name: int
    place: int
    content: str
    fingerprint: str
    profile: int


class Record(NamedTuple):
    files: list[File]
    profiles: list[dict[str, str]]
    headers: dict[str, str]
    streaks: dict[str, list[int]]


def identify(compiled: Compiled) -> tuple[int, int]:
    """A source's `name` and `place`."""
    path = compiled.name.encode()
    return zlib.crc32(path.rpartition(b"/")[2]) >> 8, zlib.crc32(path) >> 8


def updated(earlier: Record | None, noted: Noted, streaks: dict[str, list[int]]) -> Record | None:
    """None when the job has nothing to add."""
    earlier = earlier or Record([], [], {}, {})
    own = {(*identify(each), each.fingerprint): each for each in reversed(noted.compiles)}
    known = {(file.name, file.place, file.fingerprint) for file in earlier.files}
    has_misses = any(each.is_miss for each in noted.compiles)
    if not has_misses and own.keys() <= known and streaks == earlier.streaks:
        return None
    files: list[File] = []
    profiles: list[dict[str, str]] = []
    places: dict[object, int] = {}

    def place_of(profile: object, facts: dict[str, str]) -> int:
        if profile not in places:
            places[profile] = len(profiles)
            profiles.append(facts)
        return places[profile]

    for (name, place, fingerprint), each in own.items():
        files.append(
            File(name, place, each.content, fingerprint, place_of(each.profile, noted.profiles[each.profile]))
        )
    versions = Counter(file[:2] for file in files)
    for file in earlier.files:
        is_known = (file.name, file.place, file.fingerprint) in own
        if not is_known and versions[file[:2]] < _VERSIONS and len(files) < _MAX_FILES:
            versions[file[:2]] += 1
            files.append(file._replace(profile=place_of(file.profile, earlier.profiles[file.profile])))

    headers = {}
    for header_id, header in noted.headers.items():
        contents = dict.fromkeys([header.content, *earlier.headers.get(header_id, "").split()])
        headers[header_id] = " ".join(list(contents)[:_VERSIONS])
    for header_id, old in earlier.headers.items():
        if len(headers) < _MAX_HEADERS:
            headers.setdefault(header_id, old)
    return Record(files, profiles, headers, streaks)


def encode(record: Record) -> bytes:
    return zlib.compress(json.dumps(record._asdict(), separators=(",", ":")).encode(), 3)


def decode(data: bytes) -> Record | None:
    try:
        found = json.loads(zlib.decompressobj().decompress(data, _MAX_JSON_BYTES))
        record = Record(
            [File(int(a), int(b), str(c), str(d), int(e)) for a, b, c, d, e in found["files"]],
            [{fact: str(value) for fact, value in facts.items()} for facts in found["profiles"]],
            {header_id: str(contents) for header_id, contents in found["headers"].items()},
            {cause: [int(jobs), int(files)] for cause, (jobs, files) in found["streaks"].items()},
        )
    except (zlib.error, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
    return record if all(0 <= file.profile < len(record.profiles) for file in record.files) else None

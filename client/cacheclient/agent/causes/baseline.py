"""What the jobs of one name have compiled, as it is stored for the next. No I/O.

    baseline ::= zlib(JSON {"files":    [[name, place, content, fingerprint, profile], ...],   newest first
                          "profiles": [{fact: digest}, ...],
                          "headers":  {id: its last contents, newest first, with spaces between them},
                          "streaks":  {cause: [jobs in a row that it struck, files that it struck last]}})

`name` and `place` are checksums of a source's file name and path, and `profile` is a place in "profiles".
A job adds to the baseline that it has read, since it may build only a part, or be one leg of a matrix. Any
job of the scope can write a baseline, so one that cannot be read counts as none.
"""

from __future__ import annotations

import json
import zlib
from collections import Counter
from typing import NamedTuple

from cacheclient.agent.causes.noted import Compiled, Notebook

MAX_BYTES = 8 << 20
# Parsing costs up to 100 bytes of memory for each value, however little text that takes.
_MAX_JSON_BYTES, _MAX_VALUES, _MAX_CONTAINERS = 12 << 20, 600_000, 80_000
_MAX_FACTS = 150_000
_MAX_FILES = _MAX_HEADERS = 60_000
_VERSIONS = 3  # How many states of a file or a header are kept.


class File(NamedTuple):
    name: int
    place: int
    content: str
    fingerprint: str
    profile: int


class Baseline(NamedTuple):
    files: list[File]
    profiles: list[dict[str, str]]
    headers: dict[str, str]
    streaks: dict[str, list[int]]


def identify(compiled: Compiled) -> tuple[int, int]:
    """A source's `name` and `place`."""
    path = compiled.name.encode(errors="surrogateescape")
    return zlib.crc32(path.rpartition(b"/")[2]) >> 8, zlib.crc32(path) >> 8


def updated(earlier: Baseline | None, noted: Notebook, streaks: dict[str, list[int]]) -> Baseline | None:
    """None when the job has nothing to add."""
    earlier = earlier or Baseline([], [], {}, {})
    own = {(*identify(each), each.fingerprint): each for each in reversed(noted.compiles)}
    known = {(file.name, file.place, file.fingerprint) for file in earlier.files}
    has_misses = any(each.is_miss for each in noted.compiles)
    if not has_misses and own.keys() <= known and streaks == earlier.streaks:
        return None
    files: list[File] = []
    profiles: list[dict[str, str]] = []
    places: dict[object, int] = {}
    fact_count = 0

    def is_full() -> bool:
        return len(files) >= _MAX_FILES or fact_count >= _MAX_FACTS

    def place_of(profile: object, facts: dict[str, str]) -> int:
        nonlocal fact_count
        if profile not in places:
            fact_count += len(facts) + 10
            places[profile] = len(profiles)
            profiles.append(facts)
        return places[profile]

    for (name, place, fingerprint), each in own.items():
        files.append(
            File(name, place, each.content, fingerprint, place_of(each.profile, noted.profiles[each.profile]))
        )
        if is_full():
            break
    versions = Counter(file[:2] for file in files)
    for file in earlier.files:
        is_known = (file.name, file.place, file.fingerprint) in own
        if not is_known and versions[file[:2]] < _VERSIONS and not is_full():
            versions[file[:2]] += 1
            files.append(file._replace(profile=place_of(file.profile, earlier.profiles[file.profile])))

    headers = {}
    for header in noted.headers[:_MAX_HEADERS]:
        contents = dict.fromkeys([header.content, *earlier.headers.get(header.id, "").split()])
        headers[header.id] = " ".join(list(contents)[:_VERSIONS])
    for header_id, old in earlier.headers.items():
        if len(headers) < _MAX_HEADERS:
            headers.setdefault(header_id, old)
    return Baseline(files, profiles, headers, streaks)


def encode(baseline: Baseline) -> bytes:
    return zlib.compress(json.dumps(baseline._asdict(), separators=(",", ":")).encode(), 3)


def decode(data: bytes) -> Baseline | None:
    try:
        text = zlib.decompressobj().decompress(data, _MAX_JSON_BYTES)
        if text.count(b",") > _MAX_VALUES or text.count(b"[") + text.count(b"{") > _MAX_CONTAINERS:
            return None
        found = json.loads(text.decode("ascii"))
        baseline = Baseline(
            [File(int(a), int(b), str(c), str(d), int(e)) for a, b, c, d, e in found["files"]],
            [{fact: str(value) for fact, value in facts.items()} for facts in found["profiles"]],
            {header_id: str(contents) for header_id, contents in found["headers"].items()},
            {cause: [int(jobs), int(files)] for cause, (jobs, files) in found["streaks"].items()},
        )
    except (zlib.error, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
    return baseline if all(0 <= file.profile < len(baseline.profiles) for file in baseline.files) else None

"""The stored forms of prefetch lists, and the rule for replacing one. No I/O.

    ~meta/prefetch-1          the scope's catalogue: JSON [{"name", "kind", "sketch"}, ...], newest first
    ~meta/prefetch-1-<name>   a list: the keys that one job used, in order, one to a line

The 1 is the format's version. Jobs of a matrix can share a scope, a name and a command, so `kind` is only a
first guess: a job knows its list by meeting keys of the list's sketch. Both forms are hints, and any job of
the scope can write them, so what cannot be read counts as empty.
"""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cacheserver.protocol.keys import key_form
from cacheserver.protocol.scopes import SpellingError

CATALOGUE_KEY = "~meta/prefetch-1"
MAX_KEYS = 100_000
MAX_BYTES = 80 * MAX_KEYS
_MAX_LISTS, _LARGEST_CATALOGUE = 48, 256 << 10
_SKETCH_HEAD, _SKETCH_SAMPLE = 32, 96
_SAME_BUILD = 0.8


class Listing(NamedTuple):
    name: str
    kind: str
    sketch: frozenset[int]  # The marks of the first keys, and of an even sample of all.

    @property
    def key(self) -> str:
        return f"{CATALOGUE_KEY}-{self.name}"


def mark(key: str) -> int:
    return zlib.crc32(key.encode())


def usual_listing(kind: str) -> Listing:
    """The first list of a kind gets this name, so a job can ask for it together with the catalogue."""
    return Listing(f"{mark(kind):016x}", kind, frozenset())


def decode_catalogue(data: bytes) -> list[Listing]:
    try:
        listings = [
            Listing(item["name"], str(item["kind"]), frozenset(map(int, item["sketch"][:1000])))
            for item in json.loads(data[:_LARGEST_CATALOGUE])[:_MAX_LISTS]
        ]
        return [listing for listing in listings if re.fullmatch(r"[0-9a-f]{16}", listing.name)]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return []


def encode_catalogue(listings: Sequence[Listing]) -> bytes:
    items = [{**listing._asdict(), "sketch": sorted(listing.sketch)} for listing in listings]
    return json.dumps(items, separators=(",", ":")).encode()


def decode_list(data: bytes) -> list[str]:
    keys = data.decode("ascii", "replace").split(maxsplit=MAX_KEYS)[:MAX_KEYS]
    try:
        return [key for key in dict.fromkeys(keys) if key_form(key) != "meta"]
    except SpellingError:
        return []


def with_list(catalogue: Sequence[Listing], kind: str, keys: Collection[str]) -> list[Listing]:
    """Puts a listing for `keys` first. It takes over the name of one that it supersedes or pushes out."""
    marks = [mark(key) for key in keys]
    used = set(marks)
    old = next(
        (item for item in catalogue if len(item.sketch & used) >= _SAME_BUILD * len(item.sketch)), None
    )
    if old is None and len(catalogue) >= _MAX_LISTS:
        old = catalogue[-1]
    sketch = frozenset(marks[:_SKETCH_HEAD] + sorted(used)[:_SKETCH_SAMPLE])
    name = old.name if old else usual_listing(kind).name
    if not old and any(item.name == name for item in catalogue):
        name = os.urandom(8).hex()
    return [Listing(name, kind, sketch), *(item for item in catalogue if item is not old)]

"""Which entry to hand the launcher as a guess. `launcher/shortcut` says what that is for. No I/O.

    ~meta/guide-1-<name>   stored beside the prefetch list of that name. A line for each compile:
                           the compile's name, its result's key and, for ccache, its manifest's key

The 1 is the format's version. A guide is a hint: the launcher checks every guess, and what cannot be read
counts as empty. A wrong guess costs a download, so a guide that is mostly wrong is left alone until the
tool's own hits bear it out again.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from cacheclient.agent import lists
from cacheserver.protocol.keys import key_form
from cacheserver.protocol.scopes import SpellingError

LARGEST_ENTRY = 4 << 20
"""A server hands out no larger one without counting it as a hit."""
MAX_BYTES = 130 * lists.MAX_KEYS  # A list is smaller.
_FIRST_TRUST, _MOST_TRUST = 8, 32


class Way(NamedTuple):
    """The keys that the tool would ask for."""

    result: str
    manifest: str = ""

    def is_well_spelled(self) -> bool:
        try:
            return all(key_form(key) != "meta" for key in self if key)
        except SpellingError:
            return False


class Guide:
    def __init__(self, ways: dict[str, Way]) -> None:
        self.ways = ways
        self.trust = _FIRST_TRUST


class Guides:
    def __init__(self) -> None:
        self.own: dict[str, Way] = {}  # What this job has used or stored.
        self._earlier: list[Guide] = []

    def add(self, ways: dict[str, Way]) -> None:
        self._earlier.append(Guide(ways))

    def best(self, name: str) -> Way | None:
        if way := self.own.get(name):
            return way
        knowing = [guide for guide in self._earlier if guide.trust > 0 and name in guide.ways]
        way = max(knowing, key=lambda guide: guide.trust).ways[name] if knowing else None
        return way if way and way.is_well_spelled() else None

    def was_right(self, name: str, way: Way) -> None:
        """The build has used or stored this entry."""
        if len(self.own) < lists.MAX_KEYS:
            self.own[name] = way
        for guide in self._earlier:
            if guide.ways.get(name) == way:
                guide.trust = min(guide.trust + 1, _MOST_TRUST)

    def was_wrong(self, name: str, way: Way) -> None:
        self.own.pop(name, None)
        for guide in self._earlier:
            if guide.ways.get(name) == way:
                guide.trust -= 1

    def has_news(self) -> bool:
        own = self.own.copy()
        return bool(own) and all(guide.ways != own for guide in self._earlier)


def encode(ways: Mapping[str, Way]) -> bytes:
    return "\n".join(f"{name} {way.result} {way.manifest}" for name, way in ways.items()).encode()


def decode(data: bytes, limit: int) -> dict[str, Way]:
    lines = (line.split() for line in data.decode("ascii", "replace").split("\n", limit)[:limit])
    return {words[0]: Way(*words[1:]) for words in lines if len(words) in (2, 3)}

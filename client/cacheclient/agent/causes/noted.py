"""What the launchers have noted of this job's compiles. No I/O.

A miss keeps its headers as a compressed bitmap, since thousands of misses each read thousands of headers.
"""

from __future__ import annotations

import sys
import threading
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from cacheclient.link.requests import Note

_MOST_COMPILES = _MOST_HEADERS = 200_000
_MOST_FACTS = 400_000


class Compiled(NamedTuple):
    is_miss: bool
    name: str
    content: str
    fingerprint: str  # Of all that the result depends on.
    profile: str
    seconds: float
    packed_headers: bytes = b""

    @property
    def headers(self) -> int:
        """A bit for each header, by its place among the job's."""
        return int.from_bytes(zlib.decompress(self.packed_headers), "little") if self.packed_headers else 0


class Header(NamedTuple):
    id: str
    content: str
    name: str


class Notebook:
    def __init__(self) -> None:
        self.compiles: list[Compiled] = []
        self.profiles: dict[str, dict[str, str]] = {}
        self.headers: list[Header] = []
        self._places: dict[int, int] = {}  # By a header's id.
        self._facts = 0
        self._lock = threading.Lock()

    def add(self, note: Note | None, missed_seconds: float | None) -> None:
        if note is None:
            return
        with self._lock:
            for header_id, content, name in note.new_headers:
                if header_id not in self._places and len(self.headers) < _MOST_HEADERS:
                    self._places[header_id] = len(self.headers)
                    self.headers.append(Header(f"{header_id:08x}", content, name))
            if note.facts and note.profile not in self.profiles and self._facts < _MOST_FACTS:
                self.profiles[note.profile] = {sys.intern(k): sys.intern(v) for k, v in note.facts.items()}
                self._facts += len(note.facts)
        if note.profile in self.profiles and len(self.compiles) < _MOST_COMPILES:
            is_miss, profile = missed_seconds is not None, sys.intern(note.profile)
            headers = self._bitmap(note.header_ids) if is_miss else b""
            self.compiles.append(Compiled(is_miss, *note[:3], profile, missed_seconds or 0, headers))

    def _bitmap(self, ids: Iterable[int]) -> bytes:
        bits = bytearray(len(self.headers) // 8 + 1)
        for place in map(self._places.get, ids):
            if place is not None:
                bits[place >> 3] |= 1 << (place & 7)
        return zlib.compress(bits, 1)

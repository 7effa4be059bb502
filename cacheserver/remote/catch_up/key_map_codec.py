"""The format of a key map, which says in which pack each key's newest record is. Pure.

    head    ::= sealed([seed, listed at, highest version, [first, ...], [pack, ...], [pack, ...]])
    first   ::= [scope id, key]                  the first key of each part, in the order of the index
    pack    ::= [name, size, time]               those that entries name by their place; those left out
    part    ::= sealed([group * 256])
    group   ::= (mark:4 place:3)*                (big-endian)

A key's group and mark are the first five bytes of XXH3-64(scope id + key) under the seed. Keys may share
them, so a map names the packs to look in, and the packs' own tables decide. The seed is random, so that
no job can choose keys that share a branch's. `codec` has the grammar of `sealed`.
"""

import bisect
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import xxhash

from cacheserver.model.records import Pack, Row
from cacheserver.remote import codec, names
from cacheserver.remote.objects import ObjectInfo

KEYS_PER_PART = 250_000  # 1.75 MB. A group has 1,000 marks, so one lookup in 4 million reads a pack in vain.

_GROUPS = 256
_MARK_SIZE, _PLACE_SIZE = 4, 3
_ENTRY_SIZE = _MARK_SIZE + _PLACE_SIZE

Part = Sequence[bytes]


class Head(NamedTuple):
    seed: int
    listed_at: float  # The writer knew the packs that a listing at this time showed.
    highest_version: int
    firsts: Sequence[tuple[bytes, str]]
    packs: Sequence[ObjectInfo]
    left_out: Sequence[ObjectInfo]  # The writer knew of these, and lacked some of their rows.

    def part_of(self, scope_id: bytes, key: str) -> int | None:
        """None if the key sorts before all that the map has."""
        number = bisect.bisect_right(self.firsts, (scope_id, key)) - 1
        return number if number >= 0 else None

    def packs_of(self, part: Part, scope_id: bytes, key: str) -> list[ObjectInfo]:
        number, mark = _hash(self.seed, scope_id, key)
        group, found = part[number], []
        start = group.find(mark)
        while start >= 0:
            if start % _ENTRY_SIZE == 0:
                place = int.from_bytes(group[start + _MARK_SIZE : start + _ENTRY_SIZE])
                if place >= len(self.packs):
                    raise codec.FormatError("it names a pack that its head does not have")
                found.append(self.packs[place])
            start = group.find(mark, start + 1)
        return found


class Builder:
    """Takes the rows of `packs` in the order of the index, and gives the sealed parts."""

    def __init__(self, packs: Sequence[Pack], seed: int) -> None:
        self._packs = packs
        self._places = {pack.id: place for place, pack in enumerate(packs)}
        self._seed = seed
        self._firsts: list[tuple[bytes, str]] = []
        self._highest_version = 0
        self._groups = [bytearray() for _ in range(_GROUPS)]
        self._keys_in_part = 0
        self._full_parts: list[bytes] = []
        self._newest: Row | None = None  # Of the key whose rows are coming.

    def add(self, rows: Iterable[Row]) -> list[bytes]:
        """Gives the parts that these rows have filled."""
        newest = self._newest
        for row in rows:
            if newest is None:
                newest = row
            elif row.key != newest.key or row.scope_id != newest.scope_id:
                self._enter(newest)
                newest = row
            else:
                newest = max(newest, row, key=self._preference)
        self._newest = newest
        full, self._full_parts = self._full_parts, []
        return full

    def finish(self) -> list[bytes]:
        """Gives the remaining parts."""
        if self._newest:
            self._enter(self._newest)
        if self._keys_in_part:
            self._seal_part()
        return self._full_parts

    def head(self, listed_at: float, left_out: Iterable[Pack]) -> bytes:
        lists = [
            [(pack.name, pack.size, float(pack.modified)) for pack in packs]
            for packs in (self._packs, left_out)
        ]
        return codec.seal([self._seed, float(listed_at), self._highest_version, self._firsts, *lists])

    def _preference(self, row: Row) -> tuple[int, bytes, bytes, float]:
        """The record's precedence, and of several copies the one that stays longest."""
        return row.version, row.digest, row.envelope, self._packs[self._places[row.pack]].modified

    def _enter(self, row: Row) -> None:
        if not self._keys_in_part:
            self._firsts.append((row.scope_id, row.key))
        number, mark = _hash(self._seed, row.scope_id, row.key)
        self._groups[number] += mark + self._places[row.pack].to_bytes(_PLACE_SIZE)
        self._highest_version = max(self._highest_version, row.version)
        self._keys_in_part += 1
        if self._keys_in_part == KEYS_PER_PART:
            self._seal_part()

    def _seal_part(self) -> None:
        self._full_parts.append(codec.seal(self._groups))
        self._groups, self._keys_in_part = [bytearray() for _ in range(_GROUPS)], 0


def decode_head(data: bytes) -> Head:
    match codec.unseal(data):
        case (int(seed), float(listed_at), int(version), tuple(firsts), tuple(packs), tuple(left_out)) if (
            seed >= 0 and 0 <= listed_at < 1 << 34 and 0 <= version < 1 << 62
        ):
            if not all(_has_types(each, bytes, str) for each in firsts) or list(firsts) != sorted(firsts):
                raise codec.FormatError("its parts' first keys are not in order")
            return Head(seed, listed_at, version, firsts, [*map(_pack, packs)], [*map(_pack, left_out)])
    raise codec.FormatError("it is no head of a key map")


def decode_part(data: bytes) -> Part:
    match codec.unseal(data):
        case tuple(groups) if len(groups) == _GROUPS and all(
            type(group) is bytes and len(group) % _ENTRY_SIZE == 0 for group in groups
        ):
            return groups
    raise codec.FormatError("it is no part of a key map")


def _hash(seed: int, scope_id: bytes, key: str) -> tuple[int, bytes]:
    """A key's group and mark."""
    digest = xxhash.xxh3_64_digest(scope_id + key.encode(), seed)
    return digest[0], digest[1 : 1 + _MARK_SIZE]


def _has_types(value: Any, *types: type) -> bool:
    return type(value) is tuple and tuple(map(type, value)) == types


def _pack(stored: Any) -> ObjectInfo:
    if _has_types(stored, str, int, float):
        info = ObjectInfo(*stored)
        if names.is_pack(info.name) and 0 <= info.size < 1 << 62 and math.isfinite(info.modified):
            return info
    raise codec.FormatError("it has a bad pack")

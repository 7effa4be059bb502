"""The places where a compile looked for headers, and which of them hold one.

The files that a compile read do not show a new header that would now be found first, or one that changes the
answer of __has_include. So a receipt lists the places, and a hit counts only if the same ones hold a file.

    searches = search folders, ("\\n" group)*     with "\\t" between the search folders
    group    = ("*" | "="), folder, ("\\t" name)+     "*": below each search folder; "=": that folder itself
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from cacheclient.launcher.inputs import directives, files
from cacheclient.launcher.inputs.directives import Header
from cacheclient.launcher.inputs.listings import FOLDS_CASE, listing
from cacheclient.launcher.names import WINDOWS

_MOST_REMEMBERED = 20_000


class _Said(NamedTuple):
    places: frozenset[str]
    computes_includes: bool


_said: dict[tuple[str, str], _Said] = {}  # by a file's path and digest


class _Group(NamedTuple):
    is_searched_for: bool
    folder: str
    top: str
    """The first name in `folder`, or "" if no listing would show it."""
    names: frozenset[str]


class Found(NamedTuple):
    group: int
    search_folder: int
    folder: str
    names: list[str]


class Given(NamedTuple):
    """What the command line and the compiler add to the sources."""

    folders: list[str]
    forced: list[str]
    """The names given to -include."""
    macros: bytes
    """As a text."""
    looks_upward: bool
    """A quoted name is tried beside every file that is open, as cl tries it."""
    takes_precompiled: bool


class Searches(NamedTuple):
    text: str
    skipped: list[str]
    """Copies of files that were read, which `#pragma once` or a guard may have kept out of the list."""
    precompiled: list[str]
    """The precompiled headers that stand where the compile looked."""


def survey(searches: str) -> list[Found]:
    """One listing for each folder is far cheaper than one stat for each name in each search folder."""
    first, *groups = searches.split("\n")
    search = [(number, root, listing(root)) for number, root in enumerate(first.split("\t"))]
    found = []
    for group, (is_searched_for, folder, top, names) in enumerate(map(_decode_group, groups)):
        if not is_searched_for:
            places = [(-1, folder, listing(folder))]
        elif not folder:
            places = search
        else:
            paths = [(n, f"{root}/{folder}") for n, root, held in search if not top or held.may_hold(top)]
            places = [(number, path, listing(path)) for number, path in paths]
        for number, place, held in places:
            if there := held.files_among(place, names):
                found.append(Found(group, number, place, there))
    return found


@lru_cache(maxsize=4096)
def _decode_group(line: str) -> _Group:
    """Most groups are the same for a whole build."""
    folder, *names = line[1:].split("\t")
    top = (folder.lower().replace("\\", "/") if FOLDS_CASE else folder).partition("/")[0]
    return _Group(not line.startswith("="), folder, "" if top in (".", "..") else top, frozenset(names))


def work_out(texts: Mapping[str, bytes], given: Given) -> Searches:
    """`texts` are the files that the compile read, with the source first."""
    folders, forced = given.folders, given.forced
    digests = {path: files.content_digest(path) for path in texts}
    said = {path: _read(path, digests[path], text) for path, text in texts.items()}
    beside = {os.path.dirname(path) for path in texts if given.looks_upward or said[path].computes_includes}
    folders = list(dict.fromkeys(folder or "." for folder in [*folders, *sorted(beside)]))
    included = set(_places("", (Header(name, is_quoted=True) for name in forced)))
    included.update(*(said[path].places for path in texts))

    real_folder = lru_cache(maxsize=None)(os.path.realpath)

    def real(path: str) -> str:
        folder, name = _split(path)
        return f"{real_folder(folder)}{os.sep}{name}"

    # gcc may report a header by its resolved path.
    was_read = {*texts, *map(real, texts)}
    sizes = {len(text) for text in texts.values()}
    copies = [
        path
        for path in found_files(_encode(folders, included))
        if path not in was_read and real(path) not in was_read and os.path.getsize(path) in sizes
        if files.content_digest(path) in digests.values()
    ]

    # A name that stands only in dead code is left out. Its file may come and go in the course of a build.
    read_names = {_split(path)[1] for path in [*texts, *copies]}
    tried = {place for place in included if _split(place[1:])[1] in read_names}
    tried.update("*" + name for name in _names_below({*folders, *map(real_folder, folders)}, was_read))
    probed = directives.probed([*texts.values(), given.macros])
    tried.update(_places("", probed))
    if quoted := [header for header in probed if header.is_quoted]:  # A macro may ask in any file.
        tried.update(*(_places(folder, quoted) for folder in set(map(os.path.dirname, texts))))
    for_precompiled = (
        _precompiled_places(forced, *next(iter(texts.items()))) if given.takes_precompiled else []
    )
    precompiled = [
        path
        for place in for_precompiled
        for start in (folders if place.startswith("*") else [""])
        if os.access(path := os.path.join(start, place[1:]), os.F_OK)
    ]
    return Searches(_encode(folders, [*tried, *for_precompiled]), copies, precompiled)


def _read(path: str, digest: str, text: bytes) -> _Said:
    if (path, digest) not in _said:
        if len(_said) > _MOST_REMEMBERED:
            _said.clear()
        found = directives.read(text)
        _said[path, digest] = _Said(
            frozenset(_places(os.path.dirname(path), found.included)), found.computes_includes
        )
    return _said[path, digest]


def _places(beside: str, headers: Iterable[Header]) -> Iterator[str]:
    """Where a file in the folder `beside` looks for these headers, each with its sign."""
    for header in headers:
        if header.is_quoted or os.path.isabs(header.name):
            yield "=" + os.path.join(beside, header.name)
        if not os.path.isabs(header.name):
            yield "*" + header.name


def _names_below(folders: Iterable[str], paths: Iterable[str]) -> set[str]:
    """The names by which these files could have been found. Macros may have put such a name together."""
    spelled = {_comparable(path) for path in paths}
    starts = {_comparable(folder).rstrip("/") + "/" for folder in folders}
    names = {path[len(start) :] for start in starts for path in spelled if path.startswith(start)}
    if "./" in starts:  # Compilers leave this one out of a path.
        names.update(path for path in spelled if not os.path.isabs(path))
    return names


def _precompiled_places(forced: list[str], source: str, text: bytes) -> list[str]:
    """gcc and clang take a precompiled header in the place of a header, and no option shows it."""
    headers = [Header(name + suffix, is_quoted=True) for name in forced for suffix in (".gch", ".pch")]
    included = [header._replace(name=header.name + ".gch") for header in directives.read(text).included]
    return [*_places("", headers), *_places(os.path.dirname(source), included)]


def _encode(folders: list[str], places: Iterable[str]) -> str:
    groups: dict[str, list[str]] = {}
    for place in sorted(places):
        folder, name = _split(place[1:])
        groups.setdefault(place[0] + folder, []).append(name)
    return "\n".join(["\t".join(folders), *("\t".join([group, *names]) for group, names in groups.items())])


def found_files(searches: str) -> list[str]:
    """The files that stand in the places, whether the compile has read them or not."""
    found = (f"{place.folder or '.'}/{name}" for place in survey(searches) for name in place.names)
    return list(dict.fromkeys(found))


def _split(path: str) -> tuple[str, str]:
    """The folder, and the name as a listing has it. os.path.split would take most of the time here."""
    folder, slash, name = (path.replace("\\", "/") if WINDOWS else path).rpartition("/")
    return folder or slash, name.lower() if FOLDS_CASE else name


def _comparable(path: str) -> str:
    return path.replace("\\", "/").lower() if WINDOWS else path

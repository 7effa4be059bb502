"""The places where a compile looked for headers, and which of them hold one.

The files that a compile read do not show a new header that would now be found first, or one that changes the
answer of __has_include. So a receipt lists the places, and a hit counts only if the same ones hold a file.

    searches = search folders, ("\\n" group)*     with "\\t" between the search folders
    group    = ("*" | "="), folder, ("\\t" name)+     "*": below each search folder; "=": that folder itself
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from cacheclient.compile.errors import CHANGED, Uncacheable
from cacheclient.compile.inputs import directives, files
from cacheclient.compile.inputs.directives import Directives, Header
from cacheclient.compile.inputs.listings import FOLDS_CASE, NO_FOLDER, Listing, is_below_a_file, listing
from cacheclient.compile.names import WINDOWS

_MOST_REMEMBERED = 10_000


class _Said(NamedTuple):
    places: frozenset[str]
    directives: Directives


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
    copies: list[str]
    """Files like one that was read, which `#pragma once` or a guard may have kept out of the list."""
    aliases: list[str]
    """Places that lead to a file that the compiler has listed by another name, as through a link."""
    once: list[str]
    """The files that a compiler reads only once, by whatever name."""
    precompiled: list[str]
    """The precompiled headers that stand where the compile looked."""
    directives: list[bytes]
    """Those of each file, but for its includes."""
    probed: list[str]
    """The names that __has_include asks for."""


def search_folders(searches: str) -> list[str]:
    return searches.partition("\n")[0].split("\t")


def state(searches: str) -> str:
    """Which places hold a file now, and which search folders a compiler would leave out."""
    listed = lru_cache(maxsize=None)(listing)
    places = [
        f"{found.group} {found.search_folder} {'/'.join(found.names)}" for found in survey(searches, listed)
    ]
    first_names: dict[tuple[int, ...], int] = {(): -1}
    for number, folder in enumerate(search_folders(searches)):
        held = listed(folder)
        first = first_names.setdefault(held.identity, number)
        # It is a file, another folder's second name, or a path below a file.
        if held is NO_FOLDER or 0 <= first < number or (first < 0 and is_below_a_file(folder)):
            places.append(f"odd {number} {first}")
    return "\n".join(places)


def survey(searches: str, listed: Callable[[str], Listing] = listing) -> list[Found]:
    """One listing for each folder is far cheaper than one stat for each name in each search folder."""
    first, *groups = searches.split("\n")
    search = [(number, root, listed(root)) for number, root in enumerate(first.split("\t"))]
    found = []
    for group, (is_searched_for, folder, top, names) in enumerate(map(_decode_group, groups)):
        if not is_searched_for:
            places = [(-1, folder, listed(folder))]
        elif not folder:
            places = search
        else:
            paths = [(n, f"{root}/{folder}") for n, root, held in search if not top or held.may_hold(top)]
            places = [(number, path, listed(path)) for number, path in paths]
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


def work_out(read: list[str], given: Given) -> Searches:
    """`read` are the files that the compile read, with the source first."""
    folders, forced = given.folders, given.forced
    signatures = files.signatures(read)
    digests = dict(zip(read, files.content_digests(read)))
    said = {path: _read(path, digest) for path, digest in digests.items()}
    beside = {
        os.path.dirname(path)
        for path in read
        if given.looks_upward or said[path].directives.computes_includes
    }
    folders = list(dict.fromkeys(folder or "." for folder in [*folders, *sorted(beside)]))
    included = set(_places("", (Header(name, is_quoted=True) for name in forced)))
    included.update(*(said[path].places for path in read))

    real_folder = lru_cache(maxsize=None)(os.path.realpath)

    def real(path: str) -> str:
        folder, name = _split(path)
        return f"{real_folder(folder)}{os.sep}{name}"

    was_read = {*read, *map(real, read)}
    included.update("*" + name for name in _names_below({*folders, *map(real_folder, folders)}, was_read))
    identities, sizes = {each[:2] for each in signatures}, {each[2:3] for each in signatures}
    copies, aliases, spellings = [], [], set(map(_comparable, read))
    for path in found_files(_encode(folders, included)):
        if _comparable(path) in spellings or (path.startswith("./") and _comparable(path[2:]) in spellings):
            continue
        signature = files.signature(path)
        if signature[:2] in identities:
            aliases.append(path)
        elif signature[2:3] in sizes and files.content_digest(path) in digests.values():
            copies.append(path)

    # A name that stands only in dead code is left out. Its file may come and go in the course of a build.
    read_names = {_split(path)[1] for path in [*read, *copies, *aliases]}
    tried = {place for place in included if _split(place[1:])[1] in read_names}
    others = [each.directives.others for each in said.values()]
    probed = directives.probed([*others, directives.read(given.macros).others])
    tried.update(_places("", probed))
    if quoted := [header for header in probed if header.is_quoted]:  # A macro may ask in any file.
        tried.update(*(_places(folder, quoted) for folder in set(map(os.path.dirname, read))))
    source = read[0]
    for_precompiled = _precompiled_places(forced, source, said[source]) if given.takes_precompiled else []
    precompiled = [
        path
        for place in for_precompiled
        for start in (folders if place.startswith("*") else [""])
        if os.access(path := os.path.join(start, place[1:]), os.F_OK)
    ]
    imports = any(each.directives.imports for each in said.values())
    once = [path for path in read if imports or said[path].directives.is_once]
    text, asked_for = _encode(folders, [*tried, *for_precompiled]), [header.name for header in probed]
    return Searches(text, copies, aliases, once, precompiled, others, asked_for)


def included_by(path: str) -> Iterable[Header]:
    return _read(path, files.content_digest(path)).directives.included


def _read(path: str, digest: str) -> _Said:
    if (path, digest) not in _said:
        if len(_said) > _MOST_REMEMBERED:
            _said.clear()
        found = directives.read(files.read(path))
        if files.content_digest(path) != digest:
            raise Uncacheable(CHANGED)
        _said[path, digest] = _Said(frozenset(_places(os.path.dirname(path), found.included)), found)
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


def _precompiled_places(forced: list[str], source: str, said: _Said) -> list[str]:
    """gcc and clang take a precompiled header in the place of a header, and no option shows it."""
    headers = [Header(name + suffix, is_quoted=True) for name in forced for suffix in (".gch", ".pch")]
    included = [header._replace(name=header.name + ".gch") for header in said.directives.included]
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


def distinct(paths: Iterable[str]) -> list[str]:
    """The first spelling of each path. Windows takes both slashes, and both cases."""
    first: dict[str, str] = {}
    for path in paths:
        first.setdefault(_comparable(path), path)
    return list(first.values())


def _comparable(path: str) -> str:
    return path.replace("\\", "/").lower() if WINDOWS else path

"""What folders hold. A listing is remembered for as long as its folder does not change."""

from __future__ import annotations

import os
import sys
import time

from cacheclient.compile.inputs import files

FOLDS_CASE = sys.platform in ("win32", "darwin")
"""Where this is so, all names here are in lower case."""
_MOST_REMEMBERED = 2000
_LARGE_FOLDER = 16 << 10  # Its own size in bytes, at several hundred names.
_BUSY_NS = 5_000_000_000


def _names(entries: list[os.DirEntry[str]]) -> frozenset[str]:
    names = [entry.name for entry in entries]
    return frozenset(map(str.lower, names) if FOLDS_CASE else names)


class Listing:
    def __init__(self, entries: list[os.DirEntry[str]], identity: tuple[int, ...] = ()) -> None:
        self.identity = identity
        """The same for two names of one folder."""
        self._names = _names(entries)
        self._files = _names([entry for entry in entries if not entry.is_dir(follow_symlinks=False)])
        self._links = _names([entry for entry in entries if entry.is_symlink()])

    def may_hold(self, name: str) -> bool:
        return name in self._names

    def files_among(self, folder: str, names: frozenset[str]) -> list[str]:
        held = self._files & names
        if held and self._links:  # What a link leads to can change while its folder does not.
            held -= {name for name in held & self._links if not _is_file(folder, name)}
        return sorted(held)


class _Unlisted(Listing):
    """A large folder into which a build is writing its objects. Listing it for each of them would be slow."""

    def may_hold(self, name: str) -> bool:
        return True

    def files_among(self, folder: str, names: frozenset[str]) -> list[str]:
        return sorted(name for name in names if _is_file(folder, name))


_MISSING, NO_FOLDER = Listing([]), Listing([])
_listings: dict[tuple[int, ...], Listing] = {}


def listing(folder: str) -> Listing:
    """Empty when there is no such folder."""
    before = files.signature(folder or ".")
    if not before:
        return _MISSING
    if known := _listings.get(before):
        return known
    now, (_device, _inode, size, *_times) = time.time_ns(), before
    if size > _LARGE_FOLDER and files.may_have_changed(before, now - _BUSY_NS):
        return _Unlisted([], before[:2])
    try:
        found = Listing(list(os.scandir(folder or ".")), before[:2])
    except FileNotFoundError:
        return _MISSING
    except NotADirectoryError:
        return NO_FOLDER
    except PermissionError:  # It may still let a compiler open a file by its name.
        return _Unlisted([], before[:2])
    if not files.may_have_changed(before, now):
        if len(_listings) > _MOST_REMEMBERED:
            _listings.clear()
        _listings[before] = found
    return found


def is_below_a_file(path: str) -> bool:
    """Then gcc fails on an include folder. Windows does not tell this from a missing folder."""
    try:
        if sys.platform != "win32":
            os.stat(path)
    except OSError as error:
        return isinstance(error, NotADirectoryError)
    return False


def _is_file(folder: str, name: str) -> bool:
    path = f"{folder or '.'}/{name}"
    return os.access(path, os.F_OK) and not os.path.isdir(path)

"""The places where a compile looked for headers, and which of them held one.

ccache checks the headers that a compile read. It cannot see a new header that would now be found first, or
one that changes the answer of __has_include. So the launcher stores this list at the end of the compile's
standard error, and a hit counts only if the same places still hold a file.

    trailer = MARK, digest of the places that hold a file, "\\n", search folders, ("\\n" group)*
    group   = ("*" | "="), folder, ("\\t" name)+       "*": below each search folder; "=": that folder itself
    search folders are separated by "\\t"
"""

import os
import sys

from cacheclient.launcher.identity import digest

MARK = b"\n#cacheclient lookups 1\n"
_FOLDS_CASE = sys.platform in ("win32", "darwin")


def encode(search: list[str], searched: set[str], direct: set[str]) -> bytes:
    """`searched` are names tried in each search folder; `direct` are paths tried as they are."""
    lines = ["\t".join(search)]
    for sign, paths in (("*", searched), ("=", direct)):
        groups: dict[str, list[str]] = {}
        for path in sorted(paths):
            folder, name = os.path.split(path)
            groups.setdefault(folder, []).append(name.lower() if _FOLDS_CASE else name)
        lines += ["\t".join([sign + folder, *names]) for folder, names in groups.items()]
    return MARK + os.fsencode("\n".join([_survey(lines), *lines]))


def split(stderr: bytes) -> tuple[bytes, bytes]:
    """What the compiler printed, and what follows MARK (empty when there is no trailer)."""
    printed, mark, trailer = stderr.rpartition(MARK)
    return (printed, trailer) if mark else (stderr, b"")


def still_hold(trailer: bytes) -> bool:
    expected, *lines = os.fsdecode(trailer).replace("\r", "").split("\n")
    return bool(lines) and _survey(lines) == expected


def _survey(lines: list[str]) -> str:
    """One listing for each folder is far cheaper than one stat for each name in each search folder."""
    listings: dict[str, set[str]] = {}

    def listing(folder: str) -> set[str]:
        if folder not in listings:
            try:
                names = os.listdir(folder or ".")
            except OSError:
                names = []
            listings[folder] = {name.lower() for name in names} if _FOLDS_CASE else set(names)
        return listings[folder]

    search = [(root, listing(root) | {"", ".", ".."}) for root in lines[0].split("\t")]
    found = []
    for line in lines[1:]:
        folder, *names = line[1:].split("\t")
        places = [folder]
        if line.startswith("*"):
            top = (folder.lower().replace("\\", "/") if _FOLDS_CASE else folder).partition("/")[0]
            places = [os.path.join(root, folder) if folder else root for root, tops in search if top in tops]
        found += [(place, held) for place in places if (held := sorted(listing(place).intersection(names)))]
    return digest(found)

"""Compares a hit with the same compile made again, for `--verify`."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import Enum

from cacheclient.launcher.inputs import objects

_TEMPORARY_NAME = re.compile(rb"tmpxft_[0-9a-f]{8}_[0-9a-f]{8}")
_DEBUG_INFORMATION = re.compile(rb"(\.rela?)?\.(z?debug|gnu\.debuglto_|stab|BTF|ctf|chks64)")
# nvcc puts a hash of the source's path into names and device code, and LTO's code is kept with its paths.
_FOLLOWS_THE_PATH = {
    False: re.compile(rb"\.(gnu\.lto_|llvm\.lto|symtab$|strtab$|shstrtab$)|whole$|.*fatbin"),
    True: re.compile(rb"(?!\.text)"),
}


class Verdict(Enum):
    SAME = "verified"
    DIFFERENT = "differed"
    VARIES = "the compiler's own output differs from run to run"
    MOVED = "device code, LTO code or an unknown format from another folder"


def compare(
    cached: list[bytes], fresh: list[bytes], is_moved: bool, is_nvcc: bool, again: Callable[[], list[bytes]]
) -> Verdict:
    """`is_moved` says that the hit comes from other folders. `again` compiles once more."""
    differing = _differences(cached, fresh)
    if is_moved:
        differing = {name for name in differing if not _DEBUG_INFORMATION.match(name)}
    if not differing:
        return Verdict.SAME
    if is_moved:
        differing = {name for name in differing if not _FOLLOWS_THE_PATH[is_nvcc].match(name)}
        if not differing:
            return Verdict.MOVED
    if varying := _differences(fresh, again()):
        # A name that varies, such as one with a process id, moves all that follows it. Only code stays put.
        shared = _parts(cached[0]).keys() & _parts(fresh[0]).keys()
        differing = {name for name in (differing - varying) & shared if name.startswith(b".text")}
    return Verdict.DIFFERENT if differing else Verdict.VARIES


def _differences(outputs: list[bytes], others: list[bytes]) -> set[bytes]:
    """The names of the parts that differ."""
    names: set[bytes] = set()
    for first, second in zip(map(_parts, outputs), map(_parts, others)):
        names.update(name for name in {*first, *second} if first.get(name) != second.get(name))
    return names


def _parts(output: bytes) -> dict[bytes, list[bytes]]:
    parts: dict[bytes, list[bytes]] = {}
    for name, content in objects.parts(_TEMPORARY_NAME.sub(lambda name: b"0" * len(name[0]), output)):
        # gcc names its LTO sections with a random number.
        parts.setdefault(b".gnu.lto_" if name.startswith(b".gnu.lto_") else name, []).append(content)
    return parts

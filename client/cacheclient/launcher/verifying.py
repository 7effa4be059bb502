"""Compares a hit with the same compile made again, for `--verify`."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Dict, List

from cacheclient.compile.inputs import objects

Digests = List[Dict[bytes, List[bytes]]]
"""For each output, the digests of its sections by their name."""

_TEMPORARY_NAME = re.compile(rb"tmpxft_[0-9a-f]{8}_[0-9a-f]{8}")
_NAME_SIZE = len("tmpxft_00000000_00000000")
# nvcc puts a hash of the source's path into names and device code, and LTO's code is kept with its paths.
_FOLLOWS_THE_PATH = {
    False: re.compile(rb"\.(gnu\.lto_|llvm\.lto|llvmbc|symtab\d*$|strtab$|shstrtab$)|whole$|.*fatbin"),
    True: re.compile(rb"(?!\.text)"),
}


class Verdict(Enum):
    SAME = "verified"
    DIFFERENT = "differed"
    VARIES = "the compiler's own output differs from run to run"
    MOVED = "device code, LTO code or an unknown format from another folder"


def digests(outputs: list[str]) -> Digests:
    found: Digests = []
    for path in outputs:
        found.append({})
        with open(path, "rb") as file:
            for section in objects.sections(file):
                is_coffs_symbols = re.fullmatch(rb"\.symtab\d+", section.name)
                chunks = (objects.coff_symbols if is_coffs_symbols else objects.chunks)(file, section)
                hasher = hashlib.sha256()
                for chunk in _without_temporary_names(chunks):
                    hasher.update(chunk)
                # gcc names its LTO sections with a random number.
                name = b".gnu.lto_" if section.name.startswith(b".gnu.lto_") else section.name
                found[-1].setdefault(_TEMPORARY_NAME.sub(b"", name), []).append(hasher.digest())
    return found


def compare(
    cached: Digests, fresh: Digests, is_moved: bool, is_nvcc: bool, again: Callable[[], Digests]
) -> Verdict:
    """`is_moved` says that the hit comes from other folders. `again` compiles once more."""
    differing = _differences(cached, fresh)
    if is_moved:
        differing = {name for name in differing if not objects.Section(name, 0, 0).is_debug_information}
    if not differing:
        return Verdict.SAME
    if is_moved:
        differing = {name for name in differing if not _FOLLOWS_THE_PATH[is_nvcc].match(name)}
        if not differing:
            return Verdict.MOVED
    if varying := _differences(fresh, again()):
        # A name that varies, such as one with a process id, moves all that follows it. Only code stays put.
        shared = cached[0].keys() & fresh[0].keys()
        differing = {name for name in (differing - varying) & shared if name.startswith(b".text")}
    return Verdict.DIFFERENT if differing else Verdict.VARIES


def _differences(outputs: Digests, others: Digests) -> set[bytes]:
    """The names of the sections that differ."""
    names: set[bytes] = set()
    for first, second in zip(outputs, others):
        names.update(name for name in {*first, *second} if first.get(name) != second.get(name))
    return names


def _without_temporary_names(chunks: Iterable[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        chunk = _TEMPORARY_NAME.sub(b"0" * _NAME_SIZE, held + chunk)
        held = chunk[-_NAME_SIZE:]  # A name may go on in the next chunk.
        yield chunk[:-_NAME_SIZE]
    yield held

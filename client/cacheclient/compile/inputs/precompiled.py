"""Notes on the precompiled headers that the launcher has made.

A precompiled header's bytes differ from run to run, and do not say what it was made from. So the launcher
notes that when it makes one, and a compile that uses one is keyed by the note. Notes outlast their job, as
the build folder does.
"""

from __future__ import annotations

import json
import os
from functools import lru_cache
from typing import NamedTuple

from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.inputs import files


class Note(NamedTuple):
    signature: list[int]
    """Of the precompiled header."""
    identity: str
    """A digest of the key and the state of the compile that made it. It is the same on every runner."""
    macros: list[str]
    source: str
    inputs: dict[str, list[int]]
    """The signature of each file that it was made from, by its real path."""

    def is_fresh(self) -> bool:
        return all(list(files.signature(path)) == signature for path, signature in self.inputs.items())


def write(folder: str, header: str, identity: str, macros: list[str], inputs: list[str]) -> None:
    """The first of `inputs` is the source."""
    signatures = {os.path.realpath(path): list(files.signature(path)) for path in inputs}
    note = Note(list(files.signature(header)), identity, macros, os.path.realpath(inputs[0]), signatures)
    os.makedirs(folder, exist_ok=True)
    with open(_place(folder, header), "w") as file:
        json.dump(note, file)


def read(folder: str, header: str) -> Note:
    return _read(_place(folder, header), files.signature(header))


@lru_cache(maxsize=16)
def _read(place: str, signature: tuple[int, ...]) -> Note:
    try:
        note = Note(*json.loads(files.read(place)))
    except (OSError, ValueError, TypeError):
        note = None
    if note is None or note.signature != list(signature):
        raise Uncacheable("a precompiled header that was not made through the launcher")
    return note


def _place(folder: str, header: str) -> str:
    return os.path.join(folder, files.digest(os.path.normcase(os.path.realpath(header))))

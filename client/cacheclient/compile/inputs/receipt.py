"""What one result depends on beyond its key. It is stored with the result, and checked at each hit.

    receipt ::= identity " " JSON "\\n" inputs "\\n" searches "\\n" prerequisites "\\n" stdout "\\n" stderr

The identity is 40 hex digits, and is the same for two receipts that fit the same runners. The JSON has the
other fields, and the lengths of the five texts. These stand as lines, so that the agent can tell what many
receipts share.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from cacheclient.compile import console
from cacheclient.compile.call import decode, encode
from cacheclient.compile.inputs import files, searches
from cacheclient.compile.inputs.roots import Roots

_MESSAGE_VARIABLES = ("LANGUAGE", "VSLANG", "GCC_COLORS", "GCC_URLS", "TERM_URLS")
_TERMINAL_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR")


class Circumstances(NamedTuple):
    """What a receipt's conditions are looked up in."""

    roots: Roots
    environ: Mapping[str, str]
    cwd: str
    output: str
    string_macros: Mapping[str, str]
    has_terminal: bool

    def value(self, condition: str) -> object:
        kind, _, subject = condition.partition(" ")
        if kind == "folder":
            return self.roots.path(subject)
        if kind == "working":
            return self.cwd, self.environ.get("PWD", self.cwd)
        if kind == "macro":
            return self.roots.hide(self.string_macros.get(subject, ""))
        if kind == "variable":
            return self.environ.get(subject)
        if kind == "output":
            return self.roots.hide(self.output)
        if kind == "date":
            return _today(self.environ)
        if kind == "link":
            return self.roots.hide(os.path.realpath(self.roots.reveal(subject)))
        if kind == "exists":
            return os.path.isdir(self.roots.reveal(subject))
        if kind in ("same-file", "same-time"):
            # clang knows a file again by its inode, and gcc by its content and the second of its last change.
            signatures = map(files.signature, self.roots.reveal(subject).split("\t"))
            marks = [each[:2] if kind == "same-file" else each and each[3] // 10**9 for each in signatures]
            return [marks.index(mark) for mark in marks]
        if kind == "terminal":
            return self.has_terminal and [self.environ.get(name) for name in _TERMINAL_VARIABLES]
        if kind == "charset":
            return re.sub(r"^[^.]*\.?|-", "", self._locale("LC_CTYPE")).lower(), console.code_page()
        language = re.sub(r"^(C|POSIX|en_US)?(\..*)?$", "", self._locale("LC_MESSAGES"))
        return [language, *(self.environ.get(name) for name in _MESSAGE_VARIABLES)]

    def digest(self, conditions: tuple[str, ...]) -> str:
        return files.digest(conditions, [self.value(condition) for condition in conditions])

    def _locale(self, category: str) -> str:
        return self.environ.get("LC_ALL") or self.environ.get(category) or self.environ.get("LANG", "")


class Needs(NamedTuple):
    """Roots are hidden in all of it."""

    inputs: str
    """The files that were read, one on a line."""
    searches: str
    conditions: tuple[str, ...]
    """What `Circumstances.value` takes."""

    def state(self, circumstances: Circumstances) -> str:
        """A digest of what these files, places and conditions hold now."""
        roots = circumstances.roots
        contents = input_digests(self.inputs, roots)
        places = searches.state(roots.reveal(self.searches))
        return files.digest(" ".join(contents), places, circumstances.digest(self.conditions))


class Receipt(NamedTuple):
    """Roots are hidden in all of it."""

    key: str
    needs: Needs
    state: str
    """What `needs.state` was for the compile."""
    ties: tuple[str, ...]
    """The conditions on the folders whose paths the result shows,"""
    place: str
    """and their digest."""
    prerequisites: str = ""
    """Those of the build's dependency file, one on a line."""
    stdout: str = ""
    stderr: str = ""
    sizes: tuple[int, ...] = ()
    """Of the outputs, which are stored one after the other."""
    checksum: str = ""
    """Their SHA-256."""
    stored_by: str = ""
    """The job, in its own words."""
    folders: str = ""
    """A digest of the compile's real folders."""

    def encode(self) -> bytes:
        inputs, searched, conditions = self.needs
        texts = [encode(text) for text in (inputs, searched, self.prerequisites, self.stdout, self.stderr)]
        fields = [self.key, conditions, self.state, self.ties, self.place, self.sizes, self.checksum]
        fields += [self.stored_by, self.folders, [len(text) for text in texts]]
        head = f"{files.digest(self.needs, self.state, self.place)} {json.dumps(fields)}"
        return b"\n".join([head.encode(), *texts])


def input_digests(inputs: str, roots: Roots) -> list[str]:
    """The system's files name no root, and so one digest of each serves all compiles."""
    hidden = [None if name[:5] == "/usr/" else roots for name in inputs.split("\n")]
    return files.content_digests(roots.reveal(inputs).split("\n"), hidden)


def parse(content: bytes) -> Receipt | None:
    """None for what is no receipt."""
    position, texts = content.find(b"\n") + 1, []
    try:
        *fields, lengths = json.loads(content[41:position])
        key, conditions, state, ties, place, sizes, checksum, stored_by, folders = fields
        for length in lengths:
            texts.append(decode(content[position : position + length]))
            position += length + 1
        inputs, searched, prerequisites, stdout, stderr = texts
        needs = Needs(inputs, searched, tuple(map(str, conditions)))
        said = prerequisites, stdout, stderr
        ties, sizes = tuple(map(str, ties)), tuple(map(int, sizes))
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return Receipt(key, needs, state, ties, place, *said, sizes, checksum, stored_by, folders)


def _today(environ: Mapping[str, str]) -> str:
    """In the time zone of the compile."""
    if hasattr(time, "tzset"):
        os.environ.pop("TZ", None)
        os.environ.update({"TZ": environ["TZ"]} if "TZ" in environ else {})
        time.tzset()
    return time.strftime("%Y-%m-%d")

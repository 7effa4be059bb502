"""What one result depends on beyond its key. It is stored with the result, and checked at each hit."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from cacheclient.launcher.inputs import files, searches
from cacheclient.launcher.inputs.roots import Roots

_MARK = b"cacheclient receipt "
_MESSAGE_VARIABLES = ("LANGUAGE", "VSLANG", "GCC_COLORS", "GCC_URLS", "TERM_URLS")


class Circumstances(NamedTuple):
    """What a receipt's conditions are looked up in."""

    roots: Roots
    environ: Mapping[str, str]
    output: str
    string_macros: Mapping[str, str]

    def value(self, condition: str) -> object:
        kind, _, subject = condition.partition(" ")
        if kind == "folder":
            return self.roots.path(subject)
        if kind == "macro":
            return self.roots.hide(self.string_macros.get(subject, ""))
        if kind == "variable":
            return self.environ.get(subject)
        if kind == "output":
            return self.roots.hide(self.output)
        if kind == "date":
            return _today(self.environ)
        if kind == "charset":
            return re.sub(r"^[^.]*\.?|-", "", self._locale("LC_CTYPE")).lower()
        language = re.sub(r"^(C|POSIX|en_US)?(\..*)?$", "", self._locale("LC_MESSAGES"))
        return [language, *(self.environ.get(name) for name in _MESSAGE_VARIABLES)]

    def _locale(self, category: str) -> str:
        return self.environ.get("LC_ALL") or self.environ.get(category) or self.environ.get("LANG", "")


class Needs(NamedTuple):
    """Roots are hidden in all of it."""

    inputs: str
    """The files that were read, one on a line."""
    searches: str
    conditions: list[str]
    """What `Circumstances.value` takes: `folder ROLE`, `macro NAME`, `variable NAME`, `output`, `date`,
    `charset` or `language`."""

    def state(self, circumstances: Circumstances) -> str:
        """A digest of what these files, places and conditions hold now."""
        roots = circumstances.roots
        paths = zip(self.inputs.split("\n"), roots.reveal(self.inputs).split("\n"))
        # The system's files name no root, and so one digest of each serves all compiles.
        contents = [
            files.content_digest(path, None if name[:5] == "/usr/" else roots) for name, path in paths
        ]
        survey = searches.survey(roots.reveal(self.searches))
        places = [f"{found.group} {found.search_folder} {'/'.join(found.names)}" for found in survey]
        values = [circumstances.value(condition) for condition in self.conditions]
        return files.digest(" ".join(contents), " ".join(places), self.conditions, values)


class Receipt(NamedTuple):
    """Roots are hidden in all of it."""

    key: str
    needs: Needs
    state: str
    """What `needs.state` was for the compile."""
    sizes: list[int]
    """Of the outputs, which are stored one after the other."""
    prerequisites: str
    """Those of the build's dependency file, one on a line."""
    stdout: str
    stderr: str
    stored_by: str = ""
    """The job, in its own words."""
    folders: str = ""
    """A digest of the compile's real folders."""

    def encode(self) -> bytes:
        return _MARK + json.dumps(self).encode() + b"\n"


def find(printed: bytes) -> Receipt | None:
    """The receipt in what a tool has printed. The tool may have added lines of its own."""
    try:
        key, needs, *rest = json.loads(printed.partition(_MARK)[2].partition(b"\n")[0])
        return Receipt(key, Needs(*needs), *rest)
    except (ValueError, TypeError):
        return None


def _today(environ: Mapping[str, str]) -> str:
    """In the time zone of the compile."""
    if hasattr(time, "tzset"):
        os.environ.pop("TZ", None)
        os.environ.update({"TZ": environ["TZ"]} if "TZ" in environ else {})
        time.tzset()
    return time.strftime("%Y-%m-%d")

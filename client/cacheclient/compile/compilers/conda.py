"""A compiler in conda's build environment. Installing it there writes that folder's path into its files.

In a program, the path takes the place of a longer placeholder. The rest of the string moves up, and null
bytes fill the gap. So two installations of a package differ only in the path and the number of those bytes.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping

from cacheclient.compile.inputs import files, roots

_MARK = b"\x01build environment\x01"


def environment_around(path: str, environ: Mapping[str, str]) -> str:
    """The build environment's folder if the file is in it, and otherwise ""."""
    folder = environ.get("BUILD_PREFIX", "") if environ.get("CONDA_BUILD") else ""
    return folder if os.path.dirname(folder) != folder and roots.below(path, folder) else ""


def digest(path: str, environment: str) -> str:
    """It is the same wherever the package is installed."""
    folder, hasher, rest = os.fsencode(environment), hashlib.sha256(), b""
    string = re.compile(re.escape(folder) + rb"[^\0]*\0*")

    def without_folder(content: bytes) -> bytes:
        return string.sub(lambda found: found[0].rstrip(b"\0").replace(folder, _MARK) + b"\0", content)

    for chunk in files.chunks(path):
        content = rest + chunk
        last_string = content.rstrip(b"\0").rfind(b"\0") + 1  # It may go on in the next chunk.
        hasher.update(without_folder(content[:last_string]))
        rest = content[last_string:]
    hasher.update(without_folder(rest))
    return hasher.hexdigest()[:40]

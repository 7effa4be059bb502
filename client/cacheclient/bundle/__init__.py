"""The wrapper as one file, `cacheclient.pyz`: a zip application for Python 3.8 or later.

It holds this package, `cacheserver.protocol`, the digest of those files, and `bootstrap` as its `__main__`.
"""

from __future__ import annotations

import hashlib
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

import cacheserver.protocol

_PACKAGE = Path(__file__).absolute().parents[1]
_PROTOCOL = Path(cacheserver.protocol.__file__).absolute().parent


def archive() -> bytes:
    """The file's content. It depends on the sources alone, and not on their dates."""
    files = dict(_sources())
    files["__main__.py"] = files["cacheclient/bundle/bootstrap.py"]
    digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
    files["cacheclient-digest"] = digest[:16].encode()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as members:
        for name in sorted(files):
            members.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    return b"#!/usr/bin/env python3\n" + content.getvalue()


def _sources() -> Iterator[tuple[str, bytes]]:
    yield "cacheserver/__init__.py", (_PROTOCOL.parent / "__init__.py").read_bytes()
    for name, folder in (("cacheclient", _PACKAGE), ("cacheserver/protocol", _PROTOCOL)):
        for path in folder.rglob("*"):
            inside = path.relative_to(folder)
            if path.is_file() and "__pycache__" not in inside.parts:
                yield f"{name}/{inside.as_posix()}", path.read_bytes()

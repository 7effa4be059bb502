"""Keys. A key is recognised from the right by its exact form, so the ref before it may hold slashes."""

from __future__ import annotations

import re
from typing import Literal

from cacheserver.protocol.scopes import SpellingError

Form = Literal["ccache", "sccache", "ac", "cas", "meta", "vcpkg", "receipts", "piece", "result", "part"]

LAUNCHER_FORMS = ("receipts", "piece", "result", "part")
"""The launcher's own entries. Only a job's word says whether one was a hit or a miss."""

FORMS_HELP = (
    "a key is ccache's (xx/ + 38 or 31 characters, or 40 or 33 characters), sccache's (a/b/c/ + 64 hex "
    "starting abc), ac/ + 64 hex, cas/ + a SHA-256 in 64 hex, ~meta/<name>, or one of the "
    "wrapper's (~receipts/, ~piece/, ~result/, ~part/ or ~vcpkg/ + 40 hex); hex is lower-case"
)

_META_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_HEX = re.compile(r"[0-9a-f]+")
_CCACHE = re.compile(r"[0-9a-f]{2}/?[0-9a-f]{2}(?:[0-9a-f]{36}|[0-9a-v]{29})")
_WRAPPER_FORMS: dict[str, Form] = {
    "~receipts": "receipts",
    "~piece": "piece",
    "~result": "result",
    "~part": "part",
    "~vcpkg": "vcpkg",
}


def wrapper_key(form: Form, digest: str) -> str:
    """The key of one of the wrapper's own entries. `digest` has at least 40 hex digits."""
    return f"~{form}/{digest[:40]}"


def split_key(path: str) -> tuple[str, str, Form]:
    """Splits a decoded path into what precedes the key (with no trailing slash), the key and its form."""
    head, _, name = path.rpartition("/")
    before, _, parent = head.rpartition("/")
    size = len(name)
    if parent == "~meta":
        if _META_NAME.fullmatch(name):
            return before, f"~meta/{name}", "meta"
    elif parent in _WRAPPER_FORMS:
        if size == 40 and _HEX.fullmatch(name):
            return before, f"{parent}/{name}", _WRAPPER_FORMS[parent]
    elif size == 64 and _HEX.fullmatch(name):
        if parent == "cas":
            return before, f"cas/{name}", "cas"
        if parent == "ac":
            # In its bazel layout, ccache pads its 40 digits with their first 24.
            return before, f"ac/{name}", "ccache" if name[40:] == name[:24] else "ac"
        key = f"{name[0]}/{name[1]}/{name[2]}/{name}"
        if path == key or path.endswith(f"/{key}"):
            return path[: -len(key) - 1], key, "sccache"
    elif size in (38, 31):
        key = f"{parent}/{name}"
        if _CCACHE.fullmatch(key):
            return before, key, "ccache"
    elif size in (40, 33) and _CCACHE.fullmatch(name):
        return head, name, "ccache"
    raise SpellingError(f"no key at the end of {path[-200:]!r}: {FORMS_HELP}")


def key_form(key: str) -> Form:
    """The form of a key that stands alone."""
    _, found, form = split_key(key)
    if found != key:
        raise SpellingError(f"bad key {key[:200]!r}: {FORMS_HELP}")
    return form

"""The names of our objects. Anything else in the bucket is somebody else's, and is left alone.

    v1/checkpoints/<stamp>/<part number | head>
    v1/jobs/<stamp>
    v1/keymaps/<stamp>/<part number | head>
    v1/packs/<stamp>.<long | short>.<project>
    v1/purges/<stamp>.<project>
    stamp ::= <UTC time, as 20260131T235959Z> "-" <16 random hex digits>

Purges sort after packs, so one listing from a recent pack's name gives the new packs and every purge.
"""

import hashlib
import re
import secrets
import time
from typing import NamedTuple

CHECKPOINTS, KEY_MAPS = "v1/checkpoints/", "v1/keymaps/"
PACKS_AND_PURGES = "v1/p"
JOBS, PACKS, PURGES = "v1/jobs/", "v1/packs/", "v1/purges/"
HEAD = "head"

_STAMP = r"[0-9]{8}T[0-9]{6}Z-[0-9a-f]{16}"
_PROJECT = r"[a-z0-9][a-z0-9._-]*"
_PACK = re.compile(rf"v1/packs/{_STAMP}\.(long|short)\.({_PROJECT})")
_PURGE = re.compile(rf"v1/purges/{_STAMP}\.({_PROJECT})")
_PART = re.compile(rf"((?:{CHECKPOINTS}|{KEY_MAPS}){_STAMP}/)([0-9]+|{HEAD})")


class PackName(NamedTuple):
    long_lived: bool
    project: str


def _time(now: float) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))


def _stamp(now: float) -> str:
    return f"{_time(now)}-{secrets.token_hex(8)}"


def since(folder: str, then: float) -> str:
    """A name that sorts before those given in the folder from that time on."""
    return folder + _time(then)


def pack_name(now: float, long_lived: bool, project: str) -> str:
    return f"v1/packs/{_stamp(now)}.{'long' if long_lived else 'short'}.{project}"


def parse_pack(name: str) -> PackName | None:
    match = _PACK.fullmatch(name)
    return PackName(match[1] == "long", match[2]) if match else None


def is_pack(name: str) -> bool:
    return bool(_PACK.fullmatch(name))


def pack_id(name: str) -> int:
    """The same on every replica, so that a checkpoint's rows need no translation. Never 0."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 1 | 1


def purge_name(now: float, project: str) -> str:
    return f"v1/purges/{_stamp(now)}.{project}"


def purged_project(name: str) -> str | None:
    match = _PURGE.fullmatch(name)
    return match[1] if match else None


def jobs_name(now: float) -> str:
    return JOBS + _stamp(now)


def is_jobs(name: str) -> bool:
    return bool(re.fullmatch(JOBS + _STAMP, name))


def new_folder(prefix: str, now: float) -> str:
    """For the parts of a checkpoint or a key map."""
    return f"{prefix}{_stamp(now)}/"


def parse_part(name: str) -> tuple[str, str] | None:
    """The folder and the part."""
    match = _PART.fullmatch(name)
    return (match[1], match[2]) if match else None

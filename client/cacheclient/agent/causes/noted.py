"""Reads what `launcher.notes` has written. A line that a full disk has cut short is left out."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cacheclient.launcher import settings


class Compiled(NamedTuple):
    is_miss: bool
    name: str
    content: str
    fingerprint: str  # Of all that the result depends on.
    profile: str
    seconds: float
    header_ids: str  # With spaces between them.


class Header(NamedTuple):
    content: str
    name: str


class Noted(NamedTuple):
    compiles: list[Compiled]
    profiles: dict[str, dict[str, str]]
    headers: dict[str, Header]  # By id.


def read_notes(folder: Path) -> Noted:
    profiles = {}
    for profile, facts in _rows(folder / settings.PROFILES, 2):
        with suppress(ValueError):
            profiles[profile] = json.loads(facts)
    compiles = [
        Compiled(outcome == "miss", name, content, fingerprint, profile, int(ms) / 1000, ids)
        for outcome, name, content, fingerprint, profile, ms, ids in _rows(folder / settings.COMPILES, 7)
        if profile in profiles and ms.isdecimal()
    ]
    rows = _rows(folder / settings.HEADERS, 3)
    return Noted(compiles, profiles, {header_id: Header(content, name) for header_id, content, name in rows})


def uncacheable_seconds(folder: Path) -> dict[str, float]:
    """By reason."""
    seconds: dict[str, float] = {}
    for started, ended, reason in _rows(folder / settings.PLAIN, 3):
        with suppress(ValueError):
            seconds[reason] = round(seconds.get(reason, 0) + float(ended) - float(started), 3)
    return seconds


def _rows(path: Path, width: int) -> Iterator[list[str]]:
    with suppress(OSError), open(path, encoding="utf-8", errors="replace", newline="\n") as file:
        for line in file:
            if line.endswith("\n") and len(row := line[:-1].split("\t")) == width:
                yield row

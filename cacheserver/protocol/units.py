"""Sizes, durations and switches as people type and read them."""

from __future__ import annotations

import re

_QUANTITY = re.compile(r"\s*([0-9][0-9_]*(?:\.[0-9]+)?|\.[0-9]+)\s*([a-zA-Z]*)\s*")
_SIZE_UNITS = {
    letter + suffix: base**power
    for power, letter in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_SIZE_UNITS.update({"": 1, "b": 1})
_DURATION_UNITS = {
    name: seconds
    for names, seconds in (
        (("", "s", "sec", "second", "seconds"), 1),
        (("m", "min", "minute", "minutes"), 60),
        (("h", "hour", "hours"), 3600),
        (("d", "day", "days"), 86400),
        (("w", "week", "weeks"), 7 * 86400),
        (("y", "year", "years"), 365 * 86400),
    )
    for name in names
}


def _parse(text: str, units: dict[str, int], accepted: str) -> float:
    match = _QUANTITY.fullmatch(text)
    if not match or match[2].lower() not in units or len(match[1]) > 20:
        raise ValueError(f"{text!r} is not {accepted}")
    return float(match[1].replace("_", "")) * units[match[2].lower()]


def parse_size(text: str) -> int:
    """G, Gi and GiB are powers of 1024; GB is a power of 1000."""
    return round(_parse(text, _SIZE_UNITS, "a size: give bytes, or a number and a unit (500MB, 10G, 10 GiB)"))


def parse_duration(text: str) -> float:
    return _parse(text, _DURATION_UNITS, "a duration: give a number and s, m, h, d, w or y (90s, 12h, 30d)")


def parse_switch(text: str) -> bool:
    if text.lower() in ("true", "1", "yes", "on"):
        return True
    if text.lower() in ("false", "0", "no", "off"):
        return False
    raise ValueError(f"{text!r} is not true or false")


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size) < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} TiB"


def format_duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length, 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def format_percent(rate: float | None) -> str:
    """Only a perfect rate reads 100%, and only no hit at all reads 0%."""
    if rate is None:
        return "–"
    return f"{rate:.0%}" if rate in (0, 1) else f"{min(max(rate, 0.01), 0.99):.0%}"

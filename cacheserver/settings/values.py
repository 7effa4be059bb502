"""Readers for the text of a setting. Each raises ValueError with what it accepts."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from cacheserver.protocol.units import format_size, parse_duration, parse_size


class Listen(NamedTuple):
    host: str
    port: int


class BucketUrl(NamedTuple):
    name: str
    prefix: str  # Empty, or ending in a slash.

    def __str__(self) -> str:
        return f"s3://{self.name}/{self.prefix}"


def listen(text: str) -> Listen:
    match = re.fullmatch(r"(?:(\[[0-9a-fA-F:.]+\]|[\w.-]*):)?([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8080, 0.0.0.0:8080 or [::1]:8080")
    host = "127.0.0.1" if match[1] is None else match[1].strip("[]") or "0.0.0.0"
    return Listen(host, int(match[2]))


def bucket(text: str) -> BucketUrl:
    match = re.fullmatch(r"s3://([A-Za-z0-9][\w.-]*)(?:/(.*))?", text)
    if not match:
        raise ValueError(f"{text!r} is not s3://BUCKET or s3://BUCKET/PREFIX")
    if match[1].endswith(("--x-s3", "--xa-s3")):
        raise ValueError(
            f"{match[1]} is a directory bucket (S3 Express One Zone), which cannot list objects in order, "
            "and replicas find new packs that way: use a general purpose bucket"
        )
    prefix = (match[2] or "").strip("/")
    return BucketUrl(match[1], prefix and prefix + "/")


def http_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.username or parts.password:
        raise ValueError("give a URL without a user name or password")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{text!r} is not a URL that starts with http:// or https://")
    return text.rstrip("/")


def host_globs(text: str) -> tuple[str, ...]:
    globs = tuple(text.lower().replace(",", " ").split())
    if not globs or not all(re.fullmatch(r"[a-z0-9_*-]+(?:\.[a-z0-9_*-]+)*", glob) for glob in globs):
        raise ValueError(
            f"{text!r} is not a list of host names without ports, such as cache.example,*.ci.example"
        )
    return globs


def path(text: str) -> Path:
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path")
    return Path(os.path.expanduser(text))


def size(least: int = 0, most: int = 1 << 60) -> Callable[[str], int]:
    def read(text: str) -> int:
        value = parse_size(text)
        if value < least:
            raise ValueError(f"{text!r} is {value} bytes: give a unit, and at least {format_size(least)}")
        if value > most:
            raise ValueError(f"{text!r} is too much: give less than {format_size(most)}")
        return value

    return read


def duration(least: float = 0) -> Callable[[str], float]:
    def read(text: str) -> float:
        if (value := parse_duration(text)) < least:
            raise ValueError(f"{text!r} is too short: give at least {least:g}s")
        return value

    return read


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise ValueError(f"{text!r} is not a whole number above 0")
    return int(text)


def share(text: str) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text)
    if not match or not 0 < (value := float(match[1]) / (100 if match[2] else 1)) <= 1:
        raise ValueError(f"{text!r} is not a share above 0 and up to 100%, such as 50% or 0.5")
    return value


def choice(names: Collection[str]) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in names:
            raise ValueError(f"{text!r} is not one of {', '.join(names)}")
        return text.lower()

    return read

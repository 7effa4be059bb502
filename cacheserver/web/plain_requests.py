"""Recognises the requests that are plain enough for the shortcut. Any other is left to aiohttp to judge."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from cacheserver.model.limits import SMALL_ENTRY_SIZE

_REQUEST_LINE = re.compile(rb"(GET|PUT) (/[A-Za-z0-9._~/,=%-]{1,2000}) HTTP/1\.1\r\n")
_HEADERS = re.compile(rb"(?:[A-Za-z0-9-]{1,64}: [ -~]{0,4000}\r\n){1,32}")
_LENGTH = re.compile(r"0|[1-9][0-9]{0,8}")
_MAX_HEAD_SIZE = 4096
_NEVER_PLAIN = frozenset(("transfer-encoding", "expect", "upgrade"))
_NO_PLAIN_PUT = frozenset(("origin", "content-encoding", "content-range"))


class PlainRequest(NamedTuple):
    is_put: bool
    path: str
    headers: Mapping[str, str]  # By their names in lower case.
    head_size: int
    body_size: int


def parse(data: bytes) -> PlainRequest | None:
    """`data` must hold the whole head of a GET or of a small PUT, and nothing of a further request."""
    line = _REQUEST_LINE.match(data)
    head_size = data.find(b"\r\n\r\n", 0, _MAX_HEAD_SIZE) + 4
    if not line or head_size < line.end():
        return None
    is_put, block = line[1] == b"PUT", data[line.end() : head_size - 2]
    headers = _headers_of_put(block) if is_put else _headers_of_get(block)
    if not headers:
        return None
    body_size = int(headers["content-length"]) if is_put else 0
    if body_size > SMALL_ENTRY_SIZE or len(data) > head_size + body_size:
        return None
    return PlainRequest(is_put, line[2].decode(), headers, head_size, body_size)


@lru_cache(maxsize=512)
def _headers_of_get(block: bytes) -> Mapping[str, str] | None:
    headers = _headers(block)
    if not headers or "content-length" in headers or "zstd" in headers.get("accept-encoding", "").lower():
        return None
    return headers


def _headers_of_put(block: bytes) -> Mapping[str, str] | None:
    headers = _headers(block)
    if not headers or not _NO_PLAIN_PUT.isdisjoint(headers):
        return None
    return headers if _LENGTH.fullmatch(headers.get("content-length", "")) else None


def _headers(block: bytes) -> Mapping[str, str] | None:
    if not _HEADERS.fullmatch(block):
        return None
    lines = [line.split(": ", 1) for line in block.decode().splitlines()]
    headers = {name.lower(): value.strip() for name, value in lines}
    if len(headers) < len(lines) or not _NEVER_PLAIN.isdisjoint(headers) or "host" not in headers:
        return None
    return headers if headers.get("connection", "keep-alive").lower() == "keep-alive" else None

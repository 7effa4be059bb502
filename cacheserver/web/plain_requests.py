"""Recognises the requests that are plain enough for the fast path. Any other is left to aiohttp to judge."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from cacheserver.model.limits import SMALL_ENTRY_SIZE

BATCH_ROOT = "/api/v1/batch/"

_PATH = rb"[A-Za-z0-9._~/,=%-]{1,2000}"
_REQUEST_LINE = re.compile(rb"(GET|PUT) (/%s) HTTP/1\.1\r\n" % _PATH)
_BATCH_LINE = re.compile(rb"POST (%s%s)(?:\?pending=1)? HTTP/1\.1\r\n" % (BATCH_ROOT.encode(), _PATH))
_HEADERS = re.compile(rb"(?:[A-Za-z0-9-]{1,64}: [ -~]{0,4000}\r\n){1,32}")
_LENGTH = re.compile(r"0|[1-9][0-9]{0,8}")
_MAX_HEAD_SIZE = 4096
_MAX_BATCH_SIZE = 2048  # Some dozens of keys.
_NEVER_PLAIN = frozenset(("transfer-encoding", "expect", "upgrade"))
_NO_PLAIN_BODY = frozenset(("origin", "content-encoding", "content-range"))


class PlainRequest(NamedTuple):
    method: str  # GET or PUT for an entry, and POST for a batch.
    path: str
    headers: Mapping[str, str]  # By their names in lower case.
    head_size: int
    body_size: int


def parse(data: bytes) -> PlainRequest | None:
    """`data` must hold the request's whole head, and nothing of a further request."""
    head_size = data.find(b"\r\n\r\n", 0, _MAX_HEAD_SIZE) + 4
    request = _batch(data[:head_size]) if data.startswith(b"POST") else _entry(data, head_size)
    return request if request and len(data) <= head_size + request.body_size else None


@lru_cache(maxsize=2048)  # A job sends one head again and again.
def _batch(head: bytes) -> PlainRequest | None:
    line = _BATCH_LINE.match(head)
    if not line or not (headers := _headers_with_body(head[line.end() : -2])):
        return None
    body_size = int(headers["content-length"])
    return (
        PlainRequest("POST", line[1].decode(), headers, len(head), body_size)
        if body_size <= _MAX_BATCH_SIZE
        else None
    )


def _entry(data: bytes, head_size: int) -> PlainRequest | None:
    line = _REQUEST_LINE.match(data)
    if not line or head_size < line.end():
        return None
    is_put, block = line[1] == b"PUT", data[line.end() : head_size - 2]
    if not (headers := _headers_with_body(block) if is_put else _headers_of_get(block)):
        return None
    body_size = int(headers["content-length"]) if is_put else 0
    if body_size > SMALL_ENTRY_SIZE:
        return None
    return PlainRequest("PUT" if is_put else "GET", line[2].decode(), headers, head_size, body_size)


@lru_cache(maxsize=512)
def _headers_of_get(block: bytes) -> Mapping[str, str] | None:
    headers = _headers(block)
    if not headers or "content-length" in headers or "zstd" in headers.get("accept-encoding", "").lower():
        return None
    return None if "text/html" in headers.get("accept", "") else headers


def _headers_with_body(block: bytes) -> Mapping[str, str] | None:
    headers = _headers(block)
    if not headers or not _NO_PLAIN_BODY.isdisjoint(headers):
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

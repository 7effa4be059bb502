"""Reads request bodies, within the limits on size and speed."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Iterator
from functools import lru_cache
from typing import Any

import zstandard
from aiohttp import web

from cacheserver.model import limits
from cacheserver.model.errors import BadRequestError, TooLargeError, TooSlowError
from cacheserver.protocol.units import format_size

# zstd expands 4 bytes to at most 128 KiB, so one slice gives at most 8 MiB.
_ZSTD_SLICE = 256


def too_large(what: str, size: int, limit: int) -> TooLargeError:
    return TooLargeError(
        f"{what} {size} bytes ({format_size(size)}), and the limit is {limit} bytes ({format_size(limit)})"
    )


async def read_chunks(request: web.BaseRequest, limit: int) -> AsyncGenerator[bytes]:
    declared = request.content_length
    if declared is not None and declared > limit:
        raise too_large("the body has", declared, limit)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    content, received, waited = request.content, 0, 0.0
    try:
        while not content.at_eof():
            if not (chunk := content.read_nowait()):
                started = time.monotonic()
                allowed = limits.STALL_SECONDS + min(0, received / limits.MIN_BYTES_PER_SECOND - waited)
                async with asyncio.timeout(allowed):
                    chunk = await content.readany()
                waited += time.monotonic() - started
            received += len(chunk)
            if received > limit:
                raise too_large("the body has at least", received, limit)
            yield chunk
    except TimeoutError:
        raise TooSlowError(
            f"the body came too slowly: send {format_size(limits.MIN_BYTES_PER_SECOND)} a second or more, "
            f"and never pause for {limits.STALL_SECONDS} s"
        ) from None
    except (web.RequestPayloadError, ConnectionError):
        raise BadRequestError("the body was cut short or is badly framed", "aborted_upload") from None


async def read_body(request: web.BaseRequest, limit: int = limits.MAX_JSON_SIZE) -> bytes:
    return b"".join([chunk async for chunk in read_chunks(request, limit)])


async def read_json(
    request: web.BaseRequest, limit: int = limits.MAX_JSON_SIZE, *, any_text: bool = False
) -> dict[str, Any]:
    """With `any_text`, strings may hold what is not UTF-8, as lone surrogates."""
    data, errors = await read_body(request, limit), "replace" if any_text else "strict"
    try:
        body = json.loads(data.decode(json.detect_encoding(data), errors))
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode(errors=errors)
    except (ValueError, RecursionError) as error:
        raise BadRequestError(f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise BadRequestError("the body must be a JSON object")
    return body


class ZstdDecoder:
    """Decodes `Content-Encoding: zstd` a bounded step at a time."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._context = zstandard.ZstdDecompressor(max_window_size=limits.MAX_ZSTD_WINDOW)
        self._frame = self._context.decompressobj()
        self.size = 0

    @property
    def memory(self) -> int:
        """It grows to the frame's window once the frame's header has come."""
        return self._context.memory_size()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Gives at least one part, which may be empty."""
        parts, size = [], 0
        for plain in self._steps(chunk):
            parts.append(plain)
            if (size := size + len(plain)) > limits.SMALL_ENTRY_SIZE:
                joined, parts, size = b"".join(parts), [], 0
                yield joined
        yield b"".join(parts)

    def _steps(self, chunk: bytes) -> Iterator[bytes]:
        for start in range(0, len(chunk), _ZSTD_SLICE):
            data = chunk[start : start + _ZSTD_SLICE]
            while data:
                if self._frame.eof:
                    self._frame = self._context.decompressobj()
                try:
                    plain = self._frame.decompress(data)
                except zstandard.ZstdError as error:
                    window = format_size(limits.MAX_ZSTD_WINDOW)
                    raise BadRequestError(
                        f"the body is not zstd with a window of up to {window}: {error}"
                    ) from None
                data = self._frame.unused_data if self._frame.eof else b""
                self.size += len(plain)
                if self.size > self._limit:
                    raise too_large("the body decompresses to at least", self.size, self._limit)
                if plain:
                    yield plain

    def finish(self) -> None:
        if not self._frame.eof:
            raise BadRequestError("the body ends in the middle of a zstd frame")


@lru_cache(maxsize=64)
def takes_zstd(accept_encoding: str | None) -> bool:
    for choice in (accept_encoding or "").lower().replace(" ", "").split(","):
        name, _, quality = choice.partition(";q=")
        if name == "zstd":
            return not quality or bool(quality.strip("0."))
    return False

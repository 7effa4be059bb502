"""What the tier needs of an object store: no locks, no conditional writes, no bulk deletes."""

import asyncio
import contextlib
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

T = TypeVar("T")

FIRST_PAUSE = 0.05  # Seconds before a failed request is sent again. It doubles with each failure.


class StoreError(Exception):
    """The store did not do what was asked, or did not say so. The text is for the operator."""


class NoBucketError(StoreError):
    """The store says that the bucket does not exist."""


class GoneError(Exception):
    """There is no such object."""


class ObjectInfo(NamedTuple):
    name: str
    size: int
    modified: float


class Page(NamedTuple):
    objects: list[ObjectInfo]  # It may be empty though more follow.
    token: str | None  # What to ask for the next page with. None on the last.


class ObjectStore(Protocol):
    """Names are relative to the configured prefix. A finished write is seen by the next read or listing."""

    skew: float  # The store's clock less ours, as last seen.

    async def put(self, name: str, parts: Sequence[bytes | BinaryIO]) -> None:
        """Writes the parts, one after another, as one object: all of it or none."""

    async def get(self, name: str, offset: int = 0, size: int | None = None) -> bytes | None:
        """None if there is no such object; fewer bytes, or none, past its end."""

    def stream(self, name: str, offset: int, size: int) -> AsyncGenerator[bytes]:
        """Like `get`, in pieces as they arrive. Raises GoneError."""

    async def page(self, prefix: str, after: str, token: str | None) -> Page:
        """The objects whose names come after `after`, in name order."""

    async def delete(self, name: str) -> None:
        """Succeeds if the object is not there."""


def pause_after(failures: int, *, first: float, longest: float) -> float:
    """It is partly random, so that replicas that failed together do not come back together."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(0.5, 1)


async def persist(request: Callable[[], Awaitable[T]], attempts: int) -> T:
    """For a request whose failure would cost the work before it, or that somebody waits for."""
    for failures in range(1, attempts):
        with contextlib.suppress(StoreError):
            return await request()
        await asyncio.sleep(pause_after(failures, first=FIRST_PAUSE, longest=2))
    return await request()


async def download(store: ObjectStore, name: str, offset: int, size: int) -> AsyncGenerator[bytes]:
    """A stream that goes on from where it broke off. It gives up after two requests that bring nothing."""
    end, failures = offset + size, 0
    while True:
        try:
            async with contextlib.aclosing(store.stream(name, offset, end - offset)) as pieces:
                async for piece in pieces:
                    offset, failures = offset + len(piece), 0
                    yield piece
            return
        except StoreError:
            if (failures := failures + 1) == 2:
                raise
        await asyncio.sleep(pause_after(failures, first=FIRST_PAUSE, longest=2))


async def pages(store: ObjectStore, prefix: str, after: str = "") -> AsyncIterator[list[ObjectInfo]]:
    """A listing that ends without an error is complete."""
    page = await store.page(prefix, after, None)
    yield page.objects
    while token := page.token:
        page = await persist(partial(store.page, prefix, after, token), attempts=6)
        if page.token == token:
            raise StoreError("the store sends one page of a listing again and again")
        yield page.objects

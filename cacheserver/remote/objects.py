"""What the tier needs of an object store: no locks, no conditional writes, no bulk deletes."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

T = TypeVar("T")


class StoreError(Exception):
    """The store did not do what was asked, or did not say so. The text is for the operator."""


class ObjectInfo(NamedTuple):
    name: str
    size: int
    modified: float


class ObjectStore(Protocol):
    """Names are relative to the configured prefix. A finished write is seen by the next read or listing."""

    skew: float  # The store's clock less ours, as last seen.

    async def put(self, name: str, parts: Sequence[bytes | BinaryIO]) -> None:
        """Writes the parts, one after another, as one object: all of it or none."""

    async def get(self, name: str, offset: int = 0, size: int | None = None) -> bytes | None:
        """None if there is no such object; fewer bytes, or none, past its end."""

    async def page(self, prefix: str, after: str) -> tuple[list[ObjectInfo], bool]:
        """The next objects in name order, and whether more follow."""

    async def delete(self, name: str) -> None:
        """Succeeds if the object is not there."""


async def persist(request: Callable[[], Awaitable[T]], attempts: int) -> T:
    """For one request of many, whose failure would cost all those before it."""
    for _ in range(attempts - 1):
        with contextlib.suppress(StoreError):
            return await request()
    return await request()


async def get_twice(store: ObjectStore, name: str, offset: int, size: int) -> bytes | None:
    return await persist(partial(store.get, name, offset, size), attempts=2)


async def pages(store: ObjectStore, prefix: str, after: str = "") -> AsyncIterator[list[ObjectInfo]]:
    more, attempts = True, 1
    while more:
        objects, more = await persist(partial(store.page, prefix, after), attempts)
        if not objects:
            return
        after, attempts = objects[-1].name, 6
        yield objects

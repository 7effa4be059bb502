"""What the tier needs of an object store: no locks, no conditional writes, no bulk deletes."""

from collections.abc import AsyncIterator, Sequence
from typing import BinaryIO, NamedTuple, Protocol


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


async def pages(store: ObjectStore, prefix: str, after: str = "") -> AsyncIterator[list[ObjectInfo]]:
    more = True
    while more:
        objects, more = await store.page(prefix, after)
        if not objects:
            return
        after = objects[-1].name
        yield objects

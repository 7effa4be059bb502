"""The settings that the server last ran with. They lie beside its trace, so that `tune` can compare."""

from pathlib import Path
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct

from cacheserver.eviction.evictor import POLICIES
from cacheserver.settings.server import Settings

_NAME = "settings.json"


class TracedSettings(Struct, frozen=True):
    eviction: str
    disk_size: Annotated[int, Meta(gt=0)]
    short_lived_share: Annotated[float, Meta(gt=0, le=1)]
    s3_ttl: Annotated[float, Meta(gt=0)] | None  # None without a bucket.

    @classmethod
    def of(cls, settings: Settings) -> Self:
        ttl = settings.s3_ttl if settings.s3_url else None
        return cls(settings.eviction, settings.disk_size, settings.short_lived_share, ttl)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        try:
            found = msgspec.json.decode((folder / _NAME).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None
        return found if found.eviction in POLICIES else None

    def write(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / _NAME).write_bytes(msgspec.json.encode(self))

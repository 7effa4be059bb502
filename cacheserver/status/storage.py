"""How full the tiers are. Sizes are in bytes, ages in seconds, and times are Unix times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class S3Storage:
    url: str
    used: int
    size: int | None  # None or 0: no limit.
    packs: int
    backlog_bytes: int
    backlog_age: float
    follow_lag: float
    problem: str | None


@dataclass(frozen=True)
class Storage:
    disk_used: int
    disk_size: int
    memory_used: int
    memory_size: int
    blobs: int
    eviction: str
    started_at: float
    s3: S3Storage | None = None

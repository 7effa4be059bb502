"""The server's settings, each declared once. The order is that of `--help` and of the manual."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cacheserver.entries.envelope import MAX_ENTRY_SIZE
from cacheserver.eviction.evictor import DEFAULT_POLICY, POLICIES
from cacheserver.protocol.scopes import normalise_branch
from cacheserver.protocol.units import parse_switch
from cacheserver.settings import values
from cacheserver.settings.projects import Project

T = TypeVar("T")
MIB = 1 << 20
MIN_DISK_SIZE = MIB


class Declaration(NamedTuple):
    read: Callable[[str], Any]
    default: str | None
    metavar: str | None  # None for a switch.
    help: str


def _setting(read: Callable[[str], T], default: str, metavar: str | None, help: str) -> T:
    return field(default=read(default), metadata={"declaration": Declaration(read, default, metavar, help)})


def _optional(read: Callable[[str], T], metavar: str, help: str) -> T | None:
    return field(default=None, metadata={"declaration": Declaration(read, None, metavar, help)})


@dataclass(frozen=True)
class Settings:
    listen: values.Listen = _setting(
        values.listen, "127.0.0.1:8080", "HOST:PORT", "Where to listen. Port 0 takes a free one."
    )
    public_url: str | None = _optional(
        values.http_url, "URL", "The address in the lines to paste, when a proxy hides it."
    )
    data_dir: Path = _setting(values.path, "~/.cache/cacheserver", "DIR", "The one folder that is written.")
    disk_size: int = _setting(
        values.size(MIN_DISK_SIZE),
        "10GiB",
        "SIZE",
        "The most that the data directory takes, index and uploads included.",
    )
    memory_size: int = _setting(values.size(), "256MiB", "SIZE", "The memory tier. 0 turns it off.")
    default_branch: str = _setting(
        normalise_branch, "main", "BRANCH", "The default branch of a project that does not set its own."
    )
    eviction: str = _setting(
        values.choice(POLICIES), DEFAULT_POLICY, "POLICY", f"What leaves a full disk: {', '.join(POLICIES)}."
    )
    short_lived_share: float = _setting(
        values.share,
        "50%",
        "SHARE",
        "The most of disk and bucket that pull requests, tags and merge queues can take from branches.",
    )
    trace_size: int = _setting(
        values.size(), "256MiB", "SIZE", "The trace for `tune`; at most 2% of the disk size. 0 turns it off."
    )

    s3_url: values.BucketUrl | None = _optional(values.bucket, "URL", "s3://BUCKET/PREFIX behind the disk.")
    s3_endpoint: str | None = _optional(values.http_url, "URL", "The address of a store other than AWS.")
    s3_ttl: float = _setting(
        values.duration(1), "30d", "DURATION", "How long the bucket keeps an entry that is not hit."
    )
    s3_size: int = _setting(values.size(MIB), "500GiB", "SIZE", "The most that the bucket keeps.")
    s3_allow_shrink: bool = _setting(
        parse_switch, "false", None, "Apply an --s3-size or --s3-ttl that deletes most of the bucket."
    )
    s3_backlog_size: int = _setting(
        values.size(1024), "4GiB", "SIZE", "The most that waits for upload; at most half the disk size."
    )

    auth_key_file: Path | None = _optional(values.path, "FILE", "The keys that sign tokens. Turns tokens on.")
    allow_open: bool = _setting(
        parse_switch, "false", None, "Listen beyond loopback without tokens: anyone can write any branch."
    )
    allowed_hosts: tuple[str, ...] | None = _optional(
        values.host_globs,
        "NAMES",
        "More names to answer under without tokens, as in a.example,*.b.example.",
    )
    public_metrics: bool = _setting(parse_switch, "false", None, "Serve /metrics without a token.")
    tls_cert_file: Path | None = _optional(values.path, "FILE", "A PEM certificate chain. Turns TLS on.")
    tls_key_file: Path | None = _optional(values.path, "FILE", "Its private key, if in another file.")

    max_entry_size: int = _setting(
        values.size(1, MAX_ENTRY_SIZE), "2GiB", "SIZE", "The largest entry; at most 80% of the disk size."
    )
    max_decompressed_size: int = _setting(
        values.size(1), "1GiB", "SIZE", "The largest entry that is sent with Content-Encoding: zstd."
    )
    max_connections: int = _setting(values.count, "4096", "COUNT", "Open connections.")
    max_buffered_size: int = _setting(
        values.size(16 * MIB), "256MiB", "SIZE", "Memory for bodies in flight, over all connections."
    )

    shutdown_delay: float = _setting(
        values.duration(), "0s", "DURATION", "How long to go on serving after SIGTERM, with /readyz failing."
    )
    drain_timeout: float = _setting(
        values.duration(), "60s", "DURATION", "How long after that to finish requests and uploads to S3."
    )
    log_format: str = _setting(values.choice(("text", "json")), "text", "FORMAT", "text or json.")
    log_level: str = _setting(
        values.choice(("debug", "info", "warning", "error")),
        "info",
        "LEVEL",
        "debug (a line for each request), info, warning or error.",
    )

    projects: Mapping[str, Project] = field(default_factory=dict)

    @property
    def entry_limit(self) -> int:
        return min(self.max_entry_size, self.disk_size * 4 // 5)

    @property
    def backlog_limit(self) -> int:
        return min(self.s3_backlog_size, self.disk_size // 2)

    @property
    def trace_limit(self) -> int:
        return min(self.trace_size, self.disk_size // 50)

    @property
    def history_limit(self) -> int:
        return min(16 * MIB, self.disk_size // 100)


DECLARATIONS: dict[str, Declaration] = {
    each.name: each.metadata["declaration"] for each in fields(Settings) if each.metadata
}

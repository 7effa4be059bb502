"""How the disk size is divided. Pure, so that the simulator can divide it alike."""

from cacheserver.settings.server import Settings

STATE_BYTES_PER_BLOB = 72  # The policy's saved state, and its next version while that is written.


def log_limit(disk_size: int) -> int:
    """The size at which the index's log is merged into it."""
    return min(max(disk_size // 128, 32 << 10), 32 << 20)


def reserve(settings: Settings) -> int:
    """The room that blobs, their folders and the index leave for everything else.

    The log may reach twice its limit, and the index then grows by as much before it is measured.
    """
    return 4 * log_limit(settings.disk_size) + (128 << 10) + settings.trace_limit + settings.history_limit


def index_limit(disk_size: int) -> int:
    """Past this, a replica forgets the bucket's oldest packs."""
    return disk_size // 2


def short_lived_rows_limit(settings: Settings) -> float:
    """The most of the index that short-lived refs may take."""
    return settings.disk_size * settings.short_lived_share / 4


def eviction_slack(disk_size: int) -> int:
    """Evicting this much more than is needed spreads one transaction over several stores."""
    return disk_size // 2000

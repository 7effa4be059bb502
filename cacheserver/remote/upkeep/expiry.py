"""Which packs leave the bucket, and from what age a hit is copied forward. Pure."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from cacheserver.model.records import Pack
from cacheserver.remote.names import parse_pack

_EXPIRY_DELAY = 60  # A pack may outlive its lifetime by a round of expiry.


class Retention(NamedTuple):
    ttl: float
    size: float
    short_lived_share: float


class Plan(NamedTuple):
    doomed: list[Pack]
    kept: int
    kept_size: int
    # For short-lived and long-lived packs: one written up to this time is in the older half.
    old_until: tuple[float, float]


def plan(packs: Iterable[Pack], retention: Retention, now: float) -> Plan:
    """Either class may use room that the other leaves. When there is none, short-lived packs go first
    while they are over their share; otherwise the oldest goes."""
    doomed: list[Pack] = []
    classes: tuple[deque[Pack], deque[Pack]] = deque(), deque()
    for pack in sorted(packs, key=lambda pack: (pack.modified, pack.name)):
        if now - pack.modified > retention.ttl:
            doomed.append(pack)
        elif name := parse_pack(pack.name):
            classes[name.long_lived].append(pack)
    short, long = classes
    sizes = [sum(pack.size for pack in each) for each in classes]
    short_room = retention.size * retention.short_lived_share
    while sum(sizes) > retention.size and (short or long):
        if not short or not long:
            from_long = bool(long)
        elif sizes[0] > short_room:
            from_long = False
        else:
            from_long = long[0].modified < short[0].modified
        doomed.append(pack := classes[from_long].popleft())
        sizes[from_long] -= pack.size

    # The older half is past half the lifetime, or behind half the bytes that would push it out.
    by_age = now - retention.ttl / 2
    everything = sorted((*short, *long), key=lambda pack: pack.modified)
    by_size = _time_behind(everything, retention.size / 2)
    by_share = _time_behind(list(short), max(short_room, retention.size - sizes[1]) / 2)
    # A flood of short-lived packs pushes out no more than its share, so it ages the others no further.
    long_by_size = min(by_size, _time_behind(list(long), (retention.size - min(sizes[0], short_room)) / 2))
    long_until = by_size if sizes[0] <= short_room else long_by_size
    return Plan(
        doomed, len(everything), sum(sizes), (max(by_age, by_size, by_share), max(by_age, long_until))
    )


def size_is_drastic(packs: list[Pack], size: float) -> bool:
    return sum(pack.size for pack in packs) > 2 * size


def ttl_is_drastic(packs: list[Pack], ttl: float) -> bool:
    """Whether most of the bucket was already too old when its newest pack came, so the lifetime is new.

    A bucket that has only been left alone for long is not such a case.
    """
    oldest_kept = max((pack.modified for pack in packs), default=0) - ttl - _EXPIRY_DELAY
    return 2 * sum(pack.size for pack in packs if pack.modified < oldest_kept) > sum(
        pack.size for pack in packs
    )


def _time_behind(packs: list[Pack], room: float) -> float:
    """The time of the newest pack that has more than `room` bytes of newer ones before it, or 0."""
    for pack in reversed(packs):
        if room < 0:
            return pack.modified
        room -= pack.size
    return 0

"""Plays the tools' side of a workload against a model of a cache, and counts what is lost.

A result that the trace shows served or stored is a request. It is looked up along its chain, and on a miss
it is compiled and stored in the request's own scope, whatever the recorded server did.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Protocol

from cacheserver.eviction.traits import KIND_BITS, LONG_LIVED, MANIFEST
from cacheserver.telemetry import events
from cacheserver.tuning.workload import INHERITED, Workload

# Without its manifest, ccache finds a result by preprocessing, which costs this share of a compile (the
# workloads' calibration has 4%). In depend mode, as for nvcc, and in the launcher, nothing else finds it.
PREPROCESS_SHARE = 0.04

_LONG_SHIFTS = (0, events.SECOND_LONG_SHIFT, events.THIRD_LONG_SHIFT)


class Model(Protocol):
    def read(self, record: int, traits: int, now: float) -> bool: ...

    def write(self, record: int, blob: int, compile_ms: int, traits: int, now: float) -> None: ...

    def delete(self, record: int) -> None: ...


@dataclass(frozen=True)
class Outcome:
    requests: int
    misses: int
    requested_bytes: int
    missed_bytes: int
    compile_ms: float


def replay(workload: Workload, model: Model) -> Outcome:
    read, write = model.read, model.write
    misses = requested_bytes = missed_bytes = 0
    lost_ms = 0.0
    # The trace does not say which result a manifest led to, so the next result of that scope pays for it.
    lost_manifests: Counter[int] = Counter()
    columns = workload.times, workload.flags, workload.scopes, workload.blobs, workload.sizes
    for now, flags, scope, blob, size, ms, own, second, third in zip(
        *columns, workload.compile_ms, *workload.chain, strict=True
    ):
        action, traits = flags & events.ACTION_BITS, flags & events.TRAIT_BITS
        asker = traits & ~LONG_LIVED
        if action == events.DELETED:
            model.delete(own)
        elif flags & INHERITED or (action == events.HIT and traits & KIND_BITS):
            position = flags >> events.POSITION_SHIFT & 3
            record, found = (own, second, third)[position], asker | flags >> _LONG_SHIFTS[position] & 1
            if flags & INHERITED:
                write(record, blob, ms, found, now)
                requested_bytes += 0 if traits & KIND_BITS else size
            elif not (read(record, found, now) or (position and read(own, traits, now))):
                write(own, blob, ms, traits, now)
                lost_manifests[scope] += traits & KIND_BITS == MANIFEST
        elif traits & KIND_BITS:
            write(own, blob, ms, traits, now)
        else:
            requested_bytes += size
            blind = lost_manifests and lost_manifests.get(scope)
            if blind:
                lost_manifests[scope] -= 1
            if not (flags & events.REPLACED or (blind and flags & events.NEEDS_MANIFEST)) and (
                read(own, traits, now)
                or (second and read(second, asker | flags >> events.SECOND_LONG_SHIFT & 1, now))
                or (third and read(third, asker | flags >> events.THIRD_LONG_SHIFT & 1, now))
            ):
                if blind:
                    lost_ms += ms * PREPROCESS_SHARE
            else:
                misses += 1
                missed_bytes += size
                lost_ms += ms
                write(own, blob, ms, traits, now)
    unstored = workload.unstored
    return Outcome(workload.requests + unstored, misses + unstored, requested_bytes, missed_bytes, lost_ms)

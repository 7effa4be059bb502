"""A trace made ready for replay: records and blobs are numbered from 1, and events lie in columns."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from cacheserver.eviction.traits import KIND_BITS
from cacheserver.telemetry import events

# A flag of our own: the hit is on a record that the trace never saw stored. It was stored before the trace
# began, or by another replica.
INHERITED = 1 << 15


class Workload:
    def __init__(self, trace: Iterable[tuple[int, ...]], from_server: bool = True) -> None:
        self.from_server = from_server  # If not, there are no compile times and no blocks on a disk.
        self.times, self.flags = array("d"), array("H")
        self.scopes, self.blobs, self.sizes, self.compile_ms = (array("I") for _ in range(4))
        self.chain = (array("I"), array("I"), array("I"))  # The key's record in each scope, or 0.
        self.blob_sizes: dict[int, int] = {}
        self.unstored = 0  # Compiles that no client uploaded.
        self.requests = 0  # For results.
        self.timed = 0  # Those with a compile time.
        self.stores = self.stored_ms = 0  # Of results: what the recorded server missed.
        self.s3_hits = self.inherited = 0
        self.records = self._fill(trace)
        self.unstored = max(self.unstored, 0)
        self.has_times = from_server and self.timed > 0
        self.working_set = sum(self.blob_sizes.values())
        self.seconds = self.times[-1] - self.times[0] if self.times else 0.0

    def _fill(self, trace: Iterable[tuple[int, ...]]) -> int:
        records: dict[int, int] = defaultdict(count(1).__next__)
        blobs: dict[int, int] = defaultdict(count(1).__next__)
        known: set[int] = set()
        latest = 0
        for stamp, key, digest, size, compile_ms, own, second, third, _ in trace:
            flags, action, blob = stamp & 0xFFFF, stamp & events.ACTION_BITS, 0
            if action == events.UNSTORED:
                self.unstored += size - compile_ms
                continue
            key <<= 32
            chain = records[key | own], second and records[key | second], third and records[key | third]
            record = chain[flags >> events.POSITION_SHIFT & 3]
            if record not in known:
                known.add(record)
                if action == events.HIT:
                    flags |= INHERITED
                    self.inherited += 1
            if action != events.DELETED:
                blob = blobs[digest]
                self.blob_sizes.setdefault(blob, size)
                self.s3_hits += flags & events.FROM_S3 > 0
                if not flags & KIND_BITS:
                    self.requests += 1
                    self.timed += compile_ms > 0
                    self.stores += action == events.STORED
                    self.stored_ms += compile_ms * (action == events.STORED)
            if stamp > latest:  # A clock may be set back.
                latest = stamp
            self.times.append((latest >> 16) / 1000)
            self.flags.append(flags)
            self.scopes.append(own)
            self.blobs.append(blob)
            self.sizes.append(size)
            self.compile_ms.append(compile_ms)
            self.chain[0].append(chain[0])
            self.chain[1].append(chain[1])
            self.chain[2].append(chain[2])
        return len(records)

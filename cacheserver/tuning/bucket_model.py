"""The bucket, as the simulator has it: an entry lasts one lifetime from when it was last written."""

from cacheserver.eviction.traits import LONG_LIVED
from cacheserver.tuning.workload import Workload

MONTH = 30 * 86400

# S3 Standard in us-east-1, in US dollars.
GIB_MONTH_PRICE = 0.023
PUT_PRICE = 0.005 / 1000  # A listing costs the same.

# How often the server seals a pack of each class, and lists the bucket.
SEAL_SECONDS = 4
FOLLOW_SECONDS = 3


class BucketModel:
    def __init__(self, workload: Workload, lifetime: float) -> None:
        self._lifetime = lifetime
        self._sizes = workload.blob_sizes
        self._seconds = max(workload.seconds, 1)
        self._blob_of_record = [0] * (workload.records + 1)
        self._written_at = [0.0] * (workload.records + 1)
        self._sealed_at = [0.0, 0.0]
        self._open_blobs: tuple[set[int], set[int]] = set(), set()
        self._packs = self._written_bytes = 0

    def read(self, record: int, traits: int, now: float) -> bool:
        blob, age = self._blob_of_record[record], now - self._written_at[record]
        if not blob or age > self._lifetime:
            return False
        if age >= self._lifetime / 2:
            self.write(record, blob, 0, traits, now)
        return True

    def write(self, record: int, blob: int, compile_ms: int, traits: int, now: float) -> None:
        self._blob_of_record[record], self._written_at[record] = blob, now
        long_lived = traits & LONG_LIVED
        if now >= self._sealed_at[long_lived]:
            self._sealed_at[long_lived] = now + SEAL_SECONDS
            self._open_blobs[long_lived].clear()
            self._packs += 1
        if blob not in self._open_blobs[long_lived]:  # Blobs are shared only within a pack.
            self._open_blobs[long_lived].add(blob)
            self._written_bytes += self._sizes[blob]

    def delete(self, record: int) -> None:
        self._blob_of_record[record] = 0

    @property
    def size(self) -> int:
        """What the bucket settles at if writes go on at this rate."""
        return round(self._written_bytes / self._seconds * self._lifetime)

    @property
    def monthly_cost(self) -> float:
        """Storage, PUTs and one replica's listings. GETs depend on the disk, and cost a twelfth of a PUT."""
        requests = MONTH * (self._packs / self._seconds + 1 / FOLLOW_SECONDS)
        return self.size / 2**30 * GIB_MONTH_PRICE + requests * PUT_PRICE

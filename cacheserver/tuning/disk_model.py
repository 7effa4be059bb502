"""The server's disk, as the simulator has it: records, the blobs that they share, and the real evictor."""

from dataclasses import dataclass

from cacheserver.eviction.evictor import Evictor
from cacheserver.eviction.policy import fetch_ms
from cacheserver.eviction.traits import LONG_LIVED, SHARED
from cacheserver.local import budget
from cacheserver.settings.server import Settings
from cacheserver.tuning.reference_policies import REFERENCE_POLICIES, Fifo
from cacheserver.tuning.workload import Workload

# What the data directory takes besides blobs and the reserve, estimated from the index's schema.
_BLOCK = 4096
_EMPTY_BYTES = 30 * _BLOCK  # Its folders, and an empty index.
_RECORD_BYTES = 320  # In the index.
_BLOB_BYTES = 190 + budget.STATE_BYTES_PER_BLOB  # In the index and in its folder.


def _room(size: int) -> int:
    return size - budget.reserve(Settings(disk_size=size)) - _EMPTY_BYTES


def size_for_all(workload: Workload) -> int:
    """A disk size at which next to nothing is evicted."""
    if not workload.from_server:
        return workload.working_set
    return (
        (workload.working_set + len(workload.blob_sizes) * (_BLOCK // 2 + _BLOB_BYTES + _RECORD_BYTES))
        * 17
        // 16
    )


@dataclass(frozen=True)
class Setup:
    policy: str
    size: int
    backed: bool = False
    short_share: float = 0.5


class DiskModel:
    def __init__(self, workload: Workload, setup: Setup) -> None:
        self._backed = setup.backed
        self._sizes = workload.blob_sizes
        if workload.from_server:
            self._block, self._record_bytes, self._blob_bytes = _BLOCK, _RECORD_BYTES, _BLOB_BYTES
            self._free = self._room = _room(setup.size)
        else:
            self._block, self._record_bytes, self._blob_bytes = 1, 0, 0
            self._free = self._room = setup.size
        self._blob_of_record = [0] * (workload.records + 1)
        self._records_of: dict[int, list[int]] = {}
        self._slot_of = [0] * (len(workload.blob_sizes) + 1)
        self._blob_of_slot = [0]
        self._spare_slots: list[int] = []
        self._evictor: Evictor | Fifo = (
            REFERENCE_POLICIES[setup.policy](self._room, self._blob_of_slot)
            if setup.policy in REFERENCE_POLICIES
            else Evictor(setup.policy, setup.size, backed=setup.backed, short_share=setup.short_share)
        )
        self.fetches = 0
        self.fetch_ms = 0.0

    def read(self, record: int, traits: int, now: float) -> bool:
        blob = self._blob_of_record[record]
        if not blob:
            return False
        if slot := self._slot_of[blob]:
            self._evictor.hit(slot, traits, now)
        else:
            self.fetches += 1
            self.fetch_ms += fetch_ms(self._sizes[blob])
            self._admit(blob, 0, traits, now)
        return True

    def write(self, record: int, blob: int, compile_ms: int, traits: int, now: float) -> None:
        if slot := self._slot_of[blob]:
            self._evictor.hit(slot, traits | SHARED, now)
        elif not self._admit(blob, compile_ms, traits, now) and not self._backed:
            return
        if self._blob_of_record[record] != blob:
            self.delete(record)
            self._blob_of_record[record] = blob
            self._records_of.setdefault(blob, []).append(record)
            self._free -= self._record_bytes

    def delete(self, record: int) -> None:
        blob = self._blob_of_record[record]
        if not blob:
            return
        self._blob_of_record[record] = 0
        self._free += self._record_bytes
        self._records_of[blob].remove(record)
        if not self._records_of[blob]:
            del self._records_of[blob]
            if slot := self._slot_of[blob]:
                self._evictor.remove(slot)
                self._release(slot)

    def _on_disk(self, blob: int) -> int:
        return -(-self._sizes[blob] // self._block) * self._block or self._block

    def _admit(self, blob: int, compile_ms: int, traits: int, now: float) -> bool:
        size = self._on_disk(blob)
        if size > self._room:
            return False
        while self._free < size:
            victim = self._evictor.evict(now, (), 0 if traits & LONG_LIVED else size)
            if victim is None:
                return False
            gone = self._release(victim[0])
            if not self._backed:
                for record in self._records_of.pop(gone):
                    self._blob_of_record[record] = 0
                    self._free += self._record_bytes
        if not self._spare_slots:
            self._spare_slots.append(len(self._blob_of_slot))
            self._blob_of_slot.append(0)
        slot = self._slot_of[blob] = self._spare_slots.pop()
        self._blob_of_slot[slot] = blob
        self._free -= size + self._blob_bytes
        self._evictor.add(slot, size, compile_ms, traits, now)
        return True

    def _release(self, slot: int) -> int:
        blob = self._blob_of_slot[slot]
        self._slot_of[blob] = 0
        self._spare_slots.append(slot)
        self._free += self._on_disk(blob) + self._blob_bytes
        return blob

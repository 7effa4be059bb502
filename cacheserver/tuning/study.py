"""Replays a workload for each policy, size and S3 lifetime."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

from cacheserver.tuning.bucket_model import BucketModel
from cacheserver.tuning.disk_model import DiskModel, Setup, size_for_all
from cacheserver.tuning.replay import Outcome, replay
from cacheserver.tuning.workload import Workload

DAY = 86400
LIFETIME = "s3-ttl"  # In place of a policy, in a row about the bucket.

_LIFETIME_DAYS = (1, 3, 7, 14, 30, 60, 90)
_WORTH_PROCESSES = 1_000_000  # Events, over all replays.
_shared: list[Workload] = []  # In a worker process.


@dataclass(frozen=True)
class Row:
    policy: str
    size: int
    outcome: Outcome
    fetches: int = 0  # From S3, of what the disk did not have.
    fetch_ms: float = 0
    lifetime: float = 0
    monthly_cost: float = 0


@dataclass(frozen=True)
class Study:
    workload: Workload
    backed: bool
    unlimited: Row
    disks: list[Row]
    buckets: list[Row]
    current: Row | None = (
        None  # The disk as the server last ran, if the trace says how. It may be among `disks`.
    )
    current_bucket: Row | None = None

    @property
    def all_disks(self) -> list[Row]:
        """With today's, by size."""
        return sorted(dict.fromkeys(filter(None, (*self.disks, self.current))), key=lambda row: row.size)

    @property
    def all_buckets(self) -> list[Row]:
        rows = dict.fromkeys(filter(None, (*self.buckets, self.current_bucket)))
        return sorted(rows, key=lambda row: row.lifetime)

    def loss(self, row: Row) -> float:
        """What to keep low: milliseconds, or misses for a trace with no compile times."""
        if self.workload.has_times:
            return row.outcome.compile_ms + row.fetch_ms
        return row.outcome.misses + row.fetches


def usual_sizes(workload: Workload) -> list[int]:
    """Powers of two, up to one that holds everything."""
    top = max(size_for_all(workload).bit_length(), 20)
    return [1 << power for power in range(max(top - 6, 20), top + 1)]


def usual_lifetimes(workload: Workload) -> list[float]:
    """Nothing expires in a replay that is shorter than the lifetime, so those say nothing."""
    return [days * DAY for days in _LIFETIME_DAYS if days * DAY < workload.seconds]


def run(workload: Workload, job: Setup | float) -> Row:
    """One replay: of a disk, or of a bucket with this lifetime."""
    if isinstance(job, Setup):
        disk = DiskModel(workload, job)
        outcome = replay(workload, disk)
        return Row(job.policy, job.size, outcome, disk.fetches, disk.fetch_ms)
    bucket = BucketModel(workload, job)
    outcome = replay(workload, bucket)
    return Row(LIFETIME, bucket.size, outcome, lifetime=job, monthly_cost=bucket.monthly_cost)


def study(
    workload: Workload,
    setups: Sequence[Setup],
    lifetimes: Sequence[float] = (),
    step_done: Callable[[], object] = lambda: None,
    current: Setup | None = None,
    current_lifetime: float | None = None,
) -> Study:
    """Takes up to three steps more than there are setups and lifetimes."""
    everything = Setup("fifo", 1 << 62)
    wanted: list[Setup | float | None] = [everything, *setups, *lifetimes, current, current_lifetime]
    jobs, rows = list(dict.fromkeys(filter(None, wanted))), {}
    for job, row in zip(jobs, _run_all(workload, jobs), strict=True):
        rows[job] = row
        step_done()
    return Study(
        workload,
        setups[0].backed,
        unlimited=replace(rows[everything], policy="unlimited", size=workload.working_set),
        disks=[rows[setup] for setup in setups],
        buckets=[rows[lifetime] for lifetime in lifetimes],
        current=rows[current] if current else None,
        current_bucket=rows[current_lifetime] if current_lifetime else None,
    )


def _run_all(workload: Workload, jobs: list[Setup | float]) -> Iterator[Row]:
    # Half of the cores, since the server may be running beside this.
    workers = min((os.cpu_count() or 1) // 2, 8)
    if workers < 2 or len(jobs) * len(workload.times) < _WORTH_PROCESSES:
        yield from (run(workload, job) for job in jobs)
    else:
        with ProcessPoolExecutor(workers, initializer=_share, initargs=(workload,)) as pool:
            yield from pool.map(_run_shared, jobs)


def _share(workload: Workload) -> None:
    _shared.append(workload)


def _run_shared(job: Setup | float) -> Row:
    return run(_shared[0], job)

"""What eviction costs with a million entries, and how fast the simulator replays a million requests.

Times are this thread's CPU time, so that other work on the machine matters less.
"""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from random import Random
from time import thread_time

import psutil

from cacheserver.eviction.evictor import POLICIES, Evictor
from cacheserver.eviction.traits import traits
from cacheserver.model.records import Kind
from cacheserver.model.uses import Use
from cacheserver.telemetry.trace import TraceWriter
from cacheserver.tuning.disk_model import Setup
from cacheserver.tuning.reader import TraceReader
from cacheserver.tuning.reference_policies import REFERENCE_POLICIES
from cacheserver.tuning.study import run
from cacheserver.tuning.workload import Workload
from testbed.workloads.jobs import chain_of, write_trace
from testbed.workloads.shapes import SHAPES

MILLION = 1_000_000
TRAITS = [
    traits(kind, ref_kind, long_lived)
    for kind in (Kind.RESULT, Kind.MANIFEST)
    for ref_kind, long_lived in [("default", True), ("branch", True), ("pull", False), ("queue", False)]
]


def timed(steps):
    """(the whole time in seconds, the longest step in milliseconds)"""
    start = last = thread_time()
    longest = 0
    for _ in steps:
        now = thread_time()
        longest, last = max(longest, now - last), now
    return last - start, 1000 * longest


def blob(slot):
    return 4096 << slot * 7 % 9, 100 << slot * 11 % 13, TRAITS[slot * 5 % 8]


def churn(evictor, random):
    """Steps of the size that the server takes: it evicts 16 blobs before it lets others run."""
    for now in range(MILLION, MILLION + 20_000):
        for _ in range(16):
            slot, _ = evictor.evict(now, (), 0)
            evictor.add(slot, *blob(random.getrandbits(16)), now)
            for _ in range(3):
                evictor.hit(random.randint(1, MILLION), random.choice(TRAITS), now)
        yield


def with_a_million(policy):
    def new():
        return Evictor(policy, 1 << 40, backed=False, short_share=0.5)

    def rows():
        return ((slot, *blob(slot), slot * 7919 % MILLION) for slot in range(1, MILLION + 1))

    before, evictor = psutil.Process().memory_info().rss, new()
    _, first_load = timed(evictor.load(rows(), None))
    _, evicting = timed(churn(evictor, Random(0)))
    _, pinned = timed(evictor.evict(2 * MILLION, range(MILLION + 1), 0) for _ in range(20))
    memory = psutil.Process().memory_info().rss - before
    pieces = []
    _, saving = timed(map(pieces.append, evictor.snapshot()))
    saved = b"".join(pieces)
    seconds, loading = timed(new().load(rows(), saved))
    return (
        f"  {policy:7} longest pause: evicting {evicting:.1f} ms, all pinned {pinned:.1f} ms, "
        f"saving {saving:.1f} ms, loading {max(loading, first_load):.1f} ms; load {seconds:.1f} s; "
        f"memory {memory / 2**20:.0f} MiB; state {len(saved) / 2**20:.0f} MiB"
    )


def replay_speed(folder):
    write_trace(SHAPES["matrix"]._replace(files=200), 1, folder)
    start = thread_time()
    workload = Workload(islice(TraceReader(folder), MILLION))
    print(f"{len(workload.times):,} requests, manifests included (target: under 10 s for each replay)")
    print(f"  reading, once: {thread_time() - start:.1f} s")
    for policy in (*POLICIES, *REFERENCE_POLICIES):
        start = thread_time()
        run(workload, Setup(policy, workload.working_set // 10))
        print(f"  {policy:7} {thread_time() - start:.1f} s", flush=True)


def recording_speed(folder):
    writer = TraceWriter(folder, 64 << 20)
    chain, key = chain_of("12.4", "refs/pull/1"), "ab/" + "c" * 38
    uses = [Use(1.7e9, chain, "ccache", key, Kind.RESULT, os.urandom(32), 1, 1, 1, position=1)] * 100
    start = thread_time()
    for _ in range(MILLION // len(uses)):
        writer.hits(uses)
    print(f"Recording the trace: {thread_time() - start:.1f} µs for each request")


def main():
    print("A million entries (target: no pause over 20 ms)")
    for policy in POLICIES:
        with ProcessPoolExecutor(1) as pool:  # A process each, so that its memory is its own.
            print(pool.submit(with_a_million, policy).result(), flush=True)
    for measure in (replay_speed, recording_speed):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))


if __name__ == "__main__":
    main()

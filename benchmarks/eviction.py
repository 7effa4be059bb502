"""How much compile time each policy loses, on generated workloads or on recorded traces.

    python -m benchmarks.eviction                       # seeds that no policy was tuned on
    python -m benchmarks.eviction --trace FOLDER
    python -m benchmarks.eviction --trace cloudPhysicsIO.oracleGeneral.bin --published

The figures are counts, and the same on any machine.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from cacheserver.eviction.evictor import DEFAULT_POLICY, POLICIES
from cacheserver.protocol.units import format_size
from cacheserver.tuning.disk_model import Setup
from cacheserver.tuning.reference_policies import REFERENCE_POLICIES
from cacheserver.tuning.study import run, study
from cacheserver.tuning.tables import HOUR_MS
from testbed.workloads.jobs import load, write_trace
from testbed.workloads.shapes import SHAPES

SHARES = (0.1, 0.2, 0.3, 0.5)  # Of the working set: every distinct blob in the trace.
OTHERS = [policy for policy in (*reversed(POLICIES), *REFERENCE_POLICIES) if policy != "lru"]

# libCacheSim's miss counts for its CloudPhysics sample, and how far ours may be from them.
PUBLISHED_SIZES = (128 << 20, 512 << 20, 1024 << 20)
PUBLISHED = {
    "lru": ((93_374, 81_722, 71_704), 0),
    "fifo": ((93_403, 84_025, 72_140), 0),
    "sieve": ((91_699, 76_707, 64_376), 0),
    "s3fifo": ((89_307, 76_791, 70_355), 0.002),
    "gdsf": ((89_068, 70_488, 58_721), 0.002),
}


def generated(name, seed):
    with tempfile.TemporaryDirectory() as folder:
        write_trace(SHAPES[name], seed, Path(folder))
        return load(Path(folder))


def check_published(workload):
    agree = True
    for policy, (counts, tolerance) in PUBLISHED.items():
        for size, count in zip(PUBLISHED_SIZES, counts, strict=True):
            misses = run(workload, Setup(policy, size)).outcome.misses
            agree &= abs(misses - count) <= tolerance * count
            print(
                f"{policy:7} {format_size(size):>8}  ours {misses:,}  published {count:,}  {misses - count:+}"
            )
    return agree


def compare(name, workloads, others, backed):
    """A line for each size, summed over the workloads. The worst case is one workload's."""
    policies = ["lru", *others]
    lost = {(share, policy): [] for share in SHARES for policy in policies}
    bound = 0
    for workload in workloads:
        found = study(
            workload, [Setup(policy, int(share * workload.working_set), backed) for share, policy in lost]
        )
        # With S3 behind the disk, compile time is the same for all, and only fetching differs.
        bound += 0 if backed else found.loss(found.unlimited)
        for losses, row in zip(lost.values(), found.disks, strict=True):
            losses.append(row.fetch_ms if backed else found.loss(row))
    for share in SHARES:
        lru, ours = lost[share, "lru"], lost[share, DEFAULT_POLICY]
        cells = [
            f"{sum(lru) / HOUR_MS:.3f}",
            change(bound, sum(lru)),
            *(change(sum(lost[share, policy]), sum(lru)) for policy in others),
            change(*max(zip(ours, lru, strict=True), key=lambda pair: pair[0] / (pair[1] or 1))),
            change(sum(ours) - bound, sum(lru) - bound),
        ]
        print(f"| {name} | {share:.0%} | {' | '.join(cells)} |", flush=True)


def change(new, old):
    return f"{new / old - 1:+.1%}" if old > 0 else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trace", type=Path)
    parser.add_argument("--published", action="store_true", help="compare with libCacheSim's miss counts")
    parser.add_argument("--workloads", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13])
    parser.add_argument("--quick", action="store_true", help="only LRU and the default")
    parser.add_argument("--s3", action="store_true", help="with S3 behind the disk: hours spent fetching")
    arguments = parser.parse_args()
    if arguments.published:
        if not arguments.trace:
            parser.error("--published needs --trace")
        sys.exit(0 if check_published(load(arguments.trace)) else "the counts differ")
    others = [DEFAULT_POLICY] if arguments.quick else OTHERS
    heads = ["workload", "disk", "lru, hours", "unlimited", *others, "worst seed", "caused by eviction"]
    print(f"Against LRU. The last two columns are {DEFAULT_POLICY}'s.\n")
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    if arguments.trace:
        compare(arguments.trace.name, [load(arguments.trace)], others, arguments.s3)
    else:
        for name in arguments.workloads:
            compare(name, (generated(name, seed) for seed in arguments.seeds), others, arguments.s3)


if __name__ == "__main__":
    main()

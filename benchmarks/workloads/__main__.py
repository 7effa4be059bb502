"""Writes a workload's trace, for `cacheserver tune`."""

import argparse
from pathlib import Path

from testbed.workloads.jobs import write_trace
from testbed.workloads.shapes import SHAPES

parser = argparse.ArgumentParser(prog="python -m benchmarks.workloads", description=__doc__)
parser.add_argument("workload", choices=SHAPES)
parser.add_argument("out", type=Path, help="a new folder")
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()
if arguments.out.exists():
    parser.error(f"{arguments.out} exists: name a new folder")
write_trace(SHAPES[arguments.workload], arguments.seed, arguments.out)

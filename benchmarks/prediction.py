"""What `cacheserver tune` predicts, beside what a live server does: `python -m benchmarks.prediction`.

Real jobs compile with gcc through the wrapper, so the trace has the launcher's receipts, pieces and results,
and the wrapper's prefetch. Each prediction is made twice: from the server's own trace, and from that of a
server that never evicted.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.figures import Figure, report
from cacheserver.tuning.disk_model import Setup
from cacheserver.tuning.study import run as replay
from testbed.jobs import clean_environment, run
from testbed.processes import Minio, Server, loopback_aws_environment, wait_for
from testbed.tools import SCRIPTS
from testbed.workloads.jobs import load

JOBS, FILES = 40, 25
DISK = 32 << 20
POLICY = "payoff"
_VARIANT_WEIGHTS = 8, 5, 3, 2, 1, 1
_HEADERS = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "pthread", "signal"))


class Live(NamedTuple):
    hit_rate: float
    fetches: float


def source(*name: int) -> str:
    """Its object takes 80 to 560 KB once it is compressed."""
    data = Random(repr(name)).randbytes(Random(name[1]).randrange(80_000, 560_000))
    return f'{_HEADERS}const char data[] = "{data.hex()}";\n'


def build_all(server: Server, checkout: Path) -> Live:
    """Each job builds one of several variants. A third are pull requests, and half edit a file."""
    chance, edits = Random(1), [0] * FILES
    (checkout / ".git").mkdir(parents=True, exist_ok=True)
    for job in range(JOBS):
        (variant,) = chance.choices(range(len(_VARIANT_WEIGHTS)), _VARIANT_WEIGHTS)
        edits[chance.randrange(FILES)] += job % 2
        for number, edit in enumerate(edits):
            (checkout / f"{number}.c").write_text(source(variant, number, edit))
        branch = f"refs/pull/{job // 9}" if job % 3 == 2 else "main"
        wrapper = [
            SCRIPTS / "cacheclient",
            "run",
            "--server",
            server.url,
            "--project",
            "p",
            "--branch",
            branch,
        ]
        command = f'for n in $(seq 0 {FILES - 1}); do "$CMAKE_C_COMPILER_LAUNCHER" gcc -c $n.c; done'
        run(
            [*wrapper, "--job-name", f"v{variant}", "--", "sh", "-ec", command], checkout, clean_environment()
        )
        wait_for(lambda: not server.metric("s3_backlog_bytes"), interval=0.3)
    hits = sum(job["hits"] for job in json.loads(server.get("/api/v1/status").body)["jobs"])
    live = Live(100 * hits / (JOBS * FILES), server.metric("s3_fetches_total"))
    server.stop()
    return live


def measure(folder: Path, minio: Minio) -> Iterator[Figure]:
    with Server(folder / "roomy") as roomy:
        build_all(roomy, folder / "checkout")
    bucket = "--s3-url", f"s3://{minio.new_bucket()}", "--s3-endpoint", minio.url
    for name, options in (("without S3", ()), ("with S3", bucket)):
        with Server(
            folder / name, "--disk-size", DISK, "--eviction", POLICY, "--memory-size=0", *options
        ) as small:
            live = build_all(small, folder / "checkout")
        for whose, server in (("its own trace", small), ("a roomy server's", roomy)):
            row = replay(load(server.data), Setup(POLICY, DISK, backed=bool(options)))
            rate = 100 * (1 - row.outcome.misses / row.outcome.requests)
            yield Figure(f"Hit rate {name}, from {whose}", rate, "%", "live", live.hit_rate, "cost")
            if options:
                yield Figure(f"Fetches from S3, from {whose}", row.fetches, "", "live", live.fetches, "cost")


if __name__ == "__main__":
    os.environ.update(loopback_aws_environment())
    with tempfile.TemporaryDirectory() as name, Minio(Path(name, "minio")) as minio:
        report("prediction", list(measure(Path(name), minio)))

"""Whether hits a second grow with the replicas on one bucket. It needs two cores.

All replicas are pinned to one core, whose time is cut into four turns. Each replica runs in one turn and is
stopped in the others, so it has a quarter of a core however many there are. wrk and MinIO have the other
core. Each replica also takes stores, so that each has more to follow as their number grows.

This shows what replicas cost each other through the bucket. It says nothing about a network, a load
balancer, or the limits of a real S3.
"""

import contextlib
import itertools
import os
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import load
from benchmarks.figures import Figure, report
from testbed.entries import ccache_entry, ccache_key, noise
from testbed.processes import Minio, Server, loopback_aws_environment, wait_for

TURNS = 4
COUNTS = (1, 2, 4)
_TURN_SECONDS = 0.025
_SECONDS, _ROUNDS = 8, 3
_ENTRIES, _ENTRY_SIZE = 200, 64 << 10
_STORES_A_SECOND = 5  # For each replica.


def path_of(name: object) -> str:
    return f"/cache/p/cpu/main/{ccache_key(name)}"


def store(replica: Server, name: object) -> None:
    if replica.put(path_of(name), ccache_entry(noise(name, _ENTRY_SIZE))).status != 201:
        raise RuntimeError("a store was refused")


@contextlib.contextmanager
def in_turns(replicas: list[Server]) -> Iterator[None]:
    done = threading.Event()

    def take_turns() -> None:
        for turn in itertools.cycle(range(TURNS)):
            for replica in replicas[turn : turn + 1]:
                replica.process.send_signal(signal.SIGCONT)
            if done.wait(_TURN_SECONDS):
                return
            for replica in replicas[turn : turn + 1]:
                replica.process.send_signal(signal.SIGSTOP)

    for replica in replicas:
        replica.process.send_signal(signal.SIGSTOP)
    thread = threading.Thread(target=take_turns)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        for replica in replicas:
            replica.process.send_signal(signal.SIGCONT)


def hits_a_second(replicas: list[Server], paths: list[str]) -> float:
    def keep_storing(replica: Server) -> None:
        started = time.monotonic()
        for number in range(_SECONDS * _STORES_A_SECOND):
            time.sleep(max(started + number / _STORES_A_SECOND - time.monotonic(), 0))
            store(replica, (replica.port, started, number))

    with in_turns(replicas), ThreadPoolExecutor(2 * len(replicas)) as threads:
        stores = threads.map(keep_storing, replicas)
        reads = list(threads.map(lambda replica: load.read(replica, paths, _SECONDS), replicas))
        list(stores)
    return sum(each.per_second for each in reads)


def main() -> None:
    os.environ.update(loopback_aws_environment())
    replica_core, other_core, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {other_core})
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as running:
        minio = running.enter_context(Minio(Path(name, "minio")))
        bucket = "--s3-url", f"s3://{minio.new_bucket()}", "--s3-endpoint", minio.url
        replicas = [Server(Path(name, str(number)), *bucket) for number in range(max(COUNTS))]
        for replica in replicas:
            replica.runner = "taskset", "--cpu-list", replica_core
            running.enter_context(replica)
        paths = list(map(path_of, range(_ENTRIES)))
        for number in range(_ENTRIES):  # The others get them through the bucket.
            store(replicas[0], number)
        for replica, path in itertools.product(replicas, paths):
            wait_for(lambda replica=replica, path=path: replica.get(path).status == 200)
        rates: dict[int, list[float]] = {count: [] for count in COUNTS}
        for _, count in itertools.product(range(_ROUNDS), COUNTS):
            for idle in replicas[count:]:
                idle.process.send_signal(signal.SIGSTOP)
            rates[count].append(hits_a_second(replicas[:count], paths))
            for idle in replicas[count:]:
                idle.process.send_signal(signal.SIGCONT)
            time.sleep(1)  # They catch up.
    one, *more = (statistics.median(rates[count]) for count in COUNTS)
    report(
        "replicas",
        [
            Figure(f"64 KiB hits, {count} replicas of a quarter core", rate, "hits/s", "one", one, "gain")
            for count, rate in zip(COUNTS[1:], more, strict=True)
        ],
    )


if __name__ == "__main__":
    main()

"""The policies against their definitions, written in the slowest and plainest way."""

from random import Random

import pytest

from cacheserver.tuning.disk_model import Setup
from cacheserver.tuning.study import run
from testbed.workloads.jobs import load
from tests.eviction.traces import write_oracle


def fifo(requests, capacity, refresh=False):
    held = []
    for request in requests:
        yield request not in held
        if request not in held:
            held.append(request)
            while sum(size for _, size in held) > capacity:
                held.pop(0)
        elif refresh:
            held.append(held.pop(held.index(request)))


def lru(requests, capacity):
    return fifo(requests, capacity, refresh=True)


def sieve(requests, capacity):
    held, visited, hand = [], set(), 0
    for request in requests:
        yield request not in held
        if request in held:
            visited.add(request)
            continue
        while sum(size for _, size in held) + request[1] > capacity:
            if held[hand] in visited:
                visited.remove(held[hand])
                hand += 1
            else:
                held.pop(hand)
            hand = hand if hand < len(held) else 0
        held.append(request)


def s3fifo(requests, capacity):
    small, main, ghosts, hits = [], [], [], {}

    def total(queue):
        return sum(size for _, size in queue)

    def evict():
        while small and total(main) <= 0.9 * capacity:
            if hits[oldest := small.pop(0)] < 2:
                ghosts.append(oldest)
                while total(ghosts) > 0.9 * capacity:
                    ghosts.pop(0)
                return
            hits[oldest] = 0
            main.append(oldest)
        while hits[oldest := main.pop(0)]:
            hits[oldest] -= 1
            main.append(oldest)

    for request in requests:
        yield request not in small + main
        if request in small + main:
            hits[request] = min(hits[request] + 1, 3)
            continue
        while total(small + main) + request[1] > capacity:
            evict()
        hits[request] = 0
        (main if request in ghosts else small).append(request)
        if request in ghosts:
            ghosts.remove(request)


def gdsf(requests, capacity):
    score, uses, floor = {}, {}, 0
    for request in requests:
        yield request not in score
        uses[request] = uses[request] + 1 if request in score else 1
        while request not in score and sum(size for _, size in score) + request[1] > capacity:
            floor = score.pop(min(score, key=score.get))
        score[request] = floor + uses[request] / request[1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("capacity", [10_000, 60_000])
@pytest.mark.parametrize("model", [lru, fifo, sieve, s3fifo, gdsf])
def test_the_simulator_agrees_with_the_definition(model, capacity, seed, tmp_path):
    random = Random(seed)
    objects = [(name, random.randint(200, 3000)) for name in range(150)]
    requests = random.choices(objects, [1 / (rank + 5) for rank in range(150)], k=2000)
    workload = load(write_oracle(tmp_path / "t.oracleGeneral.bin", requests))
    rounding = 0.02 if model is gdsf else 0
    expected = pytest.approx(sum(model(requests, capacity)), rel=rounding)
    assert run(workload, Setup(model.__name__, capacity)).outcome.misses == expected

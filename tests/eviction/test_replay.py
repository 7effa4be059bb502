import os
from pathlib import Path

import pytest

from cacheserver.eviction.evictor import DEFAULT_POLICY
from cacheserver.model.records import Kind
from cacheserver.tuning import study
from cacheserver.tuning.disk_model import Setup
from cacheserver.tuning.study import DAY, run
from testbed.workloads.jobs import load, write_trace
from testbed.workloads.shapes import SHAPES
from tests.eviction.traces import PULL, START, use

MIB = 1 << 20
ROOMY, SMALL = Setup("lru", 1 << 40), Setup("lru", 4 * MIB)


def misses(recording, job):
    return run(recording.workload(), job).outcome.misses


def push_out(recording):
    """Four misses, after which SMALL holds nothing older."""
    for number in range(4):
        recording.store(f"filler {number}", size=MIB, ms=0)


def test_a_pull_request_reads_main_and_main_does_not_read_it(recording):
    recording.store("a")
    recording.store("a", PULL)  # The recorded server had lost it.
    recording.store("a", cuda="12.4")
    recording.store("b", PULL)
    recording.store("b")
    assert misses(recording, ROOMY) == 4


def test_what_a_pull_request_compiles_again_does_not_help_main(recording):
    recording.store("a", ms=700)
    push_out(recording)
    recording.hit("a", PULL, position=1, ms=700)
    recording.hit("a", PULL, position=1, ms=700)
    recording.hit("a", ms=700)
    outcome = run(recording.workload(), SMALL).outcome
    assert (outcome.requests, outcome.misses, outcome.compile_ms) == (8, 7, 2100)
    assert outcome.requested_bytes - outcome.missed_bytes == 4096


def test_a_shared_blob_takes_room_once(recording):
    for action in recording.store, recording.hit:
        for number in range(10):
            action(f"key {number}", blob="same", size=MIB)
    assert misses(recording, SMALL) == 10


def test_a_replaced_manifest_frees_its_room_and_is_no_request(recording):
    recording.store("a")
    for number in range(10):
        recording.store("manifest", blob=f"version {number}", kind=Kind.MANIFEST, size=MIB)
    recording.hit("a")
    outcome = run(recording.workload(), SMALL).outcome
    assert (outcome.requests, outcome.misses) == (2, 1)


@pytest.mark.parametrize(
    ("cuda", "tool", "missed", "lost_ms"),
    [("12.4", "ccache", 6, 2000), ("cpu", "cacheclient", 6, 2000), ("cpu", "ccache", 5, 1040)],
)
def test_a_lost_manifest_costs_a_compile_or_for_ccache_without_cuda_preprocessing(
    recording, cuda, tool, missed, lost_ms
):
    recording.store("manifest", cuda=cuda, tool=tool, kind=Kind.MANIFEST)
    push_out(recording)
    recording.store("a", cuda=cuda, tool=tool)
    recording.hit("manifest", cuda=cuda, tool=tool, kind=Kind.MANIFEST)
    recording.hit("a", cuda=cuda, tool=tool)
    outcome = run(recording.workload(), SMALL).outcome
    assert (outcome.misses, outcome.compile_ms) == (missed, lost_ms)


def test_misses_that_no_size_prevents(recording):
    recording.store("raced")
    recording.store("raced", replaced=True)
    recording.writer.deleted(START, use("raced").chain, "raced")
    recording.store("raced")
    recording.writer.missed(START, use("a").chain, "ccache", Kind.RESULT, 5)
    assert misses(recording, ROOMY) == 8


def test_a_miss_and_its_store_count_once_with_a_flush_between(recording):
    recording.writer.missed(START, use("a").chain, "other", Kind.RESULT, 1)
    recording.writer.flush()
    recording.writer.stored(use("a"))
    assert misses(recording, ROOMY) == 1


def test_what_was_stored_before_the_trace_hits_until_it_is_evicted(recording):
    recording.hit("old", PULL, position=1)
    recording.hit("old")
    push_out(recording)
    recording.hit("old")
    assert (misses(recording, ROOMY), misses(recording, SMALL)) == (4, 5)


def test_with_s3_a_small_disk_costs_a_fetch(recording):
    recording.store("a")
    push_out(recording)
    recording.hit("a")
    recording.hit("a")
    row = run(recording.workload(), Setup("lru", 4 * MIB, backed=True))
    assert (row.outcome.misses, row.fetches, round(row.fetch_ms)) == (5, 1, 30)


def test_the_bucket_keeps_what_is_hit_and_drops_the_rest(recording):
    recording.store("hot", size=1 << 30)
    recording.store("cold", size=0)
    for day in range(6, 31, 6):
        recording.hit("hot", now=day * DAY, size=1 << 30)
    recording.hit("cold", now=30 * DAY, size=0)
    row = run(recording.workload(), 10.0 * DAY)
    assert row.outcome.misses == 3
    assert row.size == 2 << 30  # Written 6 times in 30 days, and each copy stays for 10.
    assert row.monthly_cost == pytest.approx(2 * 0.023 + 4.32, abs=0.001)  # A listing every 3 s is $4.32.


def small_team(folder, seed):
    write_trace(SHAPES["team"]._replace(days=30, files=60), seed, folder)
    return [path.read_bytes() for path in sorted(Path(folder).iterdir())]


def test_a_workload_depends_on_its_seed_alone(tmp_path):
    assert small_team(tmp_path / "a", 5) == small_team(tmp_path / "b", 5) != small_team(tmp_path / "c", 6)


def test_the_default_beats_lru_on_a_tight_disk_in_one_process_or_several(tmp_path, monkeypatch):
    small_team(tmp_path, 5)
    workload = load(tmp_path)
    setups = [Setup(policy, workload.working_set // 10) for policy in ("lru", DEFAULT_POLICY)]
    lru, default = study.study(workload, setups).disks
    assert default.outcome.compile_ms < 0.95 * lru.outcome.compile_ms
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(study, "_WORTH_PROCESSES", 0)
    assert study.study(workload, setups).disks == [lru, default]

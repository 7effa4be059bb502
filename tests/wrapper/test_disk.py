"""The runner's disk is the build's."""

import pytest

from cacheclient.agent.spool import RESERVE
from testbed.entries import noise
from testbed.entries import sccache_key as key
from testbed.processes import wait_for
from testbed.runner import small_disk

MB = 1_000_000


def spooled(job):
    return sum(file.stat().st_size for file in (job.folder / "spool").iterdir())


def test_a_build_that_fits_a_small_disk_fits_it_with_the_cache(runner, gateway):
    """The compiler needs a few megabytes, and the entries are more than the whole disk."""
    sources = runner.large_sources(18, MB)
    with small_disk("16m") as disk:
        gateway.set("refuse")
        job = runner.start(TMPDIR=str(disk))
        job.compile(sources, TMPDIR=str(disk))
        gateway.set(None)
        report = job.stop("--drain-timeout", "60s")
        assert (report["misses"], report["transfers"]["dropped"]) == (18, 0), report["stderr"]
        job = runner.start(TMPDIR=str(disk))
        wait_for(lambda: job.prefetched() >= 36)
        job.compile([*runner.sources("new"), *sources], TMPDIR=str(disk))
        report = job.stop()
        assert (report["hits"], report["warnings"]) == (18, [])


def test_without_disk_the_agents_memory_is_bounded_too(runner, gateway):
    gateway.set("refuse")
    with small_disk("16m") as disk:
        job = runner.start(TMPDIR=str(disk))
        for number in range(10):
            job.put(key(number), bytes(20 * MB))
        assert [job.get(key(number)) is not None for number in range(10)] == [True] * 2 + [False] * 8
        assert spooled(job) == 0
        assert job.stop()["errors"]["runner_disk"] == 8


@pytest.mark.parametrize("held", ["queued", "prefetched"])
def test_disk_is_given_back_when_the_build_needs_it(runner, gateway, held):
    entries = {key(number): noise(number, MB) for number in range(8)}
    with small_disk(RESERVE + 10 * MB) as disk:
        gateway.set(503 if held == "queued" else None, only="PUT ")
        job = runner.start(TMPDIR=str(disk))
        for name, body in entries.items():
            job.put(name, body)
        if held == "prefetched":
            job.stop()
            job = runner.start(TMPDIR=str(disk))
            wait_for(lambda: job.prefetched() == 8)
        assert spooled(job) == 8 * MB
        (disk / "the build's").write_bytes(bytes(10 * MB))
        wait_for(lambda: not list((job.folder / "spool").iterdir()))
        if held == "queued":
            assert job.stop()["transfers"]["dropped"] == 8
        else:
            assert {name: job.get(name) for name in entries} == entries
            assert job.stop()["fault"] is None

"""Replicas on one bucket list the same jobs."""

import json

import pytest

from cacheserver.remote.objects import StoreError
from cacheserver.status import job_list
from testbed.processes import wait_for
from tests.status.events import job, pull
from tests.status.traffic import report_job

DAY = 86400


def names(replica):
    return [each.brief.name for each in replica.replica.history.jobs.kept]


async def end_job(replica, clock, name, project="busy"):
    clock.now += 1
    ended = job(clock(), pull(1, project), name=name, costliest=[{"subject": "a.c"}])
    await replica.replica.add_job(ended, long_lived=False, is_trusted=False)
    await replica.replica.job_exchange.flush()


async def test_replicas_keep_the_same_jobs_and_the_bucket_no_others(new_replica, bucket, clock, monkeypatch):
    monkeypatch.setattr(job_list, "MAX_JOBS", 4)
    replicas = [await new_replica(), await new_replica()]
    await end_job(replicas[0], clock, "quiet", "quiet")
    for number in range(9):
        await end_job(replicas[number % 2], clock, str(number))
    for replica in (*replicas, await new_replica()):
        await replica.replica.job_exchange.exchange()
        assert (names(replica), len(bucket.objects)) == (["quiet", "6", "7", "8"], 4)
    clock.now += 31 * DAY
    await replicas[0].replica.job_exchange.exchange()
    assert not bucket.objects


async def test_a_job_outlasts_an_outage_and_a_kill_and_a_bad_object_hides_no_other(
    new_replica, bucket, clock
):
    first, second = await new_replica(), await new_replica()
    for name in ("damaged", "refused"):
        await end_job(second, clock, name)
    damaged, refused = bucket.objects
    bucket.land(damaged, b"damage")
    first.objects.broken = {"PUT": "error", f"GET {refused}": "error"}
    await end_job(first, clock, "late")
    await first.kill()
    del first.objects.broken["PUT"]
    with pytest.raises(StoreError):
        await (await first.start()).replica.job_exchange.exchange()
    await (fresh := await new_replica()).replica.job_exchange.exchange()
    assert (names(first), names(fresh)) == (["late"], ["refused", "late"])


async def test_a_restarted_replica_shares_later_jobs_or_says_that_it_cannot(new_replica, clock, monkeypatch):
    first = await new_replica()
    first.objects.broken = {"PUT": "error"}
    await end_job(first, clock, "before")
    await first.replica.history.save()
    await first.kill()
    first.objects.broken.clear()
    await end_job(await first.start(), clock, "after")
    await (second := await new_replica()).replica.job_exchange.exchange()
    assert names(second) == ["before", "after"]

    monkeypatch.setattr(first.objects, "put", None)
    with pytest.raises(TypeError):
        await end_job(first, clock, "unshared")
    assert first.replica.measure().s3.problem.startswith("sharing jobs failed")


def test_a_job_s_page_is_on_every_real_replica(start_replica):
    first, second = start_replica(), start_replica()
    job_id = report_job(first, "p/cpu/main", name="linux", hits=3)
    wait_for(lambda: second.get(f"/?job={job_id}").status == 200, timeout=30)
    jobs = [json.loads(each.get("/api/v1/status").body)["jobs"] for each in (first, second)]
    assert jobs[0] == jobs[1]

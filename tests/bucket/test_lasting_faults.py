"""One bad thing stays one bad thing, also when it never goes away. With a fake store and clock."""

import asyncio
import errno
import hashlib
import os
import threading
from dataclasses import replace

import pytest

from cacheserver.model.errors import DiskFullError, UnavailableError
from cacheserver.model.records import Purge
from cacheserver.remote import objects, tier
from cacheserver.remote.catch_up import follower
from cacheserver.remote.objects import StoreError
from cacheserver.remote.packs import uploader
from cacheserver.remote.upkeep import purges
from testbed.entries import ac_key, noise
from tests.bucket.fakes import FakeStore

KEY, DAY, MIB = ac_key("key"), 86400, 1 << 20
PULL = "p/cpu/refs/pull/1"


def named(bucket, kind):
    return [name for name in bucket.objects if f"/{kind}/" in name]


def sent(replica, verb, kind=""):
    return sum(each == verb and kind in name for each, name in replica.objects.requests)


async def publish_each(replica, numbers, clock=None, size=10):
    for number in numbers:
        await replica.put(ac_key(number), noise(number, size))
        await replica.publish()
        if clock:
            clock.now += 1


async def hits(replica, numbers, prefix="p/cpu/main"):
    return [number for number in numbers if await replica.get(ac_key(number), prefix)]


async def restart(replica, **settings):
    await replica.kill()
    replica.settings = replace(replica.settings, **settings)
    await replica.start()


def blob_path(replica, body):
    name = hashlib.sha256(body).hexdigest()
    return replica.store.directory.blobs / name[0] / name


def make_unreadable(path):
    path.unlink()
    path.mkdir()


# Uploading


async def test_a_backlog_larger_than_the_disk_size_is_uploaded_once_and_then_evicted(new_replica):
    replica = await new_replica()
    for number in range(60):
        await replica.put(ac_key(number), noise(number, 100_000))
    await restart(replica, disk_size=2 * MIB)
    await replica.publish()
    assert sum(len(data) for data, _ in replica.objects.bucket.objects.values()) < 61 * 100_000
    await replica.put(KEY, b"new")
    assert replica.store.usage().disk_bytes < 2 * MIB
    assert len(await hits(await new_replica(), range(60))) == 60


async def test_a_pack_that_the_index_cannot_note_is_not_uploaded_again(new_replica, monkeypatch):
    async def full(*_):
        raise DiskFullError("full")

    replica = await new_replica()
    await replica.put(KEY, b"x")
    with monkeypatch.context() as patch:
        patch.setattr(replica.store.catalog, "learn", full)
        for _ in range(3):
            with pytest.raises(DiskFullError):
                await replica.publish()
    await replica.publish()
    assert (sent(replica, "PUT"), await replica.get(KEY)) == (1, b"x")


@pytest.mark.parametrize("fault_passes", [True, False])
async def test_an_unreadable_blob_waits_alone(new_replica, clock, fault_passes):
    replica = await new_replica(memory_size=0)
    for number in range(3):
        await replica.put(ac_key(number), noise(number, 1000))
    make_unreadable(path := blob_path(replica, noise(1, 1000)))
    await replica.remote.drain(3600)
    assert await hits(await new_replica(), range(3)) == [0, 2]
    assert replica.errors("disk_read") > 0 < replica.store.catalog.backlog_size
    if fault_passes:
        path.rmdir()
        path.write_bytes(noise(1, 1000))
    clock.now += uploader.UNREADABLE_SECONDS
    await replica.publish()
    assert await hits(await new_replica(), range(3)) == ([0, 1, 2] if fault_passes else [0, 2])
    assert replica.errors("corrupt_blob") == (not fault_passes)


async def test_a_store_mends_an_unreadable_blob(new_replica):
    replica = await new_replica(memory_size=0)
    await replica.put(KEY, b"entry")
    make_unreadable(blob_path(replica, b"entry"))
    assert await replica.get(KEY) is None
    await replica.put(KEY, b"entry")
    assert await replica.get(KEY) == b"entry"


async def test_a_store_that_fails_does_not_fail_those_in_its_transaction(new_replica):
    replica = await new_replica(memory_size=0)
    (blob_path(replica, b"1") / "in the way").mkdir(parents=True)
    stores = (replica.put(ac_key(number), b"%d" % number) for number in range(3))
    outcomes = await asyncio.gather(*stores, return_exceptions=True)
    assert [type(each) for each in outcomes] == [type(None), IsADirectoryError, type(None)]
    assert await hits(replica, range(3)) == [0, 2]


async def test_a_large_blob_is_renamed_off_the_loop_and_is_safe_from_the_sweep(new_replica, monkeypatch):
    replica, loop = await new_replica(), asyncio.get_running_loop()
    rename, threads, sweeps = os.replace, [], []

    def rename_and_sweep(source, target):
        rename(source, target)
        threads.append(threading.current_thread())
        sweeps.append(asyncio.run_coroutine_threadsafe(replica.store.sweep_files(), loop))

    monkeypatch.setattr(os, "replace", rename_and_sweep)
    await replica.put(KEY, noise(1, 2 * MIB))
    await asyncio.wrap_future(sweeps[0])
    assert threads and threading.main_thread() not in threads
    assert await replica.get(KEY) == noise(1, 2 * MIB)


async def test_a_step_that_fails_does_not_keep_a_replica_from_stopping(new_replica, monkeypatch):
    async def fail():
        raise OSError(errno.EIO, "broken")

    replica = await new_replica()
    await replica.put(KEY, b"x")
    monkeypatch.setattr(replica.remote.uploader, "publish", fail)
    await replica.replica.stop(10)
    assert replica.errors("internal") == 1
    assert replica.store.directory.eviction.exists()


async def test_retries_pause_longer_and_longer(new_replica, monkeypatch):
    pauses, sleep = [], asyncio.sleep

    async def note(seconds):
        pauses.append(seconds)
        await sleep(0)
        if len(pauses) == 30:
            replica.objects.broken.clear()

    replica = await new_replica()
    await replica.put(KEY, b"x")
    replica.objects.broken["PUT"] = "error"
    monkeypatch.setattr(objects, "FIRST_PAUSE", 0.05)
    monkeypatch.setattr(asyncio, "sleep", note)
    await replica.remote.drain(3600)
    first_retry, second_retry, after_round = pauses[0:30:3], pauses[1:30:3], pauses[2:30:3]
    assert 0.025 <= min(first_retry) <= max(first_retry) <= min(second_retry)
    assert after_round[0] <= 0.25 and all(2 <= each <= tier._LONGEST_UPLOAD_PAUSE for each in after_round[4:])
    assert not replica.store.catalog.backlog_size


# Following


async def test_an_empty_page_is_not_the_end_of_a_listing(new_replica, bucket, clock):
    writer, reader = await new_replica(), await new_replica()
    await publish_each(writer, range(6))
    await reader.follow()
    await writer.replica.purge(Purge("p", key=ac_key(0)), dry_run=False)
    reader.objects.empty_pages, bucket.page_size = True, 2
    clock.now += follower.FULL_LISTING_SECONDS + 1
    await reader.follow()
    assert await hits(reader, range(6)) == [1, 2, 3, 4, 5]


async def test_unreadable_packs_hold_up_no_other_and_are_tried_less_and_less(new_replica, bucket, clock):
    writer = await new_replica()
    await publish_each(writer, range(25), clock)
    reader = await new_replica(follow=False)
    reader.objects.broken = {f"GET {name}": "error" for name in named(bucket, "packs")[5:]}
    for _ in range(100):
        with pytest.raises(StoreError, match=r"pack v1/packs/\S+ cannot be read"):
            await reader.follow()
        clock.now += follower.FOLLOW_SECONDS
    assert sent(reader, "GET") <= 5 + 20 * 8
    assert await hits(reader, range(25)) == [0, 1, 2, 3, 4]
    assert reader.remote.follower.lag <= follower.FOLLOW_SECONDS
    reader.objects.broken.clear()
    clock.now += follower.FULL_LISTING_SECONDS
    await reader.follow()
    assert len(await hits(reader, range(25))) == 25


async def test_a_pack_that_never_answers_holds_up_no_later_one(new_replica, bucket, monkeypatch):
    monkeypatch.setattr(follower, "FOLLOW_SECONDS", 0.05)
    writer, reader = await new_replica(), await new_replica()
    await publish_each(writer, [0])
    reader.objects.broken[f"GET {named(bucket, 'packs')[0]}"] = "silence"
    await reader.remote.follower.follow()
    await publish_each(writer, [1])
    while not await hits(reader, [1]):
        await reader.remote.follower.follow()
    assert await hits(reader, [0]) == []


@pytest.mark.parametrize("what", ["LIST v1/checkpoints", "GET .*/head"])
async def test_a_checkpoint_that_cannot_be_had_is_passed_over(new_replica, bucket, monkeypatch, what):
    monkeypatch.setattr(follower, "_WORTH_A_CHECKPOINT", 1)
    writer = await new_replica()
    await publish_each(writer, range(2))
    await writer.remote.checkpoints.write()
    store = FakeStore(bucket)
    store.broken[what] = "error"
    assert await hits(await new_replica(store), range(2)) == [0, 1]


async def test_a_checkpoint_does_not_stand_in_for_a_trimmed_pack(new_replica, monkeypatch, clock):
    monkeypatch.setattr(follower, "_WORTH_A_CHECKPOINT", 1)
    writer = await new_replica()
    await publish_each(writer, ["branch"])
    for number in range(300):
        await writer.put(ac_key(number), b"shared", PULL)
        clock.now += 0.01
    await writer.publish()
    small = await new_replica(disk_size=MIB)
    await small.store.trim_index()
    assert 0 < len(await hits(small, range(300), PULL)) < 200
    await small.remote.checkpoints.write()
    fresh = await new_replica()
    assert sent(fresh, "GET", "/packs/") == 1
    assert len(await hits(fresh, ["branch", *range(300)], PULL)) == 301


async def test_an_index_too_large_for_the_disk_keeps_the_newest_packs(new_replica, clock):
    writer = await new_replica()
    for first in range(0, 6000, 300):
        await asyncio.gather(*(writer.put(ac_key(number), b"shared") for number in range(first, first + 300)))
        await writer.publish()
        clock.now += 1
    await restart(writer, disk_size=MIB)
    await writer.follow()
    assert (await writer.replica.purge(Purge("p", key=ac_key(5998)), dry_run=False)).records == 1
    await writer.store.trim_index()
    await publish_each(await new_replica(), ["later"])
    await writer.follow()
    await writer.put(KEY, b"stored")
    assert await hits(writer, [0, 5998, 5999, "later", "key"]) == [5999, "later", "key"]
    assert writer.store.usage().disk_bytes < MIB
    await restart(writer, disk_size=100 * MIB)
    await writer.follow()
    assert await hits(writer, [0, 5998]) == [0]


# Purging


@pytest.mark.parametrize("fault", ["error", "silence", "full index"])
async def test_a_purge_works_while_packs_cannot_be_read(new_replica, monkeypatch, fault):
    monkeypatch.setattr(follower, "FOLLOW_SECONDS", 0.05)
    writer, admin = await new_replica(), await new_replica()
    await publish_each(writer, range(2))
    if fault == "full index":
        monkeypatch.setattr(type(admin.store.catalog), "is_full", True)
    else:
        admin.objects.broken["GET v1/packs"] = fault
    await admin.replica.purge(Purge("p", key=ac_key(0)), dry_run=False)
    await writer.follow()
    assert await hits(writer, range(2)) == [1]


async def test_a_purge_outlasts_a_few_failures_but_not_an_outage(new_replica, bucket, monkeypatch):
    replica, failures = await new_replica(), [StoreError("500")] * 2
    put = replica.objects.put

    async def fail_twice(name, parts):
        if failures:
            raise failures.pop()
        await put(name, parts)

    monkeypatch.setattr(replica.objects, "put", fail_twice)
    await replica.replica.purge(Purge("p"), dry_run=False)
    replica.objects.broken["PUT"] = "error"
    with pytest.raises(UnavailableError, match="not confirmed"):
        await replica.replica.purge(Purge("p"), dry_run=False)
    assert len(named(bucket, "purges")) == 1


@pytest.mark.parametrize("fault", ["error", "silence"])
async def test_a_purge_that_cannot_be_read_hides_its_project_until_it_can(new_replica, monkeypatch, fault):
    writer, reader = await new_replica(), await new_replica(follow=False)
    await publish_each(writer, range(2))
    await writer.put(ac_key(0), b"x", "q/cpu/main")
    await writer.publish()
    await writer.replica.purge(Purge("p", key=ac_key(0)), dry_run=False)
    reader.objects.broken["GET v1/purges"] = fault
    with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"purge \S+ cannot be read"):
        patch.setattr(purges, "WAIT_SECONDS", 0.05)
        await reader.follow()
    assert (await hits(reader, range(2)), await hits(reader, [0], "q/cpu/main")) == ([], [0])
    reader.objects.broken.clear()
    await reader.follow()
    assert await hits(reader, range(2)) == [1]


async def test_old_purges_are_not_listed_again_and_again(new_replica, clock):
    admin = await new_replica()
    await publish_each(admin, ["kept", "purged"])
    for number in range(120):
        await admin.replica.purge(Purge("p", key=ac_key(number)), dry_run=False)
    clock.now += 3600
    reader = await new_replica()
    reader.objects.listed = 0
    await admin.replica.purge(Purge("p", key=ac_key("purged")), dry_run=False)
    await reader.follow()
    assert (reader.objects.listed, await hits(reader, ["kept", "purged"])) == (1, ["kept"])


# Expiring


@pytest.mark.parametrize(
    ("limit", "flag"), [({"s3_size": MIB}, "--s3-size 1 MiB"), ({"s3_ttl": 1800}, "--s3-ttl 30 min")]
)
async def test_a_limit_that_would_delete_most_of_the_bucket_needs_confirming(
    new_replica, bucket, clock, caplog, limit, flag
):
    writer = await new_replica()
    for number in range(10):
        clock.now += 1200
        await publish_each(writer, [number], size=500_000)
    mistaken = await new_replica(**limit)
    with pytest.raises(UnavailableError, match=f"{flag} would delete most.*--s3-allow-shrink"):
        await mistaken.remote.expire()
    assert len(await hits(mistaken, range(10))) == 10
    await mistaken.publish()
    assert len(bucket.objects) == 10

    caplog.set_level("INFO", "cacheserver")
    confirmed = await new_replica(**limit, s3_allow_shrink=True)
    await confirmed.remote.expire()
    labels = {"limit": flag[5:].split()[0]}
    assert await hits(confirmed, range(10)) == [8, 9]
    assert sum("deleted pack" in line and line.endswith(flag.split()[0]) for line in caplog.messages) == 8
    assert (
        confirmed.metrics.registry.get_sample_value("cacheserver_s3_expired_bytes_total", labels) > 4_000_000
    )


async def test_a_bucket_that_was_left_alone_or_is_a_little_over_needs_no_confirming(
    new_replica, bucket, clock
):
    await publish_each(await new_replica(), range(6), clock, size=500_000)
    await (await new_replica(s3_size=2 * MIB)).remote.expire()
    assert len(bucket.objects) == 4
    clock.now += 31 * DAY
    await (await new_replica()).remote.expire()
    assert not bucket.objects


async def test_packs_that_cannot_be_deleted_do_not_keep_the_others(new_replica, bucket, clock):
    replica = await new_replica()
    await publish_each(replica, range(12), clock)
    locked = named(bucket, "packs")[:7]
    replica.objects.broken = {f"DELETE {name}": "error" for name in locked}
    clock.now += 31 * DAY
    for _ in range(2):
        with pytest.raises(StoreError):
            await replica.remote.expire()
    assert list(bucket.objects) == locked

"""The tier's rules, one at a time, with a fake store and clock."""

import asyncio
import errno
import hashlib
import shutil
from types import SimpleNamespace

import pytest

from cacheserver.model.errors import DiskFullError, UnavailableError
from cacheserver.model.records import Purge
from cacheserver.remote import codec
from cacheserver.remote.objects import StoreError
from testbed.entries import ac_key, noise
from tests.bucket.fakes import FakeStore

KEY, DAY, MIB = ac_key("key"), 86400, 1 << 20


def packs(bucket):
    return [name for name in bucket.objects if "/packs/" in name]


def damage(bucket, name, how):
    data, modified = bucket.objects.pop(name)
    if how != "vanish":
        position = {"blob": 10, "index": len(data) - 60}.get(how)
        changed = (
            data[: len(data) // 2] if position is None else data[:position] + b"damage" + data[position + 6 :]
        )
        bucket.objects[name] = changed, modified


async def test_a_miss_costs_no_request_and_a_build_a_few(new_replica):
    first = await new_replica()
    for number in range(200):
        await first.put(ac_key(number), noise(number, 50_000))
    await first.publish()
    second = await new_replica()
    second.objects.requests.clear()
    assert (await second.get(KEY), second.objects.requests) == (None, [])
    assert set(await asyncio.gather(*(second.get(ac_key(0)) for _ in range(10)))) == {noise(0, 50_000)}
    assert len(second.objects.requests) == 1
    for number in range(200):
        assert await second.get(ac_key(number)) == noise(number, 50_000)
    assert len(second.objects.requests) <= 7


async def test_one_commit_may_drop_a_blob_and_keep_it_again(new_replica):
    replica, bodies = await new_replica(memory_size=0), [b"replaced", b"moved", b"third"]
    await replica.put("~meta/0", b"moved")
    await asyncio.gather(*(replica.put(f"~meta/{number}", body) for number, body in enumerate(bodies)))
    assert [await replica.get(f"~meta/{number}") for number in range(3)] == bodies


async def test_healing_spares_a_blob_that_a_store_has_just_mended(new_replica):
    replica = await new_replica(memory_size=0)
    await replica.put(KEY, b"entry")
    next(replica.store.directory.blobs.glob("*/*")).write_bytes(b"damage")
    await asyncio.gather(replica.get(KEY), replica.put(KEY, b"entry"))
    assert await replica.get(KEY) == b"entry"


async def test_a_disk_size_far_above_the_file_system_s_gives_way_to_it(new_replica, monkeypatch):
    replica, total = await new_replica(), 4 * MIB
    files, write = replica.store._files, replica.store._files.write

    def usage(_):
        used = sum(path.stat().st_size for path in replica.store.directory.blobs.glob("*/*"))
        return SimpleNamespace(total=total, free=total - used)

    def write_if_there_is_room(digest, blob):
        if len(blob) > usage(None).free:
            raise OSError(errno.ENOSPC, "full")
        write(digest, blob)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(files, "write", write_if_there_is_room)
    refused = 0
    for number in range(100):
        try:
            await replica.put(ac_key(number), noise(number, 100_000))
        except DiskFullError:
            refused += 1
        await replica.publish()
    assert (refused, usage(None).free < total / 2) == (1, True)


async def test_a_long_run_of_pinned_blobs_does_not_refuse_a_store(new_replica):
    replica = await new_replica(disk_size=16 * MIB, eviction="lru")
    published = [ac_key(("published", number)) for number in range(18)]
    for key in published:
        await replica.put(key, noise(key, 500_000))
        await replica.publish()
    for number in range(1100):
        await replica.put(ac_key(number), noise(number, 3000))
    for key in published:  # Now the oldest 1,100 blobs all wait for upload.
        await replica.get(key)
    for number in range(3):
        await replica.put(ac_key(("large", number)), noise(("large", number), 1_000_000))
    assert replica.metrics.registry.get_sample_value("cacheserver_evictions_total") > 0


async def test_a_blob_that_is_stored_again_while_it_is_being_removed_stays(new_replica):
    replica, bodies = await new_replica(memory_size=0), [noise(number, 32) for number in range(300)]
    for body in bodies:
        replica.store._files.write(hashlib.sha256(body).digest(), body)  # The index names none of them.
    sweep = asyncio.create_task(replica.store.sweep_files())
    for number in range(0, 300, 2):
        await replica.put(ac_key(number), bodies[number])
    await sweep
    assert [await replica.get(ac_key(number)) for number in range(0, 300, 2)] == bodies[::2]
    assert len(list(replica.store.directory.blobs.glob("*/*"))) == 150


async def test_an_overwrite_wins_whatever_the_clocks_say(new_replica):
    ahead, behind = await new_replica(), await new_replica()
    ahead.objects.clock_error = 100
    await ahead.put(KEY, b"first")
    await ahead.publish()
    await behind.follow()
    await behind.put(KEY, b"second")
    await behind.publish()
    await ahead.follow()
    assert await ahead.get(KEY) == b"second"


async def test_a_replica_whose_clock_is_off_says_so_and_publishes_nothing(new_replica, bucket):
    replica = await new_replica()
    replica.objects.clock_error = 600
    await replica.follow()
    await replica.put(KEY, b"x")
    with pytest.raises(StoreError, match="clock is 600 s off"):
        await replica.publish()
    assert not bucket.objects
    replica.objects.clock_error = 0
    await replica.follow()
    await replica.publish()
    assert await (await new_replica()).get(KEY) == b"x"


async def test_until_it_has_read_the_purges_a_replica_serves_only_its_own_writes(new_replica):
    first, second = await new_replica(), await new_replica()
    await first.put(ac_key("theirs"), b"theirs")
    await second.put(ac_key("ours"), b"ours")
    for step in (first.publish, second.publish, second.follow):
        await step()
    assert await second.get(ac_key("theirs")) == b"theirs"
    await second.kill()
    await second.start()
    assert [await second.get(ac_key(name)) for name in ("theirs", "ours")] == [None, b"ours"]
    await second.follow()
    assert await second.get(ac_key("theirs")) == b"theirs"


async def test_what_is_hit_from_memory_outlives_its_pack_and_the_rest_expires(new_replica, clock):
    replica = await new_replica(s3_ttl=10 * DAY)
    await replica.put(ac_key("hot"), b"hot")
    await replica.put(ac_key("cold"), b"cold")
    for _ in range(30):
        await replica.publish()
        clock.now += DAY
        await replica.remote.expire()
        assert await replica.get(ac_key("hot")) == b"hot"
    fresh = await new_replica()
    assert [await fresh.get(ac_key(name)) for name in ("hot", "cold")] == [b"hot", None]
    assert sum(verb == "PUT" for verb, _ in replica.objects.requests) <= 7


async def test_the_bucket_keeps_its_size_its_hot_entries_and_its_branches(new_replica, bucket, clock):
    replica = await new_replica(s3_size=4 * MIB, short_lived_share=0.25)
    bucket.land("v1/packs/notes.txt", bytes(9 * MIB))
    for number in range(20):
        await replica.put(ac_key(number), noise(number, 100_000))
    for number in range(100, 300):
        await replica.put(ac_key(number), noise(number, 100_000), "p/cpu/refs/pull/1")
        await replica.publish()
        clock.now += 1
        await replica.remote.expire()
        assert await replica.get(ac_key(100), "p/cpu/refs/pull/1")
    assert 3 * MIB < sum(len(data) for data, _ in bucket.objects.values()) - 9 * MIB <= 4 * MIB
    fresh = await new_replica()
    assert all([await fresh.get(ac_key(number)) for number in range(20)])
    assert [bool(await fresh.get(ac_key(number), "p/cpu/refs/pull/1")) for number in (100, 101)] == [
        True,
        False,
    ]


async def test_what_waits_for_upload_is_bounded_and_never_evicted(new_replica):
    replica = await new_replica(disk_size=4 * MIB, memory_size=0)
    for number in range(60):
        await replica.put(ac_key(number), noise(number, 100_000))
        await replica.publish()
    waiting = []
    with pytest.raises(UnavailableError, match="wait for upload"):
        for number in range(100, 200):
            await replica.put(ac_key(number), noise(number, 100_000))
            waiting.append(number)
    for number in (*range(60), *waiting):  # These push everything else off the disk.
        assert await replica.get(ac_key(number)) == noise(number, 100_000)
    await replica.publish()
    fresh = await new_replica()
    assert len(waiting) > 15
    assert all([await fresh.get(ac_key(number)) for number in waiting])


@pytest.mark.parametrize("size", [1000, 6 * MIB])
@pytest.mark.parametrize("how", ["blob", "index", "cut", "vanish"])
@pytest.mark.parametrize("known", [False, True])
async def test_a_bad_pack_costs_misses_only(new_replica, bucket, size, how, known):
    first, second = await new_replica(), await new_replica()
    await first.put(KEY, noise(1, size))
    await first.publish()
    (name,) = packs(bucket)
    await first.put(ac_key("other"), b"other")
    await first.publish()
    if known:
        await second.follow()
    damage(bucket, name, how)
    await second.follow()
    try:
        found = await second.get(KEY)
    except StoreError:  # The reply to a large entry had begun, and is cut short.
        found = None
    assert found == (noise(1, size) if known and how == "index" else None)
    assert await second.get(ac_key("other")) == b"other"
    await second.put(KEY, b"again")
    assert await second.get(KEY) == b"again"


async def test_a_blob_damaged_on_disk_is_fetched_again_or_never_published(new_replica):
    replica = await new_replica(memory_size=0)
    await replica.put(ac_key("published"), b"published")
    await replica.publish()
    await replica.put(ac_key("waiting"), b"waiting")
    for path in replica.store.directory.blobs.glob("*/*"):
        path.write_bytes(b"damage")
    await replica.publish()
    assert [await replica.get(ac_key(name)) for name in ("published", "waiting")] == [b"published", None]
    assert replica.errors("corrupt_blob") == 2


@pytest.mark.parametrize("how", [None, "index", "cut", "vanish"])
async def test_a_checkpoint_spares_reading_packs_and_a_bad_one_falls_back(new_replica, bucket, clock, how):
    first = await new_replica()
    for number in range(110):
        await first.put(ac_key(number), b"%d" % number)
        await first.publish()
    for _ in range(2):
        await first.remote.checkpoints.maintain()
    (part,) = (name for name in bucket.objects if name.endswith("/0"))
    await first.put(ac_key(0), b"later")
    await first.publish()
    if how:
        damage(bucket, part, how)
    second = await new_replica()
    assert sum("/packs/" in name for _, name in second.objects.requests) == (111 if how else 1)
    assert [await second.get(ac_key(number)) for number in range(110)] == [
        b"later",
        *(b"%d" % n for n in range(1, 110)),
    ]
    clock.now += 31 * DAY
    await first.remote.expire()
    await first.remote.checkpoints.maintain()
    assert not bucket.objects


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        (Purge("p"), ["q/cpu/main"]),
        (Purge("p", cuda="cpu"), ["p/12.4/main", "q/cpu/main"]),
        (Purge("p", ref="refs/heads/main"), ["p/cpu,only/x", "q/cpu/main"]),
        (Purge("p", key=ac_key("another")), ["p/cpu/main", "p/cpu,only/x", "p/12.4/main", "q/cpu/main"]),
        (Purge("p", writer="0" * 12), ["p/cpu,only/x", "p/12.4/main", "q/cpu/main"]),
    ],
)
async def test_a_purge_takes_what_it_names_everywhere_and_leaves_shared_blobs(new_replica, rule, left):
    first, second = await new_replica(memory_size=0), await new_replica()
    prefixes = ["p/cpu/main", "p/cpu,only/x", "p/12.4/main", "q/cpu/main"]
    for number, prefix in enumerate(prefixes):
        await first.put(KEY, b"shared", prefix, writer=f"{number}" * 12 + ".00000000")
    await first.publish()
    assert (await second.replica.purge(rule, dry_run=True)).records == len(prefixes) - len(left)
    assert await second.get(KEY)
    await second.replica.purge(rule, dry_run=False)
    await first.follow()
    await first.sweep()
    for replica in (first, second, await new_replica()):
        assert [prefix for prefix in prefixes if await replica.get(KEY, prefix)] == left
    await first.put(KEY, b"new")
    assert await first.get(KEY) == b"new"


async def test_an_unreadable_purge_hides_its_whole_project(new_replica, bucket):
    first = await new_replica()
    await first.put(KEY, b"x")
    await first.publish()
    await first.replica.purge(Purge("p", key=KEY), dry_run=False)
    damage(bucket, max(bucket.objects), "cut")
    assert await (await new_replica()).get(KEY) is None


async def test_a_pack_of_a_newer_format_is_skipped_and_read_after_an_upgrade(new_replica, monkeypatch):
    newer = await new_replica()
    await newer.put(KEY, b"x")
    with monkeypatch.context() as patch:
        patch.setattr(codec, "FORMAT", 2)
        await newer.publish()
    older = await new_replica()
    assert await older.get(KEY) is None
    await older.kill()
    monkeypatch.setattr(codec, "FORMAT", 2)
    await (await older.start()).follow()
    assert await older.get(KEY) == b"x"


async def test_a_slow_upload_lands_behind_the_cursor_and_is_still_found(new_replica, bucket, clock):
    writer, reader = await new_replica(), await new_replica(FakeStore(bucket))
    for delay, wait in ((200, 3), (3000, 601)):
        await writer.put(ac_key(delay), b"slow")
        await writer.publish()
        name = max(packs(bucket))
        data, _ = bucket.objects.pop(name)
        clock.now += delay
        await reader.follow()
        bucket.land(name, data)
        clock.now += wait
        await reader.follow()
        assert await reader.get(ac_key(delay)) == b"slow"

"""A replica whose index has not caught up answers as one that has, or misses. With a fake store and clock."""

import asyncio
import random
import re

import pytest

from cacheserver.model import limits
from cacheserver.model.records import PackState, Purge
from cacheserver.protocol.keys import key_form
from cacheserver.remote import codec
from cacheserver.remote.catch_up import checkpoints, follower, key_map_codec, key_maps, preview, progress
from cacheserver.remote.objects import StoreError
from cacheserver.remote.packs import fetcher
from testbed.entries import ac_key, noise
from tests.bucket.fakes import FakeStore

KEY, OTHER, DAY, MIB = ac_key("key"), ac_key("other"), 86400, 1 << 20
MAIN, PULL = "p/cpu/main", "p/cpu/refs/pull/1"
CHECKPOINT = "LIST v1/checkpoints"
WRITERS = ["a" * 12, "b" * 12]


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(follower, "_WORTH_A_CHECKPOINT", 1)
    monkeypatch.setattr(follower, "FOLLOW_SECONDS", 0.02)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(preview, "DOUBT_SECONDS", 0)
    monkeypatch.setattr(key_map_codec, "KEYS_PER_PART", 4)


@pytest.fixture
def half_started(new_replica, bucket):
    """Makes a replica that is ready, and that never gets to read a checkpoint."""

    async def make(broken=None, **settings):
        store = FakeStore(bucket)
        store.broken = {CHECKPOINT: "silence", **(broken or {})}
        replica = await new_replica(store, follow=False, **settings)
        await follow_until(replica, lambda: replica.remote.catch_up.can_serve)
        return replica

    return make


async def follow_until(replica, condition):
    async with asyncio.timeout(30):
        while not condition():
            await replica.remote.follower.follow()


async def publish(writer, clock, /, entries, prefix=MAIN, **options):
    """Gives the new pack's name."""
    before = set(writer.objects.bucket.objects)
    for key, body in entries.items():
        await (writer.put(key, body, prefix, **options) if body else writer.delete(key, prefix))
    await writer.publish()
    clock.now += 1000
    (name,) = writer.objects.bucket.objects.keys() - before
    return name


async def summarise(writer):
    await writer.follow()
    await writer.remote.checkpoints.write()
    await writer.remote.key_maps.write(writer.remote.follower.listed_at)


def named(bucket, kind):
    return sorted(name for name in bucket.objects if f"/{kind}/" in name)


def packs_read(replica):
    return {name for verb, name in replica.objects.requests if verb == "GET" and "/packs/" in name}


async def test_a_build_is_served_from_its_own_packs_and_the_newest(new_replica, half_started, clock):
    writer = await new_replica()
    packs = [await publish(writer, clock, {ac_key(each): b"%d" % each}) for each in range(10)]
    await summarise(writer)
    newest = await publish(writer, clock, {ac_key(0): b"later"})
    replica = await half_started()
    assert replica.remote.is_ready
    assert [await replica.get(ac_key(each), PULL) for each in (0, 5, 99)] == [b"later", b"5", None]
    assert packs_read(replica) == {packs[5], newest}
    assert not await replica.reader.is_empty(replica.chain().scope_ids[0])

    replica.objects.broken.clear()
    await replica.follow()
    assert replica.remote.catch_up.over.is_set()
    assert [await replica.get(ac_key(each)) for each in (0, 9)] == [b"later", b"9"]
    assert await replica.reader.is_empty(replica.chain(PULL).scope_ids[0])


@pytest.mark.parametrize("seed", range(6))
async def test_whatever_the_bucket_s_history_it_never_answers_otherwise_than_a_caught_up_replica(
    seed, new_replica, half_started, bucket, clock
):
    chance, writer = random.Random(seed), await new_replica(s3_ttl=DAY)
    keys, prefixes = [ac_key(each) for each in range(8)], [MAIN, PULL, "q/cpu/main"]
    for step in range(30):
        entries = {key: chance.choice([b"%d" % step] * 5 + [None]) for key in chance.sample(keys, 2)}
        await publish(writer, clock, entries, chance.choice(prefixes), writer=chance.choice(WRITERS))
        if chance.random() < 0.3:  # A hit copies an old record into a new pack.
            writer.remote.copier.old_until = (clock.now, clock.now)
            await writer.get(chance.choice(keys), chance.choice(prefixes))
            await writer.publish()
        if chance.random() < 0.1:
            rule = Purge("p", key=chance.choice(keys), writer=chance.choice([None, *WRITERS]))
            await (await new_replica()).replica.purge(rule, dry_run=False)
        if step == 22:
            await summarise(writer)
    for name in chance.sample(named(bucket, "packs"), 4):
        del bucket.objects[name]
    early, caught_up = await half_started(), await new_replica()
    hits = 0
    for prefix in prefixes:
        for key in keys:
            body = await early.get(key, prefix)
            assert body in (None, await caught_up.get(key, prefix))
            hits += bool(body)
    assert hits >= 8
    assert not early.remote.catch_up.over.is_set()


async def test_what_was_replaced_deleted_or_purged_is_not_served(new_replica, half_started, clock):
    writer, keys = await new_replica(), [ac_key(each) for each in range(7)]
    await publish(writer, clock, dict.fromkeys(keys, b"old"))
    await publish(writer, clock, {keys[0]: b"new", keys[1]: None})
    await summarise(writer)
    await publish(writer, clock, {keys[2]: b"new", keys[3]: None})
    await writer.replica.purge(Purge("p", key=keys[4]), dry_run=False)
    replica = await half_started()
    assert [await replica.get(key) for key in keys] == [b"new", None, b"new", None, None, b"old", b"old"]

    await writer.replica.purge(Purge("p", key=keys[5]), dry_run=False)
    await publish(writer, clock, {keys[6]: b"new"})
    await follow_until(
        replica, lambda: len(packs_read(replica)) == 4 and not replica.remote.follower._pack_reader.is_reading
    )
    assert [await replica.get(key) for key in keys[5:]] == [None, b"new"]


@pytest.mark.parametrize("is_mapped", [True, False])
@pytest.mark.parametrize("narrowed", [{}, {"key": KEY}])
async def test_a_purged_pull_request_reads_the_default_branch(
    new_replica, half_started, clock, is_mapped, narrowed
):
    writer = await new_replica()
    await publish(writer, clock, {KEY: b"main"})
    await summarise(writer)
    await publish(writer, clock, {KEY: b"pull"}, PULL)
    if is_mapped:
        await summarise(writer)
    await writer.replica.purge(Purge("p", ref="refs/pull/1", **narrowed), dry_run=False)
    assert await (await half_started()).get(KEY, PULL) == b"main"
    clock.now += 1000
    await publish(writer, clock, {OTHER: b"the map now has a version past the purge"})
    await summarise(writer)
    assert await (await half_started()).get(KEY, PULL) == b"main"


@pytest.mark.parametrize("fate", ["purged", "gone"])
async def test_a_copy_of_an_old_record_does_not_stand_in_for_the_newest(
    new_replica, half_started, bucket, clock, fate
):
    writer, behind = await new_replica(), await new_replica()
    await publish(writer, clock, {KEY: b"first"})
    await behind.follow()
    await publish(writer, clock, {KEY: b"second"})
    third = await publish(writer, clock, {KEY: b"third"}, writer=WRITERS[0])
    await summarise(writer)
    behind.remote.copier.old_until = (clock.now, clock.now)
    assert await behind.get(KEY) == b"first"
    await behind.publish()
    if fate == "purged":
        await writer.replica.purge(Purge("p", writer=WRITERS[0]), dry_run=False)
    else:
        del bucket.objects[third]
    assert await (await half_started()).get(KEY) is None
    assert await (await new_replica()).get(KEY) == b"second"


async def test_an_expired_record_is_not_served_from_a_blob_that_is_here(
    new_replica, half_started, bucket, clock
):
    writer = await new_replica()
    gone_before, gone_later, _ = [await publish(writer, clock, {ac_key(each): b"same"}) for each in range(3)]
    await summarise(writer)
    del bucket.objects[gone_before]
    replica = await half_started()
    assert [await replica.get(ac_key(each)) for each in (2, 1, 0)] == [b"same", b"same", None]
    await follow_until(replica, lambda: replica.remote.follower.has_listed)
    clock.now = bucket.objects[gone_later][1] + 30 * DAY + 1
    await replica.remote.expire()
    assert [await replica.get(ac_key(each)) for each in (2, 1)] == [b"same", None]


async def test_a_restart_serves_nothing_from_a_pack_that_went_meanwhile(
    new_replica, bucket, clock, monkeypatch
):
    writer = await new_replica()
    await publish(writer, clock, {KEY: b"kept"})
    await summarise(writer)
    gone = await publish(writer, clock, {OTHER: b"gone"})
    replica = await new_replica()
    assert await replica.get(OTHER) == b"gone"
    await replica.kill()
    del bucket.objects[gone]
    await replica.start()
    monkeypatch.setattr(follower, "FOLLOW_SECONDS", 30)  # A busy machine must not cut the listing short.
    await replica.remote.follower.catch_up_briefly()  # It lists only what the key map does not cover.
    assert [await replica.get(key) for key in (KEY, OTHER)] == [b"kept", None]


async def test_a_restart_in_the_middle_of_a_checkpoint_is_safe(new_replica, bucket, clock, monkeypatch):
    monkeypatch.setattr(checkpoints, "_READ_AHEAD", 1)
    writer, keys = await new_replica(), [ac_key(each) for each in range(400)]
    for body in (b"old", b"older", b"new"):
        await publish(writer, clock, dict.fromkeys(keys[: 400 if body == b"new" else 100], body))
    with monkeypatch.context() as patch:
        patch.setattr(codec, "MAX_ROWS", 300)
        patch.setattr(key_map_codec, "KEYS_PER_PART", 100)
        await summarise(writer)
    store = FakeStore(bucket)
    store.broken["GET v1/checkpoints/.*/1$"] = "silence"
    replica = await new_replica(store, follow=False)
    for _ in range(2):
        store.requests.clear()
        await follow_until(
            replica, lambda: any(re.search("checkpoints.*/1$", name) for _, name in store.requests)
        )
        assert {await replica.get(key) for key in keys[:100:5]} == {b"new"}
        await replica.kill()
        await replica.start()
    store.broken.clear()
    await replica.follow()
    assert {await replica.get(key) for key in keys[::5]} == {b"new"}


@pytest.mark.parametrize("with_map", [True, False])
async def test_a_project_misses_until_its_newest_packs_are_read(new_replica, bucket, clock, with_map):
    writer = await new_replica()
    await publish(writer, clock, {KEY: b"old"})
    await publish(writer, clock, {KEY: b"other project"}, "q/cpu/main")
    if with_map:
        await summarise(writer)
    slow = await publish(writer, clock, {KEY: b"new"}, PULL)
    replica = await new_replica(follow=False)
    replica.objects.broken[f"GET {slow}"] = "silence"
    while not await replica.get(KEY, "q/cpu/main"):
        await replica.remote.follower.follow()
    assert (await replica.get(KEY, PULL), replica.remote.is_ready) == (None, False)
    await replica.put(OTHER, b"own")
    assert await replica.get(OTHER) == b"own"
    replica.objects.broken.clear()
    await replica.follow()
    assert await replica.get(KEY, PULL) == b"new"


async def test_a_pack_that_the_map_s_writer_had_not_read_is_read_first(new_replica, half_started, clock):
    writer, mapper = await new_replica(), await new_replica()
    await publish(writer, clock, {KEY: b"old"})
    unread = await publish(writer, clock, {KEY: b"new"})
    mapper.objects.broken[f"GET {unread}"] = "error"
    with pytest.raises(StoreError):
        await mapper.follow()
    await mapper.remote.key_maps.write(mapper.remote.follower.listed_at)
    assert await (await half_started()).get(KEY) == b"new"


@pytest.mark.parametrize("fault", [None, "error"])
async def test_a_store_and_a_delete_win_over_records_from_a_clock_that_is_ahead(
    new_replica, half_started, bucket, clock, fault
):
    ahead = await new_replica()
    ahead.objects.clock_error = 100
    pack = await publish(ahead, clock, {KEY: b"first", OTHER: b"first"})
    clock.now -= 1000
    await summarise(ahead)
    replica = await half_started({f"GET {pack}": fault} if fault else {})
    await replica.put(KEY, b"second")
    await replica.delete(OTHER)
    await replica.publish()
    for each in (replica, await new_replica()):
        assert [await each.get(key) for key in (KEY, OTHER)] == [b"second", None]


@pytest.mark.parametrize("what", ["GET v1/packs", "GET v1/keymaps/.*/[0-9]+$"])
async def test_a_silent_bucket_holds_up_a_batch_only_briefly(
    new_replica, half_started, clock, monkeypatch, what
):
    writer, keys = await new_replica(), [ac_key(each) for each in range(30)]
    for key in keys:
        await publish(writer, clock, {key: b"x"})
    await summarise(writer)
    replica, waited, wait = await half_started({what: "silence"}), [], asyncio.wait
    monkeypatch.setattr(limits, "WAIT_SECONDS", 0.2)
    monkeypatch.setattr(fetcher, "OUTAGE_WAIT_SECONDS", 0.01)

    async def note_wait(tasks, *, timeout):
        waited.append(timeout)
        return await wait(tasks, timeout=timeout)

    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "wait", note_wait)
        assert await replica.reader.find_all(replica.chain(), keys[:15]) == [(None,)] * 15
        assert max(waited) <= 0.2
        waited.clear()
        assert [await replica.get(key) for key in keys] == [None] * 30
        assert max(waited) <= 0.01
    assert replica.errors("s3_unavailable") == 45
    del replica.objects.broken[what]
    await asyncio.sleep(0.05)
    monkeypatch.setattr(limits, "WAIT_SECONDS", 30)
    monkeypatch.setattr(fetcher, "OUTAGE_WAIT_SECONDS", 30)
    assert [await replica.get(key) for key in keys] == [b"x"] * 30


@pytest.mark.parametrize("part", ["head", "0"])
async def test_a_damaged_key_map_costs_misses_until_the_index_is_read(new_replica, bucket, clock, part):
    writer = await new_replica()
    await publish(writer, clock, {KEY: b"x"})
    await summarise(writer)
    (name,) = (name for name in named(bucket, "keymaps") if name.endswith(f"/{part}"))
    bucket.land(name, bucket.objects[name][0][1:])
    replica = await new_replica(follow=False)
    replica.objects.broken[CHECKPOINT] = "silence"
    await follow_until(replica, lambda: replica.remote.follower.has_listed)
    assert (await replica.get(KEY), replica.errors("corrupt_checkpoint")) == (None, 1)
    replica.objects.broken.clear()
    await replica.follow()
    assert await replica.get(KEY) == b"x"


async def test_keys_that_share_a_mark_are_told_apart(new_replica, half_started, clock, monkeypatch):
    monkeypatch.setattr(key_map_codec, "_hash", lambda *_: (0, bytes(4)))
    writer = await new_replica()
    for each in range(6):
        await publish(writer, clock, {ac_key(each): b"%d" % each, KEY: b"%d" % each})
    await summarise(writer)
    replica = await half_started()
    assert [await replica.get(ac_key(each)) for each in (2, 3, 6, "key")] == [b"2", b"3", None, b"5"]


async def test_nothing_is_counted_or_deleted_on_a_partial_view(new_replica, half_started, bucket, clock):
    writer = await new_replica()
    await publish(writer, clock, {KEY: b"x", OTHER: b"x"})
    await summarise(writer)
    replica = await new_replica(follow=False, s3_ttl=1, s3_allow_shrink=True)
    await replica.remote.follower.catch_up_briefly()
    assert await replica.get(KEY)
    await replica.remote.expire()
    assert named(bucket, "packs")

    replica = await half_started()
    assert (await replica.replica.purge(Purge("p"), dry_run=True)).partial
    assert (await replica.replica.purge(Purge("p", key=KEY), dry_run=False)).partial
    assert [await replica.get(key) for key in (KEY, OTHER)] == [None, b"x"]
    assert not (await writer.replica.purge(Purge("p"), dry_run=True)).partial


async def test_key_maps_are_written_whatever_the_checkpoints_and_two_are_kept(
    new_replica, bucket, clock, monkeypatch
):
    monkeypatch.setattr(key_maps, "MIN_NEW_PACKS", 2)
    writer, heads = await new_replica(), []
    for step in range(4):
        clock.now += 1
        for each in range(2):
            await publish(writer, clock, {ac_key((step, each)): b"x"})
        clock.now += 2000
        await writer.remote.checkpoints.write()
        for _ in range(2):
            await writer.remote.key_maps.maintain(clock.now)
        heads.append([name for name in named(bucket, "keymaps") if name.endswith("/head")])
    assert list(map(len, heads)) == [1, 2, 2, 2]
    assert heads[3][0] == heads[2][1]
    clock.now += 31 * DAY
    await writer.remote.expire()
    await writer.remote.key_maps.maintain(clock.now)
    assert not named(bucket, "keymaps")


async def test_a_checkpoint_too_large_for_the_disk_gives_its_newest_packs(new_replica, clock, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MEASURED_PARTS", 2)
    monkeypatch.setattr(codec, "MAX_ROWS", 500)
    writer = await new_replica()
    for first in range(0, 4000, 200):
        await asyncio.gather(*(writer.put(ac_key(each), b"shared") for each in range(first, first + 200)))
        await writer.publish()
        clock.now += 1
    await writer.remote.checkpoints.write()
    small = await new_replica(disk_size=MIB)
    states = [pack.state async for pack in small.store.catalog.packs()]
    assert set(states) == {PackState.WHOLE, PackState.FORGOTTEN}
    assert not packs_read(small)
    assert [await small.get(ac_key(each)) for each in (0, 3999)] == [None, b"shared"]


async def test_a_batch_fetches_scattered_blobs_side_by_side_and_alone(new_replica, clock):
    writer, keys = await new_replica(), [ac_key(each) for each in range(20)]
    for key in keys:
        await publish(writer, clock, {key: noise(key, 1000)})
    replica, sizes = await new_replica(), []
    stream, all_asked = replica.objects.stream, asyncio.Event()

    async def wait_for_the_others(name, offset, size):
        sizes.append(size)
        if len(sizes) == len(keys):
            all_asked.set()
        await all_asked.wait()
        async for piece in stream(name, offset, size):
            yield piece

    async def on_wait(*_):
        pass

    replica.objects.stream = wait_for_the_others
    wanted = [(key, key_form(key)) for key in keys]
    answers = replica.reader.read_many(replica.chain(), wanted, prefetch=True, on_wait=on_wait)
    assert [answer.hit and answer.hit.body async for answer in answers] == [noise(key, 1000) for key in keys]
    assert sizes == [1000] * 20

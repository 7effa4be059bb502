"""A read, a store and an upload are cancelled at their first wait, then at their second, and so on."""

import asyncio
import itertools
import types

import psutil
import pytest

from testbed.entries import ac_key, noise
from testbed.processes import wait_for

MIB = 1 << 20
SIZES = {"small": 1000, "split in a thread": 300_000, "large": MIB + 1}
sizes = pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)


@types.coroutine
def _cancelling_at(wait, coroutine):
    steps = coroutine.__await__()
    resume = steps.send, None
    for number in itertools.count():
        try:
            awaited = resume[0](resume[1])
        except StopIteration:
            return
        if number == wait:
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        try:
            resume = steps.send, (yield awaited)
        except asyncio.CancelledError as error:
            resume = steps.throw, error


async def is_cancelled_at(wait, coroutine):
    async def run():
        await _cancelling_at(wait, coroutine)

    task = asyncio.create_task(run())
    await asyncio.wait([task])
    return task.cancelled() or task.result()


async def check_nothing_leaked(replica):
    """No room is held, no file is open or on its way, and each blob on disk is one that the index names."""
    await replica.remote.close()
    await replica.store.keep_within_size()
    directory = replica.store.directory
    assert replica.store._disk._incoming == [0, 0]
    assert not list(directory.incoming.iterdir())
    assert len(list(directory.blobs.glob("*/*"))) == replica.store.usage().blobs
    folders = str(directory.blobs), str(directory.incoming)
    wait_for(  # A thread closes them.
        lambda: not any(each.path.startswith(folders) for each in psutil.Process().open_files()), timeout=10
    )


@sizes
@pytest.mark.parametrize("compressible", [False, True])
async def test_a_cancelled_store_leaves_the_old_entry_or_the_new(new_replica, size, compressible):
    replica = await new_replica(memory_size=0)
    for wait in itertools.count():
        key, body = ac_key(wait), noise(wait, 10).ljust(size) if compressible else noise(wait, size)
        await replica.put(key, b"old")
        beside = asyncio.create_task(replica.put(ac_key(("beside", wait)), b"beside"))
        was_cancelled = await is_cancelled_at(wait, replica.put(key, body))
        await beside
        assert await replica.get(key) in (b"old", body)
        assert await replica.get(ac_key(("beside", wait))) == b"beside"
        if not was_cancelled:
            break
    assert wait >= (5 if size > MIB else 1) and await replica.get(key) == body
    await check_nothing_leaked(replica)


@sizes
@pytest.mark.parametrize("source", ["disk", "bucket"])
async def test_a_cancelled_read_costs_no_other_reader_its_hit(new_replica, size, source, monkeypatch):
    writer, cold = await new_replica(memory_size=0), await new_replica(memory_size=0)
    replica = writer if source == "disk" else cold
    monkeypatch.setattr(writer.store, "read_cached", lambda *_: None)  # As when the kernel lacks it.
    for wait in itertools.count():
        await writer.put(key := ac_key(wait), body := noise(wait, size))
        await writer.publish()
        await replica.follow()
        was_cancelled, found = await asyncio.gather(is_cancelled_at(wait, replica.get(key)), replica.get(key))
        assert found == await replica.get(key) == body
        if not was_cancelled:
            break
    assert wait >= 1
    await check_nothing_leaked(replica)


@sizes
async def test_a_fetch_that_a_stop_cancels_leaves_nothing(new_replica, size):
    writer = await new_replica()
    await writer.put(key := ac_key(1), body := noise(1, size))
    await writer.publish()
    for turns in (0, 1, 2, 4, 8, 16, 64, 256):
        replica = await new_replica()
        read = asyncio.create_task(replica.reader.read(replica.chain(), key))
        for _ in range(turns + 1):
            await asyncio.sleep(0)
        await replica.remote.close()
        if hit := await read:
            hit.close()
        await check_nothing_leaked(replica)
        await replica.kill()
        await (await replica.start()).follow()
        assert await replica.get(key) == body


@sizes
@pytest.mark.parametrize("phases_of", ["round", "pack"])
async def test_a_cancelled_upload_loses_nothing(new_replica, size, phases_of, monkeypatch):
    replica = await new_replica(memory_size=0)
    uploader = replica.remote.uploader
    upload, outcomes = uploader._upload, []

    async def cancelled_upload(*arguments):
        outcomes.append(await is_cancelled_at(wait, upload(*arguments)))

    for wait in itertools.count():
        await replica.put(ac_key(wait), noise(wait, size))
        if phases_of == "round":
            outcomes.append(await is_cancelled_at(wait, uploader.publish()))
        else:
            with monkeypatch.context() as patch:
                patch.setattr(uploader, "_upload", cancelled_upload)
                await uploader.publish()
        assert await replica.get(ac_key(wait)) == noise(wait, size)
        await replica.remote.drain(60)
        assert not replica.store.catalog.backlog_size
        if not outcomes[-1]:
            break
    fresh = await new_replica()
    assert wait >= (5 if phases_of == "pack" else 1)
    assert all([await fresh.get(ac_key(number)) == noise(number, size) for number in range(wait + 1)])
    await check_nothing_leaked(replica)

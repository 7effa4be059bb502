"""A slow bucket is not an outage. `benchmarks.slow_bucket` measures the same on a real store."""

import asyncio

import pytest

from cacheserver.model import limits
from cacheserver.remote.packs import fetcher
from testbed.entries import ac_key, noise

MIB = 1 << 20
MINUTE = 60_000


@pytest.fixture
def cold(new_replica):
    """A new replica on a bucket that holds these entries, each a (name, size, project)."""

    async def make(*entries, compile_ms=MINUTE):
        writer = await new_replica()
        for name, size, project in entries:
            await writer.put(ac_key(name), noise(name, size), f"{project}/cpu/main", compile_ms=compile_ms)
        await writer.publish()
        return await new_replica()

    return make


async def is_hit(replica, name, size, project):
    return await replica.get(ac_key(name), f"{project}/cpu/main") == noise(name, size)


async def test_a_hit_does_not_wait_for_its_neighbours(cold, monkeypatch):
    entries = [(number, 100_000, "p") for number in range(8)]
    replica = await cold(*entries)
    stream = replica.objects.stream

    async def never_finish_a_window(name, offset, size):
        if size > MIB:
            await asyncio.Event().wait()
        async for piece in stream(name, offset, size):
            yield piece

    monkeypatch.setattr(replica.objects, "stream", never_finish_a_window)
    assert all([await is_hit(replica, *each) for each in entries])


@pytest.mark.parametrize(("compile_ms", "is_worth_it"), [(MINUTE, True), (100, False)])
async def test_a_fetch_that_moves_is_awaited_as_long_as_its_compile_took(
    cold, monkeypatch, compile_ms, is_worth_it
):
    replica = await cold(entry := ("slow", 600_000, "p"), compile_ms=compile_ms)
    monkeypatch.setattr(limits, "WAIT_SECONDS", 0.7)
    replica.objects.rate = 400_000
    assert await is_hit(replica, *entry) == is_worth_it
    while not await is_hit(replica, *entry):  # The fetch goes on for the next job.
        pass
    assert sum(verb == "GET" for verb, _ in replica.objects.requests) == 2


@pytest.mark.parametrize(("compile_ms", "is_worth_it"), [(10 * MINUTE, True), (100, False)])
async def test_a_large_entry_is_sent_only_at_a_rate_that_beats_compiling(
    cold, monkeypatch, compile_ms, is_worth_it
):
    replica = await cold(("large", 2 * MIB, "p"), compile_ms=compile_ms)
    monkeypatch.setattr(limits, "WAIT_SECONDS", 0.7)
    replica.objects.rate = 100_000
    if hit := await replica.reader.read(replica.chain(), ac_key("large")):
        hit.close()
    assert bool(hit) == is_worth_it


@pytest.mark.parametrize("stuck_count", [1, 3])
async def test_silent_fetches_turn_off_no_other(cold, monkeypatch, stuck_count):
    stuck = [(("stuck", number), 2 * MIB, "stuck") for number in range(stuck_count)]
    others = [(number, 1000, f"p{number}") for number in range(10)]
    replica = await cold(*stuck, *others)
    replica.objects.broken[r"GET .*\.stuck"] = "silence"
    with monkeypatch.context() as patch:
        patch.setattr(limits, "WAIT_SECONDS", 0.05)
        assert not any(await asyncio.gather(*(is_hit(replica, *each) for each in stuck)))
    monkeypatch.setattr(fetcher, "OUTAGE_WAIT_SECONDS", 10)
    assert all(await asyncio.gather(*(is_hit(replica, *each) for each in others)))


async def test_a_silent_pack_leaves_places_for_others_and_is_read_again_when_it_answers(cold, monkeypatch):
    stuck = [(("stuck", number), 1000, "stuck") for number in range(100)]
    replica = await cold(*stuck, other := ("other", 1000, "p"))
    stream, silent = replica.objects.stream, [".stuck"]

    async def lose_requests(name, offset, size):
        if name.endswith(tuple(silent)):
            await asyncio.Event().wait()
        async for piece in stream(name, offset, size):
            yield piece

    monkeypatch.setattr(replica.objects, "stream", lose_requests)
    monkeypatch.setattr(limits, "WAIT_SECONDS", 0.5)
    monkeypatch.setattr(fetcher, "OUTAGE_WAIT_SECONDS", 2)
    assert not any(await asyncio.gather(*(is_hit(replica, *each) for each in stuck[:70])))
    assert await is_hit(replica, *other)
    silent.clear()  # The requests that were lost stay unanswered.
    for each in stuck[70:80]:
        if await is_hit(replica, *each):
            break
    assert all(await asyncio.gather(*(is_hit(replica, *each) for each in stuck[80:])))


async def test_large_fetches_that_take_every_place_leave_small_ones_theirs(cold, monkeypatch):
    monkeypatch.setattr(fetcher, "_LARGE_AT_ONCE", 2)
    large = [(number, 2 * MIB, "large") for number in range(5)]
    replica = await cold(*large, small := ("small", 1000, "p"))
    replica.objects.broken[r"GET .*\.large"] = "silence"
    reads = asyncio.gather(*(is_hit(replica, *each) for each in large))
    assert await is_hit(replica, *small) and not reads.done()
    replica.objects.broken.clear()
    assert all(await reads)


async def test_in_an_outage_reads_stop_asking_and_the_first_answer_ends_it(cold, monkeypatch):
    entries = [(number, 2 * MIB, "p") for number in range(7)]
    replica = await cold(*entries)
    replica.objects.broken["GET"] = "silence"
    replica.objects.requests.clear()
    with monkeypatch.context() as patch:
        patch.setattr(limits, "WAIT_SECONDS", 0.05)
        patch.setattr(fetcher, "OUTAGE_WAIT_SECONDS", 0.01)
        patch.setattr(fetcher, "_PROBE_SECONDS", 3600)
        assert not any([await is_hit(replica, *each) for each in entries])
    assert (len(replica.objects.requests), replica.errors("s3_unavailable")) == (3, 7)
    replica.objects.broken.clear()
    monkeypatch.setattr(fetcher, "OUTAGE_WAIT_SECONDS", 10)
    assert all([await is_hit(replica, *each) for each in entries])


async def test_a_download_that_breaks_goes_on_where_it_was(cold, monkeypatch):
    replica = await cold(entry := ("large", 2 * MIB, "p"))
    stream, offsets = replica.objects.stream, []

    async def one_piece_only(name, offset, size):
        offsets.append(offset)
        piece = await anext(stream(name, offset, size))
        yield piece
        if len(piece) < size:
            raise fetcher.StoreError("reset")

    monkeypatch.setattr(replica.objects, "stream", one_piece_only)
    assert await is_hit(replica, *entry)
    assert offsets == list(range(0, 2 * MIB, 256 << 10))

from random import Random

import pytest

from cacheserver.eviction import state
from cacheserver.eviction.evictor import MAX_PINNED_IN_A_ROW, POLICIES, Evictor
from cacheserver.eviction.traits import SHARED, traits
from cacheserver.model.limits import MAX_COMPILE_MS
from cacheserver.model.records import Kind

MAIN = traits(Kind.RESULT, "default", True)
PULL = traits(Kind.RESULT, "pull", False)
PULL_READS_MAIN = traits(Kind.RESULT, "pull", True)
MANIFEST = traits(Kind.MANIFEST, "default", True)
KIB = 1024

each_policy = pytest.mark.parametrize("policy", POLICIES)


def new(policy, capacity=1 << 40, backed=False):
    return Evictor(policy, capacity, backed=backed, short_share=0.5)


def drain(evictor, pinned=(), incoming_short=0):
    return [slot for slot, _ in iter(lambda: evictor.evict(1e6, pinned, incoming_short), None)]


def loaded(policy, rows, saved, **options):
    evictor = new(policy, **options)
    list(evictor.load(sorted(rows.values()), saved))
    return evictor


def exercise(evictor, rows, random, steps, start=0):
    """Random use, keeping `rows` as the index would."""
    for now in range(start, start + steps):
        slot, kind = random.randint(1, 300), random.choice([MAIN, PULL, PULL_READS_MAIN, MANIFEST])
        if slot not in rows:
            rows[slot] = (slot, 4096 << random.randrange(8), random.choice([0, 50, 900, 40_000]), kind, now)
            evictor.add(*rows[slot])
        elif (draw := random.random()) < 0.7:
            evictor.hit(slot, kind | SHARED * (draw < 0.1), now)
        elif draw < 0.8:
            evictor.remove(rows.pop(slot)[0])
        elif victim := evictor.evict(now, {slot}, 0):
            assert victim[0] != slot
            del rows[victim[0]]


def test_traits_keep_their_stored_values():
    kinds = ["default", "branch", "pull", "queue", "tag", "other"]
    assert [traits(Kind.RESULT, kind, False) for kind in kinds] == [0, 8, 16, 24, 32, 40]
    assert [traits(kind, "default", True) for kind in Kind] == [1, 3, 5]


@each_policy
@pytest.mark.parametrize("backed", [False, True])
def test_every_blob_leaves_exactly_once(policy, backed):
    evictor, rows = new(policy, 30 << 20, backed), {}
    exercise(evictor, rows, Random(1), 8000)
    assert sorted(drain(evictor)) == sorted(rows)


@each_policy
def test_extreme_sizes_and_times_are_taken(policy):
    evictor = new(policy)
    for slot, (size, ms) in enumerate([(0, 0), (1, 2**32 - 1), (1 << 45, 1), (1 << 45, 0)], start=1):
        evictor.add(slot, size, ms, MAIN, 0)
        for _ in range(300):
            evictor.hit(slot, MAIN | SHARED, 0)
    assert sorted(drain(evictor)) == [1, 2, 3, 4]


@each_policy
def test_among_equals_the_one_not_used_goes_with_its_age(policy):
    evictor = new(policy)
    for slot in 1, 2, 3:
        evictor.add(slot, 4096, 1000, MAIN, 10 * slot)
    evictor.hit(1, MAIN, 40)
    assert evictor.evict(100, (), 0) == (2, 80)


@each_policy
def test_a_pinned_blob_stays_and_can_go_later(policy):
    evictor = new(policy)
    for slot in 1, 2, 3:
        evictor.add(slot, 4096, 1000, MAIN, 0)
    assert drain(evictor, pinned={1, 3}) == [2]
    assert sorted(drain(evictor)) == [1, 3]


@each_policy
def test_a_long_run_of_pinned_blobs_is_passed_in_bounded_steps(policy):
    evictor, free = new(policy), 2 * MAX_PINNED_IN_A_ROW + 5
    for slot in range(1, free + 1):
        evictor.add(slot, 4096, 1000, MAIN, 0)
    assert [evictor.evict(0, range(free), 0) for _ in range(3)] == [None, None, (free, 0)]


@each_policy
def test_past_their_share_short_lived_blobs_push_out_only_each_other(policy):
    evictor = new(policy, 10 * 4096)
    for slot in range(1, 4):
        evictor.add(slot, 4096, 1, MAIN, 0)
    for slot in range(4, 11):
        evictor.add(slot, 4096, MAX_COMPILE_MS, PULL, 1)
    evictor.hit(10, MAIN | SHARED, 2)  # main stores the same blob.
    evictor.hit(1, PULL, 2)  # A pull request cannot make one short-lived.
    assert [evictor.evict(3, (), 4096)[0] for _ in range(2)] == [4, 5]
    assert evictor.evict(3, (), 4096)[0] in (1, 2, 3)  # 4 blocks and the upload are within the share.
    assert drain(evictor, incoming_short=6 * 4096) == [6, 7, 8, 9]


@each_policy
def test_pinned_short_lived_blobs_do_not_block_a_branch(policy):
    evictor = new(policy, 4 * 4096)
    for slot, kind in enumerate([MAIN, PULL, PULL, PULL], start=1):
        evictor.add(slot, 4096, 1000, kind, 0)
    assert evictor.evict(0, {2, 3, 4}, 4096) is None
    assert evictor.evict(0, {2, 3, 4}, 0)[0] == 1


@pytest.mark.parametrize("policy", ["gdsf", "payoff"])
@pytest.mark.parametrize(("backed", "order"), [(False, [2, 1]), (True, [1, 2])])
def test_compile_time_counts_unless_s3_has_the_blob(policy, backed, order):
    evictor = new(policy, backed=backed)
    evictor.add(1, 512 * KIB, 300_000, MAIN, 0)
    evictor.add(2, 16 * KIB, 50, MAIN, 0)
    assert drain(evictor) == order


def test_payoff_keeps_a_manifest_as_long_as_its_result():
    evictor = new("payoff")
    evictor.add(1, 4 * KIB, 3000, MAIN, 0)
    evictor.add(2, 64 * KIB, 500, MAIN, 0)  # Another compile ends in between.
    evictor.add(3, 256 * KIB, 3100, MANIFEST, 0)
    assert drain(evictor) == [2, 1, 3]


def test_a_manifest_is_not_paired_with_an_earlier_result_just_for_its_time():
    evictor = new("payoff")
    evictor.add(1, 64 * KIB, 3500, MAIN, 0)
    evictor.add(2, 4 * KIB, 3000, MAIN, 0)
    evictor.add(3, 256 * KIB, 3500, MANIFEST, 0)  # Its time includes preprocessing.
    assert drain(evictor) == [1, 2, 3]


def test_payoff_keeps_a_blob_that_scopes_share():
    evictor = new("payoff")
    for slot in 1, 2:
        evictor.add(slot, 64 * KIB, 1000, MAIN, 0)
    for slot, flag in (1, SHARED), (2, 0):
        for _ in range(3):
            evictor.hit(slot, MAIN | flag, 0)
    for _ in range(20):
        evictor.add(3, 4096, 1000, MAIN, 0)
        evictor.remove(3)
    assert drain(evictor) == [2, 1]


@each_policy
def test_the_largest_claim_pins_nothing(policy):
    evictor = new(policy)
    evictor.add(1, 4096, MAX_COMPILE_MS, MAIN, 0)
    for slot in range(2, 50):
        evictor.add(slot, 64 * KIB, 3000, MAIN, 0)
    for _ in range(5000):
        if (slot := evictor.evict(0, (), 0)[0]) == 1:
            return
        evictor.add(slot, 64 * KIB, 3000, MAIN, 0)
    pytest.fail("the blob outlived 100 turnovers of the disk")


def teach(evictor):
    """Pull requests' blobs are never hit, and main's are, a while later. Returns what is left."""
    rows, free = {}, list(range(1, 201))
    for now in range(6000):
        slot = free.pop() if free else evictor.evict(now, (), 0)[0]
        rows[slot] = (slot, 4096, 1000, PULL if now % 2 else MAIN, now)
        evictor.add(*rows[slot])
        for row in rows.values():
            if row[3:] == (MAIN, now - 120):
                evictor.hit(row[0], MAIN, now)
    return rows


def test_what_payoff_learns_survives_a_restart():
    evictor = new("payoff")
    rows = teach(evictor)
    restarted = loaded("payoff", rows, b"".join(evictor.snapshot()))
    for each, learned in (evictor, True), (restarted, True), (loaded("payoff", rows, None), False):
        each.add(300, 4096, 1000, MAIN, 7000)
        for _ in range(50):
            each.add(301, 4096, 1000, MAIN, 7000)
            each.remove(301)
        each.add(302, 4096, 1000, PULL, 7000)
        for _ in range(10):
            each.add(301, 4096, 1000, MAIN, 7000)
            each.remove(301)
        assert [slot for slot in drain(each) if slot >= 300] == ([302, 300] if learned else [300, 302])


@pytest.mark.parametrize("policy", ["lru", "gdsf"])
def test_a_restart_keeps_the_order(policy):
    evictor, rows = new(policy), {}
    exercise(evictor, rows, Random(2), 3000)
    assert drain(loaded(policy, rows, b"".join(evictor.snapshot()))) == drain(evictor)


@each_policy
@pytest.mark.parametrize("saver", POLICIES)
def test_a_stale_state_of_any_policy_loses_no_blob_and_revives_none(policy, saver, monkeypatch):
    monkeypatch.setattr(state, "CHUNK", 32)
    evictor, rows, random, saved = new(saver), {}, Random(3), b""
    exercise(evictor, rows, random, 2000)
    for step, piece in enumerate(evictor.snapshot()):
        saved += piece
        exercise(evictor, rows, random, 100, 2000 + 100 * step)
    restarted = loaded(policy, rows, saved)
    exercise(restarted, rows, random, 2000, 9000)
    assert sorted(drain(restarted)) == sorted(rows)


@each_policy
def test_another_policys_state_gives_the_order_and_a_reused_slot_is_new(policy):
    evictor, rows = new(policy), {slot: (slot, 4096, 1000, MAIN, slot) for slot in (1, 2, 3)}
    for row in rows.values():
        evictor.add(*row)
    evictor.hit(1, MAIN, 10)
    rows[2] = (2, 4096, 1000, MAIN, 50)
    assert drain(loaded("lru", rows, b"".join(evictor.snapshot()))) == [3, 1, 2]


def test_a_damaged_or_newer_state_falls_back_to_the_order_of_storing():
    evictor, rows = new("lru"), {slot: (slot, 4096, 1000, MAIN, 10 - slot) for slot in (1, 2, 3)}
    for row in rows.values():
        evictor.add(*row)
    saved = b"".join(evictor.snapshot())
    assert drain(loaded("lru", rows, saved)) == [1, 2, 3]
    flipped = [saved[:at] + bytes([saved[at] ^ 2]) + saved[at + 1 :] for at in range(0, len(saved), 7)]
    for bad in None, b"", saved[:9], saved[:-1], *flipped:
        assert drain(loaded("lru", rows, bad)) == [3, 2, 1]

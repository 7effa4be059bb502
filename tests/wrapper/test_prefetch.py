import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheclient.agent.reads import lists
from testbed.entries import sccache_key as key
from testbed.processes import wait_for


def body(name):
    return name.encode() * 15  # About 1 kB.


def store(runner, names, *options):
    job = runner.start(*options)
    for name in names:
        job.get(name)
        job.put(name, body(name))
    assert job.stop()["fault"] is None


def replay(job, names):
    """Asks at a compiler's pace, in the sense that the agent gets a turn in between."""
    for name in names:
        assert job.get(name) == body(name)
        time.sleep(0.004)
    return job.stop()["transfers"]


def keys(leg, count):
    return [key((leg, number)) for number in range(count)]


def test_a_pull_request_streams_mains_list_and_counts_only_what_it_uses(
    runner, gateway, shared_server, project
):
    names = keys("all", 100)
    store(runner, names)
    gateway.requests.clear()
    job = runner.start("--branch", "refs/pull/1")
    wait_for(lambda: job.prefetched() == 100)
    transfers = replay(job, names[:60])
    assert (transfers["prefetched"], transfers["prefetched_used"], gateway.lookups()) == (100, 60, [])
    assert [hit for _, _, used in gateway.seen("/used/") for hit in json.loads(used)["hits"]] == names[:60]


def test_an_unchanged_list_is_not_stored_again(runner, gateway):
    store(runner, keys("all", 10))
    gateway.requests.clear()
    job = runner.start()
    wait_for(lambda: job.prefetched() == 10)
    replay(job, keys("all", 10))
    assert not gateway.seen("PUT ")


def test_each_leg_of_a_matrix_finds_its_own_list(runner):
    """The legs have one scope, one name and the same first keys, as after the same configure step."""
    legs = {leg: keys("configure", 40) + keys(leg, 300) for leg in ("debug", "release")}
    for names in legs.values():
        store(runner, names)
    store(runner, keys("configure", 40), "--job-name", "configure only")
    for names in legs.values():
        transfers = replay(runner.start(), names)
        assert transfers["prefetched_used"] > 200


def test_a_rebased_pull_request_also_streams_its_bases_newer_list(runner):
    store(runner, keys("old", 20), "--branch", "refs/pull/1")
    store(runner, keys("new", 200))
    assert replay(runner.start("--branch", "refs/pull/1"), keys("new", 200))["prefetched_used"] > 100


def test_it_backs_off_when_the_build_misses(runner):
    store(runner, keys("old", 400))
    job = runner.start()
    wait_for(lambda: job.prefetched() == 128)
    for name in keys("new", 50):
        assert job.get(name) is None
    assert job.stop()["transfers"]["prefetched"] == 128


def test_it_keeps_within_its_budget_and_goes_on_as_entries_are_used(runner):
    names = keys("all", 120)
    store(runner, names)
    job = runner.start("--prefetch-size", "40kB")
    wait_for(lambda: job.prefetched() > 30)
    time.sleep(0.2)
    assert job.prefetched() * len(body(names[0])) <= 40_000
    assert replay(job, names)["prefetched_used"] > 60


def test_a_lookup_never_waits_for_it(runner, gateway):
    names = keys("all", 10)
    store(runner, names)
    gateway.requests.clear()
    gateway.set("hang", only="prefetch=1")
    job = runner.start()
    wait_for(lambda: gateway.seen("prefetch=1"))
    assert [job.get(name) for name in names] == [body(name) for name in names]
    assert job.stop()["fault"] is None


def test_the_first_entries_do_not_wait_for_the_answer_about_the_scope(runner, gateway):
    store(runner, keys("all", 10))
    gateway.requests.clear()
    gateway.set("hang", only="/api/v1/scope/")
    job = runner.start()
    wait_for(lambda: gateway.seen("prefetch=1"))
    gateway.set(None)
    job.stop()


def test_a_write_replaces_what_was_prefetched(runner, gateway):
    store(runner, [key(1)])
    job = runner.start()
    wait_for(job.prefetched)
    job.put(key(1), b"newer")
    wait_for(lambda: len(gateway.seen(key(1))) == 2)
    time.sleep(0.2)
    assert job.get(key(1)) == b"newer"


@pytest.mark.parametrize(
    "data",
    [b"", b"\xff", b"{}", b"[1]", b"[" * 10**5, b'[{"name":"../x","kind":1,"sketch":[]}]', b'[{"name":1}]'],
    ids=range(7),
)
def test_an_unreadable_catalogue_or_list_is_empty(data):
    assert lists.decode_catalogue(data) == lists.decode_list(data) == []


@given(st.lists(st.sets(st.integers(0, 300), min_size=1, max_size=8), max_size=60))
def test_a_catalogue_is_bounded_and_survives_its_codec(jobs):
    catalogue = []
    for numbers in jobs:
        catalogue = lists.with_list(catalogue, "kind", [key(number) for number in numbers])
        assert catalogue[0].sketch == {lists.mark(key(number)) for number in numbers}
    assert len({listing.name for listing in catalogue}) == len(catalogue) <= 48
    assert lists.decode_catalogue(lists.encode_catalogue(catalogue)) == catalogue

import errno
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheserver.model.records import Kind
from cacheserver.protocol.scopes import Scope
from cacheserver.status.history import MAX_JOBS, MAX_SCOPES, History
from cacheserver.status.series import PERIODS, Series, merge_idle_rows, total
from tests.status.events import MAIN, NOON, build, figures, job, pull, report


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history"


@pytest.fixture
def history(path):
    return History(path, 1 << 20)


def test_only_results_count(history):
    build(history, NOON, MAIN, hits=3, misses=1, compile_ms=1500)
    build(history, NOON, MAIN, hits=9, misses=9, kind=Kind.MANIFEST)
    build(history, NOON, MAIN, hits=9, misses=9, kind=Kind.META)
    assert figures(report(history)["total"]) == (3, 1, 4.5)
    assert report(history)["total"]["hit_rate"] == 0.75


def test_each_period_holds_its_own_traffic_in_the_right_step(history):
    for age, hits in ((40 * 86400, 1000), (3 * 86400, 100), (2 * 3600, 10), (120, 1)):
        build(history, NOON - age, MAIN, hits=hits)

    def busy(period):
        series = report(history, period=period)["total"]["series"]
        return {NOON - point["at"]: point["hits"] for point in series if point["hits"]}

    assert busy("1h") == {120: 1}
    assert busy("24h") == {7200: 10, 1800: 1}
    assert busy("30d") == {3.5 * 86400: 100, 43200: 11}


def test_a_clock_that_steps_back_loses_nothing(history):
    build(history, NOON, MAIN, hits=1)
    build(history, NOON - 300, MAIN, hits=2)
    assert [point["hits"] for point in report(history, period="1h")["total"]["series"][-6:]] == [
        2,
        0,
        0,
        0,
        0,
        1,
    ]


def test_a_busy_scope_keeps_a_bounded_number_of_slots(history):
    for hour in range(1000):
        build(history, NOON + hour * 3600, MAIN, hits=1)
    slots = history.snapshot().table[MAIN].slots
    assert {name: len(slots[name]) for name in PERIODS} == {"1h": 60, "24h": 48, "30d": 30}


def test_a_flood_of_refs_keeps_the_totals_and_the_branches(history):
    build(history, NOON - 600, MAIN, hits=7)
    for number in range(3000):
        build(history, NOON, pull(number), hits=1, misses=1)
    found = report(history)
    assert len(found["scopes"]) == MAX_SCOPES
    assert [figures(row) for row in found["cuda_versions"]] == [(3007, 3000, 3007)]
    assert report(history, ref=MAIN.ref)["total"]["hits"] == 7


def test_dead_branches_make_room_for_a_new_pull_request(history):
    for number in range(MAX_SCOPES):
        build(history, NOON - 10 * 86400, MAIN._replace(ref=f"refs/heads/{number}"), hits=1)
    build(history, NOON, pull(1), hits=1)
    assert [row["ref"] for row in report(history)["scopes"]] == ["refs/pull/1"]
    assert [row["hits"] for row in report(history, period="30d")["projects"]] == [MAX_SCOPES + 1]


@given(
    st.lists(st.builds(Scope, *[st.sampled_from("abcd")] * 3), min_size=1, unique=True),
    st.integers(1, 10),
)
def test_folding_fits_any_limit_and_never_moves_counts_to_another_project(scopes, limit):
    table = {scope: Series(scope.ref == "a") for scope in scopes}
    for series in table.values():
        series.add(NOON, (1, 2, 3))
    merge_idle_rows(table, limit)
    hits = {scope: total(series.slots["24h"].values())[0] for scope, series in table.items()}
    assert len(table) <= limit
    assert sum(hits.values()) == len(scopes)
    for project in "abcd":
        kept = sum(count for scope, count in hits.items() if scope.project == project)
        assert kept <= sum(scope.project == project for scope in scopes)


def test_a_busy_project_does_not_push_out_the_jobs_of_a_quiet_one(history):
    history.merge_jobs([job(scope=pull(1, "quiet"))])
    for number in range(MAX_JOBS + 50):
        history.merge_jobs([job(name=str(number))])
    jobs = report(history)["jobs"]
    assert len(jobs) == MAX_JOBS
    assert (jobs[0]["name"], jobs[-1]["project"]) == (str(MAX_JOBS + 49), "quiet")


async def test_it_survives_a_restart(history, path):
    build(history, NOON, MAIN, hits=3, misses=1)
    history.merge_jobs([job(name="ünï", hits=3, seconds=1.5)])
    await history.save()
    again = History(path, 1 << 20)
    assert report(again) == report(history)
    build(again, NOON, MAIN, hits=1)
    assert figures(report(again)["total"]) == (4, 1, 4)


@pytest.mark.parametrize("at_start", [False, True])
async def test_a_small_limit_costs_detail_and_no_count(path, at_start):
    history, noise = History(path, 1 << 20 if at_start else 10 << 10), random.Random(1)
    for _ in range(400):
        scope = pull(noise.getrandbits(200))
        build(history, NOON - noise.randrange(3000), scope, hits=2, misses=1)
        history.merge_jobs([job(scope=scope, name=noise.randbytes(40).hex())])
    await history.save()
    again = report(History(path, 10 << 10))
    assert path.stat().st_size <= 4096
    assert list(path.parent.iterdir()) == [path]
    assert figures(again["total"]) == (800, 400, 800)
    assert again["jobs"][0]["name"] == report(history)["jobs"][0]["name"]


async def test_any_damage_gives_an_empty_history_or_the_right_one(history, path, caplog):
    build(history, NOON, MAIN, hits=3)
    history.merge_jobs([job(name="linux")])
    await history.save()
    good, right = path.read_bytes(), history.snapshot()
    for at in range(len(good)):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]):
            path.write_bytes(damaged)
            caplog.clear()
            found = History(path, 1 << 20).snapshot()
            assert found == right or (found == ({}, []) and "starts again" in caplog.text)


async def test_a_full_disk_keeps_the_old_file_warns_once_and_is_tried_again(
    history, path, monkeypatch, caplog
):
    def write_a_little(draft, data):
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    build(history, NOON, MAIN, hits=1)
    await history.save()
    build(history, NOON, MAIN, hits=1)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_a_little)
        await history.save()
        await history.save()
    assert caplog.text.count("No space left") == 1
    assert list(path.parent.iterdir()) == [path]
    assert report(History(path, 1 << 20))["total"]["hits"] == 1
    await history.save()
    assert report(History(path, 1 << 20))["total"]["hits"] == 2

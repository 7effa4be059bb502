import errno
import random
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheserver.model.records import Kind
from cacheserver.protocol.scopes import Scope
from cacheserver.remote import codec
from cacheserver.status import job_list, totals
from cacheserver.status.job_list import MAX_BYTES, MAX_JOBS, KeptJob
from cacheserver.status.jobs import MAX_ENCODED_SIZE, restore_job
from cacheserver.status.series import PERIODS, Counts, Series, merge_idle_rows, total
from cacheserver.status.totals import MAX_CAUSES, MAX_SCOPES, Totals
from tests.status.events import MAIN, NOON, build, figures, job, open_history, pull, report


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history"


@pytest.fixture
def history(path):
    return open_history(path.parent, 1 << 20)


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


def test_a_busy_scope_keeps_a_bounded_number_of_steps(history):
    for hour in range(1000):
        build(history, NOON + hour * 3600, MAIN, hits=1)
    steps = history.snapshot().totals.scopes[MAIN].steps
    assert {name: len(steps[name]) for name in PERIODS} == {"1h": 60, "24h": 48, "30d": 30}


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
        series.add(NOON, Counts(1, 2, 3))
    merge_idle_rows(table, limit)
    hits = {scope: total(series.steps["24h"].values())[0] for scope, series in table.items()}
    assert len(table) <= limit
    assert sum(hits.values()) == len(scopes)
    for project in "abcd":
        kept = sum(count for scope, count in hits.items() if scope.project == project)
        assert kept <= sum(scope.project == project for scope in scopes)


def test_a_busy_project_does_not_push_out_the_jobs_of_a_quiet_one(history):
    history.jobs.add([job(scope=pull(1, "quiet"))])
    for number in range(MAX_JOBS + 50):
        history.jobs.add([job(name=str(number))])
    jobs = report(history)["jobs"]
    assert len(jobs) == MAX_JOBS
    assert (jobs[0]["name"], jobs[-1]["project"]) == (str(MAX_JOBS + 49), "quiet")


async def test_it_survives_a_restart(history, path):
    build(history, NOON, MAIN, hits=3, misses=1)
    history.jobs.add([job(name="ünï", hits=3, seconds=1.5)])
    await history.save()
    again = open_history(path.parent, 1 << 20)
    assert report(again) == report(history)
    build(again, NOON, MAIN, hits=1)
    assert figures(report(again)["total"]) == (4, 1, 4)


@pytest.mark.parametrize("at_start", [False, True])
async def test_a_small_limit_costs_detail_and_no_count(path, at_start):
    history, noise = open_history(path.parent, 1 << 20 if at_start else 10 << 10), random.Random(1)
    for number in range(400):
        scope = pull(noise.getrandbits(200))
        build(history, NOON - noise.randrange(3000), scope, hits=2, misses=1)
        history.jobs.add([job(NOON - 400 + number, scope, name=noise.randbytes(40).hex())])
    await history.save()
    await open_history(path.parent, 10 << 10).save()
    again = report(open_history(path.parent, 10 << 10))
    assert path.stat().st_size <= 4096
    assert sum(each.stat().st_blocks * 512 for each in path.parent.rglob("*")) <= (10 + 32) << 10
    assert figures(again["total"]) == (800, 400, 800)
    assert again["jobs"][0]["name"] == report(history)["jobs"][0]["name"]


async def test_any_damage_gives_an_empty_history_or_the_right_one(history, path, caplog):
    build(history, NOON, MAIN, hits=3)
    await history.add_job(job(name="linux", causes=[{"kind": "new", "seconds": 1}]), long_lived=True)
    await history.save()
    good, right = path.read_bytes(), history.snapshot().totals
    for at in range(len(good)):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]):
            path.write_bytes(damaged)
            caplog.clear()
            found = open_history(path.parent, 1 << 20).snapshot().totals
            assert found == right or (found == Totals() and "starts again" in caplog.text)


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
    assert report(open_history(path.parent, 1 << 20))["total"]["hits"] == 1
    await history.save()
    assert report(open_history(path.parent, 1 << 20))["total"]["hits"] == 2


ANY_TEXT = st.text(st.characters(), max_size=12) | st.sampled_from(["\udcff", "é" * 500])
AMOUNTS = {"files": st.integers(0, 10**9), "seconds": st.integers(0, 99) | st.floats(0, 10**9)}
WORDS = dict.fromkeys(("kind", "subject", "text", "advice"), ANY_TEXT)
CAUSES = st.lists(
    st.fixed_dictionaries({}, optional=AMOUNTS | WORDS | {"sources": st.lists(ANY_TEXT)}), max_size=3
)
REPORTS = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(("name", "tool"), ANY_TEXT),
        **dict.fromkeys(("hits", "misses", "host_hits", "wrong_hits"), AMOUNTS["files"]),
        **dict.fromkeys(("seconds", "seconds_saved", "host_seconds_saved"), AMOUNTS["seconds"]),
        **dict.fromkeys(("causes", "costliest", "plain"), CAUSES),
        **dict.fromkeys(("bases", "wrong"), st.lists(ANY_TEXT, max_size=3)),
        "write_only": st.booleans(),
    },
)


@given(REPORTS)
def test_a_record_comes_back_as_the_types_that_were_written(body):
    """A repr tells a tuple from a named one, and 1 from 1.0."""
    written, added = job(**body), Totals()
    added.add_job(written, long_lived=True)
    from_bucket = restore_job(codec.unseal(codec.seal(written.as_mapping())))
    assert repr(KeptJob.of(written).whole()) == repr(from_bucket) == repr(written)
    assert repr(totals.decode(totals.encode(added, 1 << 20))) == repr(added)


async def test_totals_are_of_all_jobs_however_few_are_listed(history, path, monkeypatch):
    monkeypatch.setattr(job_list, "MAX_JOBS", 5)
    for number in range(12):
        cause = {"kind": "header", "subject": "a.h", "files": 2, "seconds": 10, "sources": [f"{number}.c"]}
        await history.add_job(job(NOON - 99 + number, pull(number), causes=[cause], plain=[cause]), False)
        await history.add_job(job(NOON - 98.5 + number, write_only=True, misses=3), True)
    await history.save()
    found = report(open_history(path.parent))
    assert (len(found["jobs"]), found["lost"]["seconds"], found["total"]["write_only"]) == (5, 120, 36)
    for (cause,) in (found["lost"]["causes"], found["lost"]["uncacheable"]):
        assert (cause["jobs"], cause["files"], cause["seconds"]) == (12, 24, 120)
        assert cause["sources"][:2] == ("11.c", "10.c") and cause["last_job"] == found["jobs"][1]["id"]
    assert report(history, ref="refs/pull/3")["lost"]["causes"][0]["jobs"] == 1


def test_a_flood_of_causes_keeps_the_costly_ones_and_other_projects():
    added = Totals()
    added.add_job(job(scope=pull(0, "quiet"), causes=[{"subject": "cheap", "seconds": 0.1}]), False)
    for number in range(120):
        causes = [{"subject": f"{number}-{each}", "seconds": 1} for each in range(19)]
        added.add_job(job(scope=pull(number), causes=[*causes, {"subject": "always", "seconds": 2}]), False)
    costs = Counter()
    for key, row in added.causes.items():
        costs[key.subject] += total(row.series.steps["24h"].values()).lost_ms
    assert len(added.causes) <= MAX_CAUSES
    assert (costs["cheap"], costs["always"]) == (100, 240_000)


async def test_a_reader_s_largest_reports_are_bounded_and_each_is_written_once(tmp_path, monkeypatch):
    monkeypatch.setattr(job_list, "MAX_BYTES", limit := MAX_BYTES // 40)
    history, noise, written, write = open_history(tmp_path), random.Random(1), [], Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda path, data: written.append(path) or write(path, data))
    await history.add_job(honest := job(NOON - 1), long_lived=True)
    for _ in range(30):
        sources = [noise.randbytes(100).hex() for _ in range(200)]
        causes = [{"text": "😀" * 400, "sources": sources[each::20]} for each in range(20)]
        await history.add_job(largest := job(may_write=False, causes=causes, plain=causes), long_lived=False)
    assert len(msgspec.msgpack.encode(largest)) <= MAX_ENCODED_SIZE and largest.causes[0].sources
    assert sum(len(each.data) for each in history.jobs.kept) <= limit
    assert len(written) == len(set(written)) == 31
    assert open_history(tmp_path).jobs.find(honest.id).whole() == honest

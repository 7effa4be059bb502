import pytest

from cacheserver.model.errors import BadRequestError
from cacheserver.protocol.units import format_percent
from cacheserver.status import wording
from cacheserver.status.jobs import judge
from cacheserver.status.page import Viewer, render_page
from cacheserver.status.report import Query, S3Storage, Storage, read_query
from cacheserver.status.text import render_text
from tests.status.events import MAIN, NOON, build, job, open_history, pull, report


@pytest.fixture
def history(tmp_path):
    return open_history(tmp_path)


def test_traffic_is_grouped_and_filtered(history):
    build(history, NOON, MAIN, hits=1, misses=3)
    build(history, NOON, MAIN._replace(cuda="cpu"), hits=20)
    build(history, NOON, pull(1, "vision"), hits=6)
    found = report(history)
    assert [(row["project"], row["hits"]) for row in found["projects"]] == [("torch", 21), ("vision", 6)]
    assert [(row["cuda"], row["hit_rate"]) for row in found["cuda_versions"]] == [("cpu", 1), ("12.4", 0.7)]
    assert report(history, project="torch", cuda="12.4")["total"]["hit_rate"] == 0.25


def test_a_query_takes_the_spellings_of_a_url():
    given = {"project": "Torch", "cuda": "cu124", "ref": " main ", "name": " ", "period": ""}
    assert read_query(given) == Query("24h", *MAIN)


@pytest.mark.parametrize(
    "given",
    [{"period": "2h"}, {"project": "a b"}, {"cuda": "cu12"}, {"ref": "a..b"}, {"page": "0"}, {"job": "7"}],
)
def test_a_bad_query_is_named(given):
    with pytest.raises(BadRequestError, match=repr(*given.values())):
        read_query(given)


@pytest.mark.parametrize(
    "body",
    [
        {"hits": -1},
        {"hits": 1.5},
        {"misses": True},
        {"errors": 10**30},
        {"seconds": "3"},
        {"name": 7},
        {"write_only": 1},
        {"causes": ["x"]},
    ],
)
def test_a_bad_job_names_its_field(body):
    with pytest.raises(BadRequestError, match=rf"`\$\.{next(iter(body))}\b"):
        job(**body)


@pytest.mark.parametrize(
    ("last", "fell"),
    [
        ({"name": "linux", "hits": 20, "misses": 80}, True),
        ({"name": "linux", "hits": 80, "misses": 20}, False),
        ({"name": "linux", "misses": 2}, False),
        ({"name": "linux"}, False),
        ({"name": "linux", "misses": 100, "write_only": True}, False),
        ({"name": "a new job", "misses": 100}, False),
        ({"name": "linux", "misses": 100, "scope": MAIN._replace(cuda="13.0")}, False),
    ],
)
def test_a_job_fell_when_it_did_much_worse_than_its_like(last, fell):
    earlier = [job(name="linux", hits=hits, misses=100 - hits) for hits in (0, 95, 97)]
    assert [verdict.fell for verdict in judge([*earlier, job(**last)])] == [False, False, False, fell]


def test_a_fall_of_exactly_30_points_always_counts():
    for usual in range(35, 101):
        jobs = [job(hits=hits, misses=100 - hits) for hits in (usual, usual - 30)]
        assert [verdict.fell for verdict in judge(jobs)] == [False, True]


def test_long_names_that_differ_at_their_end_stay_two():
    first, second = (
        job(name="x" * 5000 + end, hits=hits, misses=100 - hits) for end, hits in (("a", 100), ("b", 0))
    )
    assert first.name != second.name and len(first.name) == 200
    assert [verdict.fell for verdict in judge([first, second])] == [False, False]


def test_a_bucket_that_was_never_read_is_not_called_current(history):
    s3 = S3Storage("s3://bucket/ci", 0, 0, 0, 0, 0, 1, None, was_read=False)
    found = report(history, storage=Storage(0, 1, 0, 0, 0, "lru", NOON, s3))
    assert wording.gauges(found["storage"])[-1].note.endswith("bucket not read yet")


def test_a_job_that_fell_stays_in_sight(history):
    for hits in (100, 0, *[100] * 50):
        history.jobs.add([job(name="linux", hits=hits, misses=100 - hits)])
    found = report(history)
    assert [shown["fell"] for shown in wording.shown_jobs(found)] == [False] * 20
    assert [shown["hits"] for shown in wording.troubled_jobs(found)] == [0]


def test_read_only_jobs_change_no_verdict_on_the_others():
    jobs = [job(hits=100), *[job(misses=100, may_write=False)] * 5, job(misses=100)]
    assert list(judge(jobs))[-1] == (1, True)


def test_rounding_hides_neither_a_miss_nor_a_hit():
    assert list(map(format_percent, (1, 0.9999, 0.5, 0.0001, 0, None))) == [
        "100%",
        "99%",
        "50%",
        "1%",
        "0%",
        "–",
    ]


@pytest.mark.parametrize(
    ("render", "where"), [(render_page, Viewer("http://cache")), (render_text, "http://cache")]
)
def test_both_forms_show_s3_trouble_and_merged_rows(history, render, where):
    for number in range(600):
        build(history, NOON, pull(number), hits=1)
    s3 = S3Storage("s3://bucket/ci", 3 << 30, 8 << 30, 12, 5 << 20, 600, 300, "access denied")
    found = report(history, storage=Storage(1 << 30, 2 << 30, 0, 0, 1, "lru", NOON - 60, s3))
    shown = render(found | {"tokens": False, "default_branch": "main"}, where)
    for text in ("access denied", "3 GiB of 8 GiB", "5 MiB", "oldest 10 min", "1 blob,", "(others)", " more"):
        assert text in shown

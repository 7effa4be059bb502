"""A laptop: it reads what CI built, keeps what it builds itself, and is often off the network."""

import os

import pytest

from cacheclient.agent.reads.local_cache import LocalCache
from cacheclient.agent.reads.offline import Offline
from cacheclient.agent.spool import Body, Spool, Traits
from cacheclient.context.origin import Origin
from testbed.entries import sccache_key as key
from testbed.processes import wait_for
from testbed.runner import the_warning

LAPTOP = ("--read-only", "--local-size", "1G")


def test_it_hits_what_ci_built_and_what_it_built_itself(runner, gateway):
    """The header decides the object, so the server's receipts have to stand behind the local ones."""
    (runner.directory / "one.c").write_text('#include "value.h"\nint one(void) { return VALUE; }\n')

    def build(value, *options):
        (runner.directory / "value.h").write_text(f"#define VALUE {value}\n")
        for name in ("value.h", "one.c"):
            os.utime(runner.directory / name, (1, 1))
        hits = runner.build(["one.c"], *options)["hits"]
        return hits, (runner.directory / "one.o").read_bytes()

    _, on_main = build(1)
    gateway.requests.clear()
    hits, own = build(2, *LAPTOP)
    assert (hits, gateway.seen("PUT ")) == (0, [])
    build(3)
    assert build(1, *LAPTOP) == (1, on_main)
    assert build(3, *LAPTOP)[0] == 1
    gateway.set("refuse")
    assert build(2, *LAPTOP) == (1, own)
    gateway.set(None)
    assert build(2)[0] == 0


def test_it_remembers_a_server_that_was_silent_and_finds_it_again(runner, gateway, shared_server, project):
    built_by_ci, *sources = runner.sources("ci", "first", "second")
    runner.build([built_by_ci])
    gateway.set("hang")
    reports = [runner.build([source], *LAPTOP) for source in sources]
    assert [report["seconds_lost"] > 1 for report in reports] == [True, False]
    assert "answer" in the_warning(reports[1])
    gateway.set(None)
    job = runner.start(*LAPTOP)
    shared_server.put(f"/cache/{project}/cpu/main/{key('canary')}", b"back")
    wait_for(lambda: job.get(key("canary")))
    job.compile([built_by_ci])
    report = job.stop()
    assert (report["hits"], report["warnings"]) == (1, [])


def test_a_job_that_can_neither_read_nor_store_compiles_plainly_until_it_can(runner, gateway):
    sources = runner.sources("one")
    runner.build(sources)
    gateway.set("refuse")
    job = runner.start("--read-only")
    bypass = job.folder / "build/bypass"
    wait_for(bypass.exists)
    gateway.set(None)
    wait_for(lambda: not bypass.exists())
    job.compile(sources)
    assert job.stop()["hits"] == 1


def test_only_a_long_row_of_quick_misses_is_compiled_plainly_and_not_for_long():
    offline = Offline(has_local_cache=True)
    for interruption in (offline.hit, lambda: offline.compiled(5000, 0)):
        for _ in range(23):
            offline.compiled(20, 0)
        interruption()
    assert not offline.compiles_plainly(0)
    for _ in range(24):
        offline.compiled(20, 0)
    assert [offline.compiles_plainly(now) for now in (0.5, 4)] == [True, False]


@pytest.fixture
def local(tmp_path):
    return LocalCache(
        tmp_path,
        Origin("", "project", "refs/heads/main", None, None, "", False, []),
        100_000,
        Spool(str(tmp_path / "spool")),
    )


def test_the_local_cache_drops_what_was_used_longest_ago(local, tmp_path):
    for number in range(30):
        local.put("cpu", str(number), Body(8000, [bytes(8000)], traits=Traits(number)))
        os.utime(next(tmp_path.glob(f"local/project/*/cpu/{number}")), (number, number))
        assert local.get("cpu", "0")
    local.trim()
    kept = [number for number in range(30) if local.get("cpu", str(number))]
    assert kept == [0, *range(31 - len(kept), 30)]
    assert 10 <= len(kept) <= 12
    assert local.get("cpu", "29")[0].traits.compile_ms == 29


def test_a_local_file_that_is_cut_short_is_a_miss(local, tmp_path):
    local.put("cpu", "key", Body(5, [b"entry"]))
    next(tmp_path.glob("local/project/*/cpu/key")).write_bytes(b"\0")
    assert local.get("cpu", "key") == []


def test_the_local_cache_is_private_and_gives_a_branch_nothing_of_a_pull_requests(runner):
    sources = runner.sources("one")
    fork = {"CACHECLIENT_BRANCH": "", "GITHUB_ACTIONS": "true", "GITHUB_REF": "refs/heads/main"}
    jobs = [
        ({"CACHECLIENT_BRANCH": "refs/pull/1"}, 0),
        (fork | {"GITHUB_EVENT_NAME": "workflow_run"}, 0),
        ({}, 0),
        ({"CACHECLIENT_BRANCH": "refs/pull/2"}, 1),
    ]
    assert [runner.build(sources, *LAPTOP, **variables)["hits"] for variables, _ in jobs] == [
        n for _, n in jobs
    ]
    assert (runner.temporary / ".cache/cacheclient/local").stat().st_mode & 0o077 == 0

"""The build succeeds, loses little, and warns once, whatever happens to the cache."""

import json
import time

import pytest

from testbed.delayed_link import Link
from testbed.entries import sccache_key as key
from testbed.processes import wait_for
from testbed.runner import the_warning

FAULTS = {"refuse": "refused", "hang": "did not answer", 401: "401", 429: "429", 500: "500"}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_the_start(runner, gateway, fault):
    gateway.set(fault)
    report = runner.build(runner.sources("a", "b", "c", "d", "e"), CACHECLIENT_TOKEN="hunter2")
    assert report["misses"] == 5
    assert FAULTS[fault] in the_warning(report)
    assert report["seconds_lost"] < 5
    assert "hunter2" not in str(report)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_mid_build_and_caching_resumes(runner, gateway, shared_server, project, fault):
    before, after, *during = runner.sources("before", "after", "a", "b", "c", "d")
    shared_server.put(f"/cache/{project}/cpu/main/{key('canary')}", b"back")
    job = runner.start("--prefetch-size", "0")
    job.compile([before, after])
    wait_for(lambda: len(gateway.seen("PUT ")) == 4)
    gateway.set(fault)
    job.compile(during)
    gateway.set(None)
    gateway.drop_connections()
    wait_for(lambda: job.get(key("canary")), timeout=10)
    job.compile([after])
    report = job.stop()
    assert (report["hits"], report["misses"], report["transfers"]["dropped"]) == (1, 6, 0)
    assert FAULTS[fault] in the_warning(report)
    assert report["seconds_lost"] < 5
    assert runner.build(during)["hits"] == 4


@pytest.mark.parametrize(
    ("fault", "text"),
    [("cut", "failed"), ("trickle", "did not answer"), ("html", "not in the expected form")],
)
def test_a_bad_reply_is_a_miss(runner, gateway, shared_server, project, fault, text):
    shared_server.put(f"/cache/{project}/cpu/main/{key(1)}", b"entry" * 100)
    gateway.set(fault, only="/batch/")
    job = runner.start("--prefetch-size", "0")
    assert job.get(key(1)) is None
    assert text in the_warning(job.stop())


@pytest.mark.parametrize("fault", ["hang", 503, 507, 413])
def test_stores_that_fail_leave_reads_going(runner, gateway, shared_server, project, fault):
    shared_server.put(f"/cache/{project}/cpu/main/{key('old')}", b"old")
    gateway.set(fault, only="PUT ")
    job = runner.start()
    for number in range(20):
        job.put(key(number), b"new")
    assert job.get(key("old")) == b"old"
    report = job.stop()
    assert report["transfers"]["dropped"] == 20
    assert ("stopped taking them" if fault == "hang" else str(fault)) in the_warning(report)


def test_stores_go_on_past_connections_that_stay_silent(runner, gateway, shared_server, project):
    job = runner.start("--prefetch-size", "0")
    wait_for(lambda: gateway.seen("/scope/"))
    gateway.set("hang")
    for number in range(20):
        job.get(key(number))
        job.put(key(number), b"entry")
    assert len(gateway.seen("PUT ")) <= 2
    gateway.set(None)
    path = f"/cache/{project}/cpu/main"
    wait_for(lambda: all(shared_server.get(f"{path}/{key(n)}").status == 200 for n in range(20)), timeout=20)


def test_strict_fails_after_the_build(runner, gateway):
    gateway.set(500)
    done = runner.client("run", "--strict", "--", "touch", "built")
    assert done.returncode == 1
    assert (runner.directory / "built").exists()
    started = runner.client("start", "--strict")
    assert (started.returncode, started.stdout) == (1, "")
    assert "500" in started.stderr
    wait_for(runner.is_clean, timeout=10)


def test_an_agent_that_cannot_load_costs_only_the_cache(runner, tmp_path):
    (tmp_path / "hmac.py").write_text(
        "raise ImportError('this Python is broken')"
    )  # Only the agent needs it.
    report = runner.build(runner.sources("one"), PYTHONPATH=str(tmp_path))
    assert the_warning(report) == "the agent could not start: ImportError: this Python is broken"
    wait_for(runner.is_clean, timeout=10)


def test_no_stock_tool_is_needed(runner, tmp_path):
    for name in ("sh", "gcc", "as"):
        (tmp_path / name).symlink_to(f"/usr/bin/{name}")
    sources = runner.sources("one")
    assert [runner.build(sources, "--strict", PATH=str(tmp_path))["hits"] for _ in range(2)] == [0, 1]
    report = runner.build(sources, "--tool", "sccache", PATH=str(tmp_path))
    assert (report["hits"], the_warning(report)) == (1, "--tool names sccache, which is not on PATH")


def test_a_server_that_is_too_old_costs_only_the_cache_and_is_named(runner, shared_server):
    reply = json.dumps(
        json.loads(shared_server.get("/api/v1/scope/app/cpu/main").body) | {"version": "0.1.0"}
    )
    with Link(shared_server.port) as link:
        link.broken["GET /api/v1/scope"] = (
            f"HTTP/1.1 200 OK\r\nContent-Length: {len(reply)}\r\n\r\n{reply}".encode()
        )
        report = runner.build(runner.sources("one"), "--server", link.url)
    assert "is cacheserver 0.1.0" in the_warning(report) and "upgrade the servers first" in report["fault"]
    assert (runner.directory / "one.o").exists()


@pytest.mark.parametrize(
    ("variables", "text"),
    [
        ({"CACHECLIENT_SERVER": ""}, "no server is set"),
        ({"CACHECLIENT_TOKEN_FILE": "absent"}, "No such file"),
    ],
)
def test_a_missing_setting_costs_only_the_cache(runner, variables, text):
    assert text in the_warning(runner.build(runner.sources("one"), **variables))


def test_retries_back_off(runner, gateway):
    gateway.set(503)
    job = runner.start()
    for number in range(5):
        job.get(key(number))
        job.put(key(number), b"entry")
    time.sleep(2)
    gateway.requests.clear()
    time.sleep(2)
    assert len(gateway.requests) <= 6  # Probes, uploads and prefetch, each at most twice.


def test_an_entry_that_always_fails_holds_up_no_other(runner, gateway):
    gateway.set(500, only=key("bad"))
    job = runner.start("--prefetch-size", "0")
    job.put(key("bad"), b"entry")
    for number in range(4):
        job.put(key(number), b"entry")
        wait_for(lambda stored=number + 1: job.transfers().uploaded == stored)
    transfers = job.stop()["transfers"]
    assert (transfers["uploaded"], transfers["dropped"]) == (4, 1)

"""Jobs that run at once divide their misses."""

import json
import signal
from collections import Counter

import psutil
import pytest

from cacheclient.context.options import Options
from cacheclient.job import parallelism
from testbed.delayed_link import Link, s3_error
from testbed.matrix import COMMANDS, Leg
from testbed.processes import wait_for

SHARE = "--share-work", "--compile-slots", "2"
FOR_EVER = 600


@pytest.fixture
def new_leg(tmp_path, shared_server, project):
    legs = []

    def make(files, seconds, url=shared_server.url):
        legs.append(Leg(tmp_path / str(len(legs)), url, project, files, seconds))
        return legs[-1]

    yield make
    for leg in legs:
        leg.close()


def claiming(leg, *options):
    """Starts a job, and waits until it is compiling."""
    leg.begin(["make"], *SHARE, *options)
    wait_for(leg.compiled)
    return leg


@pytest.mark.parametrize(("system", "options"), [("ninja", ()), ("make", ("--run-only", "--run-id", "7"))])
def test_each_file_is_compiled_once_also_across_cuda_versions(new_leg, shared_server, system, options):
    legs = [new_leg(6, 1) for _ in range(2)]
    for leg, cuda in zip(legs, ("12.4", "13.0"), strict=True):
        leg.begin(COMMANDS[system], *SHARE, *options, "--share-host", "--cuda", cuda)
    reports = [leg.end() for leg in legs]
    assert sum((leg.compiled() for leg in legs), Counter()) == {f"part{number}.c": 1 for number in range(6)}
    assert legs[0].objects() == legs[1].objects() and len(legs[0].objects()) == 6
    assert max(leg.most_at_once() for leg in legs) == 2
    assert [(each["hits"] + each["misses"], each["warnings"]) for each in reports] == [(6, [])] * 2
    best = max(reports, key=lambda each: each["shared"]["compiles"])
    assert f"{best['shared']['compiles']} compiled by other jobs" in best["output"]
    (job,) = json.loads(shared_server.get("/api/v1/status?" + best["page"].partition("?")[2]).body)["jobs"]
    assert job["shared"] == best["shared"]["compiles"] > 0
    assert shared_server.metric("shared_compiles_total") >= job["shared"]


@pytest.mark.parametrize("fate", ["killed", "compiler stopped", "compile failed"])
def test_a_job_that_cannot_finish_is_not_waited_for(new_leg, fate):
    first, second = claiming(new_leg(1, FOR_EVER)), new_leg(2, 0)
    second.begin(["make"], *SHARE)
    wait_for(lambda: second.objects())
    assert second.compiled() == {"part1.c": 1}
    sleeper = wait_for(lambda: [each for each in first.processes() if each.name() == "sleep"])[0]
    if fate == "killed":
        first.close()
    elif fate == "compiler stopped":
        sleeper.send_signal(signal.SIGSTOP)
    else:
        psutil.Process(sleeper.ppid()).kill()
    assert (second.end()["misses"], len(second.objects())) == (2, 2)


@pytest.mark.parametrize("options", [("--branch", "refs/pull/1"), ("--read-only",)])
def test_a_branch_waits_neither_for_a_pull_request_nor_for_a_reader(new_leg, options):
    claiming(new_leg(1, FOR_EVER), *options)
    assert new_leg(1, 0).begin(["make"], *SHARE).end()["misses"] == 1


@pytest.mark.slow
def test_a_compile_that_outlasts_the_lease_is_waited_for_and_a_low_j_is_named(new_leg):
    first, second = claiming(new_leg(1, 5)), new_leg(1, 0)
    report = second.begin(["make", "-j1"], *SHARE, "--branch", "refs/pull/1").end()
    assert (first.end()["misses"], report["hits"], second.compiled()) == (1, 1, {})
    assert report["seconds_saved"] >= 5
    assert report["shared"]["seconds_waited"] < 1 or "give it -j32" in report["output"]


def test_a_server_that_refuses_claims_costs_only_the_sharing_and_plain_compiles_keep_to_the_slots(
    new_leg, shared_server
):
    with Link(shared_server.port) as link:
        link.broken["POST /api/v1/claims"] = s3_error(503, "", "busy")
        leg = new_leg(6, 0.3, link.url)
        for number in range(3):
            (leg.directory / f"part{number}.c").write_text("// ccache:disable\n")
        report = leg.begin(["make"], *SHARE).end()
    assert (report["misses"], sum(report["uncacheable"].values()), report["warnings"]) == (3, 3, [])
    assert leg.most_at_once() == 2


def test_the_slots_hold_while_the_cache_is_out_of_the_way(new_leg, open_gateway, shared_server):
    gateway = open_gateway(shared_server.port)
    gateway.set("refuse")
    leg = new_leg(8, 0.3, gateway.url)
    report = leg.begin(["sh", "-c", "sleep 0.5; make"], *SHARE, "--read-only").end()
    assert (report["uncacheable"], leg.most_at_once()) == ({"the cache was out of reach": 8}, 2)


@pytest.mark.slow
def test_a_new_agent_keeps_the_waiting_calls_to_the_slots(new_leg):
    leg = claiming(new_leg(8, 0.5))
    (record,) = leg.temporary.glob("cacheclient-jobs*/*/job-1.json")
    psutil.Process(json.loads(record.read_text())["pid"]).kill()
    leg.end()
    assert len(leg.objects()) == 8 and leg.most_at_once() == 2


def test_parallelism_is_raised_only_where_nobody_chose_it_and_only_for_the_job():
    options = Options(share_work=True, compile_slots=2)
    for chosen in (
        {"MAKEFLAGS": "-k -j3"},
        {"CMAKE_BUILD_PARALLEL_LEVEL": "3"},
        {"MAX_JOBS": "3"},
        {"CC": "/usr/bin/gcc"},
    ):
        assert parallelism.raised(options, chosen) == parallelism.lowered(chosen) == {}
    assert parallelism.raised(Options(), {}) == {}
    during = parallelism.raised(options, {"MAKEFLAGS": "-k"})
    assert (during["MAKEFLAGS"], during["CMAKE_BUILD_PARALLEL_LEVEL"]) == ("-j32 -k", "32")
    after = parallelism.lowered(during)
    assert (after["MAKEFLAGS"], after["CMAKE_BUILD_PARALLEL_LEVEL"]) == ("-k", "2")
    assert parallelism.raised(options, after) == during
    assert parallelism.with_jobs(["ninja", "all"], during) == ["ninja", "-j32", "all"]
    assert parallelism.with_jobs(["ninja", "-j", "3"], during) == ["ninja", "-j", "3"]

"""A slow cache costs a job at most 5 s more than its hits save, and is used wherever that pays."""

import heapq
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheclient.agent.account import ALLOWANCE, CEILING, Account
from cacheclient.agent.reads.transfer import Transfer
from cacheserver.protocol import batch
from testbed.delayed_link import Link
from testbed.entries import noise
from testbed.entries import sccache_key as key
from testbed.processes import wait_for
from testbed.runner import PARALLEL, StartedJob, the_warning


@pytest.fixture
def store(shared_server, project):
    def store(name, body, seconds):
        headers = {batch.COMPILE_MS_HEADER: str(round(1000 * seconds))}
        assert (
            shared_server.put(f"/cache/{project}/cpu/main/{key(name)}", body, headers=headers).status == 201
        )

    return store


def test_on_a_slow_link_only_entries_that_pay_are_fetched(runner, gateway, store):
    cheap, costly = noise(0, 10 << 20), noise(1, 800_000)
    for name, body, seconds in (("cheap", cheap, 0.1), ("also cheap", cheap, 0.1), ("costly", costly, 60)):
        store(name, body, seconds)
    gateway.rate = 400e3
    job = runner.start("--prefetch-size", "0")
    for name in ("cheap", "also cheap"):
        assert job.get(key(name)) is None
        job.put(key(name), cheap)
    assert job.get(key("costly")) == costly
    report = job.stop("--strict")
    assert "is slow: an entry of 10 MiB would have taken longer to fetch than the 0.1 s" in the_warning(
        report
    )
    assert 2 < report["seconds_lost"] < 15  # Fetching one cheap entry takes 26 s.
    assert not gateway.seen("PUT ")


def test_a_result_that_was_too_slow_to_fetch_is_not_uploaded_again(runner, gateway):
    sources = runner.large_sources(1, 4 << 20)
    runner.build(sources, "--drain-timeout", "60s")
    gateway.requests.clear()
    gateway.rate = 50e3
    report = runner.build(sources, "--prefetch-size", "0")
    assert report["misses"] == 1 and not gateway.seen("/~result/")


def test_a_slow_server_is_not_asked_once_that_has_cost_too_much(runner, gateway, store):
    store("so that the chain is not empty", b"entry", 0)
    gateway.set(None, delay=0.4)
    sources = runner.sources(*(f"file{number}" for number in range(60)))
    report = runner.build(sources, "--strict", script=PARALLEL.format(jobs=4))
    assert report["misses"] == 60
    assert report["transfers"]["unanswered"] > 20
    assert "slow" in the_warning(report)
    assert ALLOWANCE <= report["seconds_lost"] < 5


@pytest.mark.slow
def test_a_lookup_that_a_slow_server_had_no_time_to_answer_is_no_fault(runner, gateway, store):
    store("so that the chain is not empty", b"entry", 0)
    gateway.set(None, only="pending=1", delay=1.3)
    job = runner.start("--prefetch-size", "0")
    assert job.get(key("answered")) is None and job.get(key("given up")) is None
    report = job.stop("--strict")
    assert report["transfers"]["unanswered"] == 1 and "too slow" in the_warning(report)


@pytest.mark.slow
def test_lookups_wait_again_once_the_job_has_compiled_what_the_server_had(runner, gateway, store):
    store("first", b"entry", 60)
    store("second", b"entry", 60)
    gateway.set(None, only="pending=1", delay=0.3)
    job = runner.start("--prefetch-size", "0")
    for number in range(9):
        assert job.get(key(number)) is None
    assert job.get(key("first")) is None
    time.sleep(0.5)
    job.put(key("first"), b"entry")
    assert wait_for(lambda: job.get(key("second")), timeout=10) == b"entry"


def test_one_entry_that_does_not_come_holds_up_no_other(runner, gateway, store):
    for name in ("stuck", *range(10)):
        store(name, b"entry", 10)
    gateway.set("hang", only=key("stuck"))
    job = runner.start("--prefetch-size", "0")
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(StartedJob(runner, job.variables).get, key("stuck"))
        wait_for(lambda: gateway.lookups())
        while not stuck.done():
            assert job.get(key(0)) == b"entry"
            time.sleep(0.02)
    assert stuck.result() is None
    assert [job.get(key(number)) for number in range(10)] == [b"entry"] * 10


@pytest.mark.parametrize("options", [(), ("--drain-timeout", "60s")], ids=["by default", "when told to"])
def test_the_end_of_a_job_waits_for_slow_uploads(runner, gateway, options):
    gateway.set(None, only="PUT ", delay=1)
    job = runner.start("--prefetch-size", "0")
    for number in range(44):  # Six rounds of eight.
        job.put(key(number), bytes(300_000))
    report = job.stop("--strict", *options)
    if options:
        assert (report["transfers"]["uploaded"], report["seconds_lost"] > 2) == (44, True)
    else:
        assert report["seconds_lost"] < 5
        assert not report["transfers"]["dropped"] or "--drain-timeout" in the_warning(report)


def simulate(account, jobs, files, latency, compile_time, hits=()):
    """A build on a simulated clock. Gives its length and the files that hit."""
    events = [(0.0, slot, "start", 0, None) for slot in range(jobs)]
    upcoming, hit, end = list(reversed(range(files))), [], 0
    while events:
        end, slot, step, number, since = heapq.heappop(events)
        if step == "lookup":
            account.end_wait(since, end, saved=compile_time * (number in hits))
            account.latency = latency
            if number not in hits:
                heapq.heappush(events, (end + compile_time, slot, "compile", number, end))
                continue
            hit.append(number)
        elif step == "compile":
            account.compiled(since, end)
            if number in hits and compile_time > 2 * latency and not account.may_wait:
                account.missed_a_hit()
        if upcoming and account.may_wait:
            heapq.heappush(events, (end + latency, slot, "lookup", upcoming.pop(), account.begin_wait(end)))
        elif upcoming:
            heapq.heappush(events, (end + compile_time, slot, "compile", upcoming.pop(), end))
    return end, hit


@pytest.mark.parametrize("jobs", [1, 4, 64])
@pytest.mark.parametrize(("latency", "compile_time"), [(0.03, 10), (0.4, 0.1), (0.4, 1), (1.0, 0.02)])
@pytest.mark.parametrize("hits", [(), range(0, 1280, 50), range(1280)], ids=["none", "few", "all"])
def test_no_build_is_longer_than_without_the_cache_by_more_than_the_ceiling(
    jobs, latency, compile_time, hits
):
    seconds, _ = simulate(Account(), jobs, 1280, latency, compile_time, hits)
    assert seconds <= 1280 / jobs * compile_time + CEILING + (compile_time if hits and jobs > 1 else 0)


def test_a_long_run_of_misses_does_not_cost_the_hits_after_it():
    account = Account()
    _, hit = simulate(account, 4, 2500, 0.03, 10, hits=range(2000, 2500))
    assert len(hit) >= 496
    assert account.lost < 10


@pytest.mark.parametrize(
    ("rates", "given_up_at"),
    [([50e3, 100e3, 200e3, 900e3, 2e6, 2e6], None), ([2e6, 2e6, 1e3, 2e6], None), ([100e3] * 9, 2)],
    ids=["a slow start", "a hiccup", "a slow link"],
)
def test_a_costly_entry_is_judged_by_its_lasting_rate(rates, given_up_at):
    transfer, verdicts = Transfer(0, 1.5), {}
    transfer.announced(batch.Frame(0, 0, 30_000, 12_000_000), 0)
    for second, rate in enumerate(rates, start=1):
        transfer.received(rate, second)
        verdicts.setdefault(transfer.verdict(second), second)
    assert verdicts.get("slow") == given_up_at


@pytest.mark.parametrize(("rate", "verdict"), [(50e6, "wait"), (1e6, "slow")])
def test_an_entry_without_a_compile_time_is_fetched_on_a_fast_link_only(rate, verdict):
    transfer = Transfer(0, 1.5)
    transfer.announced(batch.Frame(0, 0, 0, 500_000_000), 0)
    for second in (1, 2):
        transfer.received(rate, second)
    assert transfer.verdict(2) == verdict


@pytest.mark.slow
def test_an_entry_in_a_slow_bucket_is_waited_for(runner, start_server, minio):
    bucket = ["--s3-url", f"s3://{minio.new_bucket()}", "--s3-endpoint"]
    body, writer = noise(0, 2_000_000), start_server(*bucket, minio.url)
    writer.put(f"/cache/app/cpu/main/{key(1)}", body, headers={batch.COMPILE_MS_HEADER: "60000"})
    writer.stop()
    with Link(minio.port, 0.01, rate=700_000) as link:
        job = runner.start("--server", start_server(*bucket, link.url).url, "--project", "app")
        assert job.get(key(1)) == body
        report = job.stop()
    assert (report["fault"], report["seconds_lost"] > 2) == (None, True)


def test_waits_side_by_side_are_charged_once_and_repeated_outages_stay_below_the_ceiling():
    account, now = Account(), 0.0
    while account.may_wait:
        waits = [account.begin_wait(now) for _compile in range(4)]
        now += account.silence_limit
        for wait in waits:
            account.end_wait(wait, now, failed=True)
    assert account.lost == pytest.approx(now, rel=0.3)
    assert now <= CEILING
    account.hit(60)
    assert account.may_wait


@pytest.mark.parametrize(
    ("compile_ms", "size", "given_up_at"),
    [(30_000, 12_000_000, 28), (2_000, 12_000_000, 4), (30_000, 100_000, 4)],
)
def test_an_entry_in_the_bucket_is_waited_for_as_long_as_it_can_pay(compile_ms, size, given_up_at):
    transfer = Transfer(0, 1.5)
    for second in range(given_up_at + 1):
        transfer.announced(batch.Frame(0, batch.PENDING, compile_ms, size), second)
        assert transfer.verdict(second) == ("slow" if second == given_up_at else "wait")
    assert transfer.verdict(given_up_at + 3) == "silent"

"""An agent that dies or freezes is replaced, and its queue is sent all the same."""

import os
import signal
import subprocess
import sys

import pytest

from testbed.entries import sccache_key as key
from testbed.processes import wait_for
from testbed.runner import the_warning


@pytest.mark.parametrize(("number", "text"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "did not answer")])
def test_the_next_compile_waits_for_the_successor(runner, number, text):
    old, new = runner.sources("old", "new")
    runner.build([old])
    job = runner.start()
    job.agent.send_signal(number)
    job.compile([new, old])  # One that is talking to the agent when it is killed has a miss.
    report = job.stop()
    assert (report["hits"], report["misses"], report["errors"]) == (1, 1, {"agent": 1})
    assert f"agent {text}, and was started again" in the_warning(report)
    assert (0.5 if number == signal.SIGSTOP else 0) <= report["seconds_lost"] < 5
    wait_for(runner.is_clean, timeout=10)
    assert runner.build([new])["hits"] == 1


@pytest.mark.parametrize("lost", ["the agent", "every process"])
def test_the_queue_outlives(runner, gateway, shared_server, project, lost):
    path = f"/cache/{project}/cpu/main"
    shared_server.put(f"{path}/{key('stale')}", b"stale")
    gateway.set(503, only="/cache/")
    job = runner.start()
    entries = {key("small"): b"last", key("large"): bytes(900_000), key("empty"): b""}
    job.put(key("small"), b"first")
    for name, body in entries.items():
        job.put(name, body)
    job.request("DELETE", key("stale"))
    if lost == "the agent":
        job.agent.kill()
    else:
        job.kill_everything()
    gateway.set(None)
    assert job.stop()["transfers"]["uploaded"] == 3
    assert {name: shared_server.get(f"{path}/{name}").body for name in entries} == entries
    assert shared_server.get(f"{path}/{key('stale')}").status == 404
    wait_for(runner.is_clean, timeout=10)


def test_a_dead_watchdog_is_replaced_and_a_frozen_agent_does_not_hold_stop(runner):
    job = runner.start()
    (watchdog,) = job.agent.children()
    watchdog.kill()
    wait_for(lambda: [child for child in job.agent.children() if child != watchdog])
    job.get(key(1))
    job.agent.send_signal(signal.SIGSTOP)
    assert "not answer" in the_warning(job.stop())
    wait_for(runner.is_clean, timeout=10)


@pytest.mark.parametrize(("script", "ticks"), [("sleep 60", 12), ("while :; do :; done", 80)])
def test_a_silent_agent_that_wants_a_processor_gets_longer(script, ticks):
    watch = "import sys; from cacheclient.job import watchdog; watchdog._TICK = 0.01\n"
    watch += "print(watchdog._watch(int(sys.argv[1]), []), flush=True); import os; os._exit(0)"
    with subprocess.Popen(
        ["sh", "-c", f"echo; exec sh -c '{script}'"], stdout=subprocess.PIPE, start_new_session=True
    ) as agent:
        agent.stdout.readline()
        command = [sys.executable, "-c", watch, str(agent.pid)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as watchdog:
            silence = float(watchdog.stdout.readline())
        os.killpg(agent.pid, signal.SIGKILL)
    assert ticks <= round(100 * silence) <= ticks + 60


def test_an_agent_that_dies_again_and_again_is_given_up(runner):
    job = runner.start()
    for _ in range(4):
        agent = job.agent
        agent.kill()
        wait_for(lambda agent=agent: job.pid != agent.pid)
    job.agent.kill()
    wait_for((job.folder / "build/bypass").exists)
    job.compile(runner.sources("one"))
    assert (runner.directory / "one.o").exists()
    assert "agent died" in the_warning(job.stop())
    wait_for(runner.is_clean, timeout=10)

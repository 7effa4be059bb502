"""The workers and the agent, when there are many calls, or when a process dies or waits."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from windows_jobs import HIT, MISS, Counts, write

from cacheclient.link import events

CL = ["cl", "/nologo", "/c", "a.c"]
SOURCES = {"a.c": "int a = 1;\n"}


def wait_for(condition, seconds=90):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.1)


def pool_of(job):
    return psutil.Process(int((job.folder / "build/workers/pid").read_text()))


def servers_of(job):
    """The ids of the processes that have served calls."""
    return {int(name) for name in os.listdir(job.folder / "build" / events.FOLDER)}


def agent_of(job):
    while True:
        with suppress(PermissionError):  # The record is being replaced.
            return json.loads((job.folder / "job-1.json").read_text())["pid"]


def wait_for_a_worker(job):
    """Gives its id. The call that it serves is a hit."""

    def serves():
        assert job.run(job.launcher, *CL)[1] == HIT
        return servers_of(job) & {each.pid for each in pool_of(job).children()}

    wait_for(serves)
    return serves().pop()


def test_workers_serve_and_are_replaced_and_end_with_the_job(start_job):
    job = start_job()
    write(job.checkout, SOURCES)
    assert job.run(job.launcher, *CL)[1] == MISS
    first = wait_for_a_worker(job)
    psutil.Process(first).kill()
    assert wait_for_a_worker(job) != first
    processes = [pool_of(job), *pool_of(job).children()]
    assert job.stop()["errors"] == {}
    wait_for(lambda: not job.folder.exists() and not any(each.is_running() for each in processes))
    (job.checkout / "a.obj").unlink()
    subprocess.run([job.launcher, *CL], cwd=job.checkout, env=job.environment, check=True)
    assert (job.checkout / "a.obj").exists()


def test_a_frozen_worker_does_not_hold_the_build_nor_a_dead_pool(start_job):
    job = start_job()
    write(job.checkout, SOURCES)
    assert job.run(job.launcher, *CL)[1] == MISS
    psutil.Process(wait_for_a_worker(job)).suspend()
    assert job.run(job.launcher, *CL)[1] == HIT
    workers = pool_of(job).children()
    pool_of(job).kill()
    wait_for(lambda: not any(each.is_running() for each in workers))
    assert job.run(job.launcher, *CL)[1] == HIT


def test_ending_the_launcher_ends_its_compiler(job, folder):
    script = "import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(300)\n"
    write(folder, SOURCES | {"slow.py": script})
    command = [job.launcher, sys._base_executable, "slow.py", "-c", "a.c"]
    with subprocess.Popen(command, cwd=folder, env=job.environment) as launcher:
        wait_for(lambda: (folder / "pid").exists() and (folder / "pid").read_text())
        compiler = psutil.Process(int((folder / "pid").read_text()))
        launcher.kill()
    wait_for(lambda: not compiler.is_running(), 20)


def test_more_calls_than_workers_are_all_counted(job, folder):
    write(folder, SOURCES | {"many.py": MANY})
    assert job.run(job.launcher, *CL, folder=folder)[1] == MISS
    count = len(pool_of(job).children()) + 4
    assert job.run(sys.executable, "many.py", count, job.launcher, *CL, folder=folder)[1] == Counts(
        hits=count
    )


MANY = """import subprocess, sys
calls = [subprocess.Popen([*sys.argv[2:], f"/Fo{number}.obj"]) for number in range(int(sys.argv[1]))]
sys.exit(max([call.wait() for call in calls]))
"""


def test_appends_from_many_processes_lose_no_events(tmp_path):
    (tmp_path / events.FOLDER).mkdir()
    script = "from cacheclient.link.events import Event\nfor n in range(200): Event('hit', str(n)).write('.')"
    for process in [subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) for _ in range(6)]:
        assert process.wait() == 0
    assert sorted(int(event.text) for event in events.read(str(tmp_path))) == sorted([*range(200)] * 6)


def test_an_agent_that_waits_for_a_processor_stays_and_a_frozen_one_is_replaced(start_job):
    job = start_job()
    agent = psutil.Process(agent_of(job))
    wait_for(agent.children)
    agent.suspend()
    time.sleep(8)
    agent.resume()
    time.sleep(1)
    assert agent.is_running() and agent_of(job) == agent.pid
    agent.suspend()
    wait_for(lambda: not agent.is_running())
    wait_for(lambda: agent_of(job) != agent.pid)
    assert job.stop()["errors"] == {"agent": 1}

"""A job's life cycle, with the real tools."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from testbed.processes import wait_for
from testbed.runner import COMPILE


def test_cold_then_warm(runner, gateway):
    sources = runner.sources("one", "two")
    cold = runner.build(sources, "--job-name", "linux")
    built = (runner.directory / "one.o").read_bytes()
    (runner.directory / "one.o").unlink()
    warm = runner.build(sources, "--strict")
    assert [(r["hits"], r["misses"], r["warnings"]) for r in (cold, warm)] == [(0, 2, []), (2, 0, [])]
    assert (runner.directory / "one.o").read_bytes() == built
    assert "2 hit, 0 missed (100%)" in warm["stderr"]
    reported = json.loads(gateway.seen("POST /api/v1/jobs/")[0][2])
    assert (reported["name"], reported["tool"], reported["misses"]) == ("linux", "cacheclient", 2)
    wait_for(runner.is_clean, timeout=10)


def test_the_summary_names_a_folder_that_results_are_tied_to(runner):
    (runner.directory / "one.c").write_text("const char *data = DATA;\n")
    report = runner.build([], script='cc -c one.c -DDATA=\\"$PWD/data\\"')
    assert report["tied"] == {"checkout": 1}
    assert "note: 1 result holds the path of the checkout" in report["stderr"]


def test_the_commands_status_and_output_are_kept(runner):
    done = runner.client("run", "--strict", "--", "sh", "-c", "echo out; exit 7")
    assert (done.returncode, done.stdout) == (7, "out\n")
    assert "warning: the build made no cache calls" in done.stderr
    missing = runner.client("run", "--", "no-such-program")
    assert missing.returncode == 127
    assert "cannot run no-such-program" in missing.stderr
    wait_for(runner.is_clean, timeout=10)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_and_keeps_what_was_compiled(runner, number):
    sources = runner.sources("one")
    waiting = "read _" if number == signal.SIGKILL else "sleep 100; true"
    process = runner.popen("run", "--", "sh", "-c", f"{COMPILE}; echo built; {waiting}", "sh", *sources)
    assert process.stdout.readline() == "built\n"
    if number != signal.SIGKILL:
        wait_for(lambda: any(child.name() == "sleep" for child in runner.processes()))
    process.send_signal(number)
    process.communicate(timeout=30)
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    wait_for(runner.is_clean, timeout=20)
    assert runner.build(sources)["hits"] == 1


COUNT_SIGNALS = """
import os, signal, sys
wakeups, pipe = os.pipe()
os.set_blocking(pipe, False)
signal.set_wakeup_fd(pipe)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
print("ready", flush=True)
while sys.stdin.readline():
    print(len(os.read(wakeups, 99)), flush=True)
"""


def test_each_signal_reaches_the_build_once(runner):
    """A terminal's Ctrl-C goes to the whole process group, and `kill` to the wrapper alone."""
    process = runner.popen("run", "--", sys.executable, "-c", COUNT_SIGNALS)
    assert process.stdout.readline() == "ready\n"
    for send, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.killpg, signal.SIGTERM)):
        send(process.pid, number)
        time.sleep(0.6)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "1\n"
    process.communicate()
    wait_for(runner.is_clean, timeout=20)


def test_a_forgotten_stop_ends_by_itself_and_the_build_goes_on(runner):
    job = runner.start("--idle-timeout", "1s")
    wait_for(runner.is_clean, timeout=20)
    job.compile(runner.sources("one"))
    assert (runner.directory / "one.o").exists()
    assert runner.is_clean()


def test_a_job_ends_with_the_ci_systems_worker(runner):
    worker = runner.temporary / "Agent.Worker"
    worker.symlink_to("/bin/sh")
    environment = runner.environment | {"TF_BUILD": "True"}
    output = subprocess.check_output([worker, "-c", "cacheclient start; true"], env=environment, text=True)
    assert output.startswith("##vso[task.setsecret]")
    assert "##vso[task.setvariable variable=CMAKE_CUDA_COMPILER_LAUNCHER;]" in output
    wait_for(runner.is_clean, timeout=20)


def test_start_and_stop_in_a_shell(runner):
    script = f'eval "$(cacheclient start)"; {COMPILE}; env; cacheclient stop'
    environment = runner.environment | {"CACHECLIENT_TOKEN": "hunter2"}
    command = ["sh", "-ec", script, "sh", *runner.sources("one")]
    done = subprocess.run(command, env=environment, cwd=runner.directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "0 hit, 1 missed" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_github_steps(runner):
    files = {name: str(runner.temporary / name) for name in ("GITHUB_ENV", "GITHUB_STEP_SUMMARY")}
    del runner.environment["CACHECLIENT_BRANCH"]
    runner.environment |= files | {"GITHUB_ACTIONS": "true", "GITHUB_REF": "refs/heads/a|<b>`$(x)"}
    assert runner.client("start").stdout.startswith("::add-mask::")
    blocks = re.findall(
        r"(\w+)<<(\w+)\n(.*?)\n\2\n", (runner.temporary / "GITHUB_ENV").read_text(), re.DOTALL
    )
    runner.environment |= {name: text for name, _, text in blocks}
    command = ["sh", "-c", COMPILE, "sh", *runner.sources("one")]
    subprocess.run(command, env=runner.environment, cwd=runner.directory, check=True)
    assert runner.client("stop", "--strict").returncode == 0
    summary = (runner.temporary / "GITHUB_STEP_SUMMARY").read_text()
    assert "| 0 hit, 1 missed (0%) |" in summary
    assert "refs/heads/a&#124;&#60;b&#62;&#96;&#36;(x)" in summary


def test_stop_finds_its_job_without_the_exports(runner):
    jobs = {name: runner.start(GITLAB_CI="true", CI_JOB_ID=name) for name in ("1", "2")}
    assert runner.client("stop", "--strict", GITLAB_CI="true", CI_JOB_ID="2").returncode == 0
    assert [job.folder.exists() for job in jobs.values()] == [True, False]
    again = runner.client("stop", GITLAB_CI="true", CI_JOB_ID="2")
    assert again.returncode == 0
    assert "no job to stop" in again.stderr


def test_jobs_on_one_machine_never_mix(runner):
    pull, main = runner.start("--branch", "refs/pull/1"), runner.start()
    sources = runner.sources("one")
    pull.compile(sources)
    assert pull.stop()["misses"] == 1
    main.compile(sources)
    report = main.stop()
    assert (report["hits"], report["misses"], report["fault"]) == (0, 1, None)


def test_old_jobs_without_an_agent_are_swept(runner):
    job = runner.start("--idle-timeout", "3s")
    (watchdog,) = job.agent.children()
    watchdog.suspend()
    job.agent.kill()
    watchdog.kill()
    time.sleep(3)
    assert not runner.is_clean()
    runner.start("--idle-timeout", "8s")
    wait_for(lambda: not job.folder.exists(), timeout=20)
    wait_for(runner.is_clean, timeout=20)


def test_a_container_gets_the_scope_from_an_env_file(runner, project):
    del runner.environment["CACHECLIENT_BRANCH"]
    azure = {
        "TF_BUILD": "True",
        "BUILD_SOURCEBRANCH": "refs/pull/7/merge",
        "SYSTEM_PULLREQUEST_TARGETBRANCH": "release/2",
    }
    lines = runner.client(
        "env", "--share-host", "--queue-size", "1G", CACHECLIENT_TOKEN="hunter2", **azure
    ).stdout
    assert "hunter2" not in lines
    runner.environment = {name: runner.environment[name] for name in ("PATH", "HOME", "TMPDIR")}
    report = runner.build(runner.sources("one"), **dict(line.split("=", 1) for line in lines.splitlines()))
    assert report["project"] == project
    assert report["chain"] == ["refs/pull/7", "refs/heads/release/2", "refs/heads/main"]


def test_makes_jobserver_reaches_the_build(runner):
    read, write = os.pipe()
    command = ["cacheclient", "run", "--", sys.executable, "-c", f"import os; os.write({write}, b'+')"]
    subprocess.run(command, env=runner.environment, pass_fds=[write], check=True)
    os.close(write)
    assert os.read(read, 9) == b"+"
    os.close(read)


def test_doctor(runner, gateway):
    well = runner.client("doctor")
    assert well.returncode == 0, well.stdout + well.stderr
    assert "compiles, and then hits" in well.stdout
    assert not gateway.seen("/api/v1/used/") and not gateway.seen("/api/v1/jobs/")
    gateway.set(401)
    ill = runner.client("doctor")
    assert ill.returncode == 1
    assert "hits" not in ill.stdout
    assert re.search(r"FAIL +token .*401.*set CACHECLIENT_TOKEN", ill.stdout)
    wait_for(runner.is_clean, timeout=10)


def test_the_build_finds_the_token_in_no_process_of_the_wrapper(runner):
    script = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -ac 'hunt[e]r-3'; true"
    assert runner.client("run", "--", "sh", "-c", script, CACHECLIENT_TOKEN="hunter" + "-3").stdout == "0\n"

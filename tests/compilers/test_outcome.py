"""What passes plainly passes in a job, and ends as it would plainly. With a worker, and without one."""

import os
import pty
import signal
import subprocess

import psutil
import pytest

from testbed.jobs import script, write
from testbed.processes import wait_for
from tests.compilers import plain

REAL_COMPILE = 'case " $* " in *" -### "* | *" -E "*) ;; *) %s ;; esac\nexec /usr/bin/gcc "$@"'


@pytest.fixture(params=["worker", "own process"])
def job(request, start_job):
    job = start_job()
    if request.param == "own process":
        os.killpg(int((job.folder / "build/workers/pid").read_text()), signal.SIGKILL)
        wait_for(lambda: not (job.folder / "build/workers/0.process/fd").exists())
    return job


def test_a_variable_of_any_name_reaches_the_compiler(job, checkout):
    odd = {"CARGO_BIN_EXE_my-tool": "it's\na $value", "2nd.name": ""}
    write(checkout, {"a.c": "int a;\n"})
    for environment in (job.environment, job.outside):
        said = subprocess.check_output([job.launcher, "/usr/bin/env", "-0"], env=environment | odd, text=True)
        assert {f"{name}={value}" for name, value in odd.items()} <= set(said.split("\0"))
    gcc = script(checkout / "gcc", REAL_COMPILE % "grep -qa my-tool /proc/$$/environ || exit 9")
    assert job.compile(gcc, "-c", "a.c", **odd).kind == "miss"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
@pytest.mark.parametrize("options", [[], ["-save-temps"]], ids=["cached", "plain"])
def test_a_signal_to_the_launcher_reaches_the_compiler(job, checkout, number, options):
    waits = f"trap 'touch got; exit 1' {number.name[3:]}; touch started; while :; do sleep 0.05; done"
    gcc = script(write(checkout, {"a.c": "int a;\n"}) / "gcc", REAL_COMPILE % waits)
    with subprocess.Popen(
        [job.launcher, gcc, *options, "-c", "a.c"], cwd=checkout, env=job.environment
    ) as launcher:
        wait_for((checkout / "started").exists)
        launcher.send_signal(number)
    assert launcher.returncode == -number
    wait_for((checkout / "got").exists, timeout=10)
    assert sorted(os.listdir(checkout)) == [".git", "a.c", "gcc", "got", "started"]


def test_the_compiler_does_not_outlive_a_launcher_that_is_killed(start_job, checkout):
    job = start_job()
    gcc = script(write(checkout, {"a.c": "int a;\n"}) / "gcc", REAL_COMPILE % "echo $$ >pid; sleep 100")
    with subprocess.Popen([job.launcher, gcc, "-c", "a.c"], cwd=checkout, env=job.environment) as launcher:
        compiler = psutil.Process(
            int(wait_for(lambda: (checkout / "pid").exists() and (checkout / "pid").read_text()))
        )
        launcher.kill()
    wait_for(lambda: not compiler.is_running() or compiler.status() == "zombie", timeout=10)


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_messages_are_coloured_only_on_a_terminal(job, checkout, compiler):
    def on_terminal(command, environment):
        reader, writer = pty.openpty()
        subprocess.run(command, cwd=checkout, env=environment | {"TERM": "xterm"}, stderr=writer, check=True)
        os.close(writer)
        with open(reader, "rb", buffering=0) as file:
            return file.read(4096)

    command = [compiler, "-c", write(checkout, {"a.c": "#warning careful\n"}) / "a.c"]
    expected = on_terminal(command, job.outside)
    assert b"\x1b[" in expected
    for _ in ("miss", "hit"):
        assert on_terminal([job.launcher, *command], job.environment) == expected
        assert "\x1b[" not in plain.as_plain(job, command, checkout).stderr
    assert (job.stop()["hits"], job.summary["misses"]) == (2, 2)


def test_a_plain_compile_keeps_its_input_and_every_descriptor(job, checkout):
    gcc = script(write(checkout, {"a.c": "int a;\n"}) / "gcc", "cat; echo nine >&9; echo eight >&8")
    command = f'echo typed | "$0" {gcc} -save-temps -c a.c 8>&1 9>&1'
    assert job.run("sh", "-c", command, job.launcher).stdout == "typed\nnine\neight\n"


def test_a_compiler_that_hangs_on_a_question_and_work_without_an_end_have_limits(tmp_path):
    from cacheclient.compile.errors import Uncacheable
    from cacheclient.launcher import deadline
    from cacheclient.link.settings import Settings
    from tests.compilers.test_arguments import Reading

    with pytest.raises(Uncacheable, match="did not answer"):
        Reading(Settings(str(tmp_path)), ["gcc"], {}).ask(["/bin/sh", "-c", "sleep 100; :"], timeout=0.1)
    with pytest.raises(Uncacheable, match="took the launcher over"), deadline.limit(0.05):
        while True:
            pass

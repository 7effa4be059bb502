"""The resident processes that serve the shell launcher, and what happens when they cannot."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from cacheclient.link.settings import BYPASS
from testbed.jobs import (
    script,
    write,
)
from testbed.processes import wait_for
from tests.compilers import plain

WARNS = {"a.c": "#warning 100% \\\\n 'quoted' $HOME\nint a;\n"}


def pool_of(job):
    return psutil.Process(int((job.folder / "build/workers/pid").read_text()))


def spy_on_python(job):
    """The file that appears when a launcher starts Python."""
    settings, ran = job.folder / "build/launcher.sh", job.own / "python-ran"
    first, rest = settings.read_text().split("\n", 1)
    spy = script(job.own / "spy", f'touch {ran}\n{first}\nexec "$_cc_python" "$@"')
    settings.write_text(f"{first} _cc_python={spy}\n{rest}")
    return ran


def slow_compiler(folder):
    """It makes the file `started`, and compiles once there is a file `go`."""
    waits = "touch started; until [ -e go ]; do sleep 0.05; done"
    body = f'case " $* " in *" -### "* | *" -E "*) ;; *) {waits} ;; esac'
    return script(folder / "gcc", f'{body}\nexec /usr/bin/gcc "$@"')


@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_no_python_starts_and_the_compile_has_the_builds_umask(start_job, checkout, shell):
    job = start_job()
    write(checkout, WARNS)
    python_ran = spy_on_python(job)
    launcher, job.launcher = job.launcher, "sh"
    for umask, kind in (("077", "miss"), ("002", "hit")):
        command = ["-c", f'umask {umask}; exec "$@"', "sh", shell, launcher, "gcc", "-c", "a.c"]
        outcome, left = plain.through(job, command, checkout)
        assert (outcome.kind, left) == (
            kind,
            plain.plainly(job, ["sh", *command[:3], *command[5:]], checkout),
        )
    assert not python_ran.exists()


def test_a_hit_starts_no_program(start_job, checkout, tmp_path):
    job = start_job()
    write(checkout, {"a.c": '#include "a.h"\n', "a.h": ""})
    job.compile("gcc", "-c", "a.c")
    workers = pool_of(job).children()
    tracers = [option for worker in workers for option in ("-p", str(worker.pid))]
    log = tmp_path / "strace"
    with subprocess.Popen(
        ["strace", "-f", "-e", "trace=execve,/rename", "-o", log, *tracers], stderr=subprocess.PIPE
    ) as strace:
        for _ in workers:
            strace.stderr.readline()  # "attached"
        assert job.compile("gcc", "-c", "a.c").kind == "hit"
        strace.terminate()
    traced = log.read_text()
    assert "a.o" in traced and "execve(" not in traced


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_without_the_pool_a_launcher_does_the_same_work_itself(start_job, checkout, fault):
    job = start_job()
    write(checkout, WARNS)
    python_ran = spy_on_python(job)
    assert plain.as_plain(job, ["gcc", "-c", "a.c"], checkout).kind == "miss"
    pool = pool_of(job)
    workers = pool.children()
    os.killpg(pool.pid, fault)
    wait_for(
        lambda: all(not w.is_running() or w.status() in ("stopped", "zombie") for w in workers), "the fault"
    )
    assert plain.as_plain(job, ["gcc", "-c", "a.c"], checkout).kind == "hit" and python_ran.exists()
    assert plain.as_plain(job, ["gcc", "-O1", "-c", "a.c"], checkout).kind == "miss"
    job.stop()
    wait_for(lambda: all(not w.is_running() or w.status() == "zombie" for w in workers), "the pool to end")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_fails_in_mid_compile_fails_no_build(start_job, checkout, fault):
    job = start_job()
    command = [job.launcher, slow_compiler(write(checkout, WARNS)), "-c", "a.c"]
    with subprocess.Popen(command, cwd=checkout, env=job.environment, stderr=subprocess.PIPE) as launcher:
        wait_for((checkout / "started").exists, "the compile")
        os.kill(int(os.readlink(job.folder / "build/workers/0.process").rpartition("/")[2]), fault)
        (checkout / "go").touch()
        assert launcher.stderr.read().count(b"warning: #warning") == 1
    assert launcher.returncode == 0 and (checkout / "a.o").exists()


def test_a_launcher_that_is_killed_frees_its_worker_and_stores_nothing(start_job, checkout):
    job = start_job()
    command = [slow_compiler(write(checkout, WARNS)), "-c", "a.c"]
    with subprocess.Popen(
        [job.launcher, *command], cwd=checkout, env=job.environment, process_group=0
    ) as launcher:
        wait_for((checkout / "started").exists, "the compile")
        os.killpg(launcher.pid, signal.SIGINT)
    wait_for(lambda: not (job.folder / "build/workers/0.taken").exists(), "the worker to be free")
    (checkout / "go").touch()
    assert job.compile(*command).kind == "miss" and not list(checkout.glob(".cacheclient*"))


def test_the_pool_grows_with_the_build(start_job, checkout):
    job = start_job()
    gcc, pool = slow_compiler(checkout), pool_of(job)
    count = len(pool.children()) + 2
    write(checkout, {f"{number}.c": f"int a{number};\n" for number in range(count)})
    with ThreadPoolExecutor(count) as threads:
        compiles = [threads.submit(job.compile, gcc, "-c", f"{number}.c") for number in range(count)]
        try:
            wait_for(lambda: len(pool.children()) >= count, "more workers")
        finally:
            (checkout / "go").touch()
    assert [compile.result().status for compile in compiles] == [0] * count
    assert job.stop()["misses"] == count


def test_a_job_that_has_lost_its_cache_compiles_plainly(start_job, checkout):
    job = start_job()
    write(checkout, WARNS)
    (job.folder / "build" / BYPASS).touch()
    assert plain.as_plain(job, ["gcc", "-c", "a.c"], checkout).uncacheable == {
        "the cache was out of reach": 1
    }

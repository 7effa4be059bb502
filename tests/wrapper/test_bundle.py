"""The wrapper as one file, which a replica serves, on the oldest Python that it supports."""

import ast
import io
import os
import subprocess
import sys
import zipfile

import pytest

from cacheclient import bundle
from testbed.builds import run
from testbed.processes import wait_for
from testbed.runner import COMPILE, small_disk
from testbed.tools import in_environment


@pytest.fixture
def wrapper(runner, shared_server):
    path = runner.temporary / "cacheclient.pyz"
    path.write_bytes(shared_server.get("/cacheclient.pyz").body)
    runner.command = [in_environment("python-3.8", "python"), path]
    return path


def test_it_is_small_and_needs_only_the_standard_library(wrapper):
    assert wrapper.read_bytes() == bundle.archive()
    assert wrapper.stat().st_size < 1 << 20
    with zipfile.ZipFile(wrapper) as members:
        sources = {name: members.read(name) for name in members.namelist() if name.endswith(".py")}
    nodes = [node for source in sources.values() for node in ast.walk(ast.parse(source))]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.split(".")[0] for name in imported} - sys.stdlib_module_names == {
        "cacheclient",
        "cacheserver",
    }
    portable = [name for name, source in sources.items() if b'\nassert sys.platform == "win32"' not in source]
    modules = [name[:-3].replace("/", ".") for name in portable if not name.endswith("__.py")]
    python = in_environment("python-3.8", "python")
    run([python, "-c", f"import {', '.join(modules)}"], {"PYTHONPATH": str(wrapper)}, "/")


def test_it_caches_and_restarts_its_agent(runner, wrapper):
    sources = runner.sources("one")
    assert runner.build(sources, "--strict", "--local-size", "1M")["misses"] == 1
    job = runner.start()
    job.agent.kill()
    job.compile([*runner.sources("two"), *sources])
    report = job.stop()
    assert (report["hits"], report["errors"]) == (1, {"agent": 1})
    wait_for(runner.is_clean, timeout=10)


def test_the_launchers_path_outlives_an_upgrade(runner, wrapper):
    def launcher():
        return runner.client("run", "--", "printenv", "CMAKE_C_COMPILER_LAUNCHER").stdout

    first, newer = launcher(), io.BytesIO()
    with zipfile.ZipFile(wrapper) as old, zipfile.ZipFile(newer, "w") as new:
        for name in old.namelist():
            new.writestr(name, b"newer" if name == "cacheclient-digest" else old.read(name))
    wrapper.write_bytes(newer.getvalue())
    assert launcher() == first == f"{runner.temporary}/.local/share/cacheclient/bin/cacheclient-launch\n"
    assert len(list((runner.temporary / ".cache/cacheclient/wrapper").iterdir())) == 2


def test_jobs_that_start_at_once_and_have_no_home_all_unpack_it(runner, wrapper):
    starts = [runner.popen("--version", HOME="/dev/null") for _ in range(4)]
    assert {start.communicate()[0].split()[0] for start in starts} == {"cacheclient"}
    (code,) = runner.temporary.glob("cacheclient-*/wrapper/*")
    assert (code / "cacheclient-digest").exists()


def test_the_build_runs_when_it_cannot_be_unpacked(runner, wrapper):
    runner.client("--version", HOME="/dev/null")
    (folder,) = runner.temporary.glob("cacheclient-*")
    folder.chmod(0o777)
    script = 'echo "built$CACHECLIENT_TOKEN"; exit 7'
    done = runner.client("run", "--", "sh", "-c", script, HOME="/dev/null", CACHECLIENT_TOKEN="hunter2")
    assert (done.returncode, done.stdout) == (7, "built\n")
    assert "is not private" in done.stderr
    assert runner.client("run", "--strict", "--", "true", HOME="/dev/null").returncode == 1


def test_install_makes_a_command(runner, wrapper):
    assert runner.client("install", runner.temporary / "a b").returncode == 0
    wrapper.unlink()
    command = [runner.temporary / "a b/cacheclient", "--version"]
    assert subprocess.check_output(command, env=runner.environment).startswith(b"cacheclient ")


def test_the_build_passes_when_the_cache_folder_is_deleted_under_it(runner, wrapper):
    script = f'rm -r "$HOME/.cache" && {COMPILE}'
    assert runner.build(runner.sources("one"), script=script)["misses"] == 1


def test_the_build_is_cached_when_home_is_mounted_noexec(runner, wrapper):
    with small_disk("16m") as home:
        run(["mount", "-o", "remount,noexec", home])
        assert runner.build(runner.sources("one"), "--strict", HOME=str(home))["misses"] == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the user needs root")
def test_a_build_that_goes_on_as_another_user_passes(runner, wrapper):
    home, work = runner.temporary / "root", runner.temporary / "work"
    home.mkdir(mode=0o700)
    runner.directory = work
    work.mkdir()
    work.chmod(0o777)
    script = "setpriv --reuid 65534 --regid 65534 --clear-groups env TMPDIR=/tmp sh -c "
    script += """'"$CMAKE_C_COMPILER_LAUNCHER" gcc -c one.c && cc -c two.c'"""
    report = runner.build(runner.sources("one", "two"), script=script, HOME=str(home))
    assert (work / "two.o").stat().st_uid == 65534 and "2 files compiled uncached" in report["notes"][0]

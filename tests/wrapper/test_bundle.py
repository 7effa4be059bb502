"""The wrapper as one file, which a replica serves, on the oldest Python that it supports."""

import ast
import io
import subprocess
import sys
import zipfile

import pytest

from cacheclient import bundle
from testbed.builds import run
from testbed.processes import wait_for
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
    modules = [name[:-3].replace("/", ".") for name in sources if not name.endswith("__.py")]
    python = in_environment("python-3.8", "python")
    run([python, "-c", f"import {', '.join(modules)}"], {"PYTHONPATH": str(wrapper)}, "/")


def test_it_caches_and_restarts_its_agent(runner, each_tool, wrapper):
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
    assert launcher() == first == f"{runner.temporary}/.cache/cacheclient/bin/cacheclient-launch\n"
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

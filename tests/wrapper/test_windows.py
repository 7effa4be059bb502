"""The wrapper's Windows-only paths, under Wine."""

import json

import pytest

from cacheclient.job.exports import render
from testbed.processes import wait_for
from testbed.wine import windows_path
from tests.windows.conftest import wine  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def test_a_batch_file_gets_the_exact_text(wine, tmp_path):  # noqa: F811
    texts = ["a b", "100%PATH% %1", "x & echo pwned > pwned", "^(a|b)<c>", "C:\\dir\\", "wow!"]
    variables = {f"V{number}": text for number, text in enumerate(texts)}
    (tmp_path / "exports.cmd").write_bytes(render("cmd", variables).encode())
    (tmp_path / "dump.py").write_text("import json, os; print(json.dumps(dict(os.environ)))")
    (tmp_path / "step.cmd").write_bytes(b"@call exports.cmd\r\n@python dump.py\r\n")
    got = json.loads(wine.run("cmd", "/c", "step.cmd", cwd=tmp_path).stdout)
    assert {name: got[name] for name in variables} == variables


def test_ccache_talks_through_named_pipes(wine, server, tmp_path):  # noqa: F811
    (tmp_path / "a.c").write_text(
        "const int a[] = {" + ",".join(str(n * n % 99991) for n in range(90000)) + "};\n"
    )
    (tmp_path / "build.cmd").write_bytes(b'@"%TOOL%" cl /nologo /c a.c && type "%CCACHE_CONFIGPATH%"\r\n')
    command = ["cacheclient", "run", "--server", server.url, "--strict", "--report", "report.json"]
    command += ["--tool", "ccache", "--trust-tool", "--no-wrap-compilers", "--", "build.cmd"]
    variables = {"TOOL": windows_path(wine.bin / "ccache.exe")}
    for hits in (0, 1):
        assert (
            "remote_storage = crsh:cacheclient-"
            in wine.run(*command, cwd=tmp_path, variables=variables).stdout
        )
        assert json.loads((tmp_path / "report.json").read_text())["hits"] == hits


STEPS = """
import contextlib, json, os, shutil, subprocess, sys, time

def client(*arguments):
    return subprocess.check_output(["command/cacheclient.exe", *arguments], text=True)

def agent():
    with open(os.path.join(os.environ["CACHECLIENT_JOB"], "job-1.json")) as record:
        return json.load(record)["pid"]

def compile_one(name):
    subprocess.check_call([os.environ["CMAKE_C_COMPILER_LAUNCHER"], shutil.which("cl"), "/c", name])

subprocess.run([sys.executable, "cacheclient.pyz", "install", "command"], check=True)
os.environ["XDG_CACHE_HOME"] = os.path.abspath("cache")
for line in client("start", "--format", "env-file", "--server", sys.argv[1]).splitlines():
    name, _, value = line.partition("=")
    os.environ[name] = value
compile_one("a.c")
first = agent()
os.kill(first, 15)
for _ in range(300):
    time.sleep(0.1)
    with contextlib.suppress(PermissionError):  # The record is being replaced.
        if agent() != first:
            break
time.sleep(1)
compile_one("a.c")
client("stop", "--report", "report.json")
print(os.environ["CMAKE_C_COMPILER_LAUNCHER"])
print(os.environ["CACHECLIENT_JOB"])
"""


def test_the_one_file_installs_caches_and_restarts_its_agent(wine, server, tmp_path):  # noqa: F811
    (tmp_path / "cacheclient.pyz").write_bytes(server.get("/cacheclient.pyz").body)
    (tmp_path / "steps.py").write_text(STEPS)
    (tmp_path / "a.c").write_text("int a;\n")
    *_, launcher, folder = wine.run("python", "steps.py", server.url, cwd=tmp_path).stdout.splitlines()
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["hits"], report["misses"], report["errors"]) == (1, 1, {"agent": 1})
    is_gone = "import os, sys; sys.exit(os.path.exists(sys.argv[1]))"
    wait_for(lambda: wine.run("python", "-c", is_gone, folder, check=False).returncode == 0, timeout=20)
    assert launcher.endswith("cache/cacheclient/bin/cacheclient-launch.exe")

import json

import pytest

from testbed.jobs import write
from testbed.wine import windows_path

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
SOURCES = {"src/a.c": '#include "a.h"\nint a = A;\n', "include/a.h": "#define A 1\n", ".git/unused": ""}
OPTIONS = ["--project", "windows", "--branch", "main", "--strict"]


def counts(checkout):
    summary = json.loads((checkout / "report.json").read_text())
    assert summary["errors"] == summary["uncacheable"] == {} and summary["warnings"] == []
    return summary["hits"], summary["misses"]


def test_start_miss_hit_stop(wine, server, tmp_path):
    objects = []
    for name, expected in (("one", (0, 1)), ("other one", (1, 0))):
        checkout = write(tmp_path / name, SOURCES)
        start = [
            "cacheclient",
            "start",
            "--format",
            "env-file",
            "--server",
            server.url,
            *OPTIONS,
            "--portable-paths",
        ]
        variables = dict(line.split("=", 1) for line in wine.run(*start, cwd=checkout).stdout.splitlines())
        try:
            compile = [variables["CMAKE_C_COMPILER_LAUNCHER"], "cl", "/nologo", "/c", "/Zi", "/showIncludes"]
            compile += ["/I" + windows_path(checkout / "include"), windows_path(checkout / "src/a.c")]
            (note,) = wine.run(*compile, cwd=checkout, variables=variables).stdout.splitlines()
        finally:
            wine.run("cacheclient", "stop", "--report", "report.json", cwd=checkout, variables=variables)
        assert counts(checkout) == expected
        header = note.removeprefix("Note: including file: ").removeprefix("Z:").replace("\\", "/")
        assert checkout / header == checkout / "include/a.h"
        objects.append((checkout / "a.obj").read_bytes())
    assert objects[0] == objects[1] and b".debug$T" in objects[0]

    (checkout / "a.obj").unlink()
    wine.run(*compile, cwd=checkout, variables=variables)
    assert (checkout / "a.obj").exists(), "the launcher compiles after its job has ended"


def test_run_with_the_call_that_msbuild_makes(wine, server, tmp_path):
    arguments = '/c /nologo /Iinclude /ZI /D "TEXT=\\"a b\\"" /Fo"out\\\\" /Fd"out\\vc143.pdb" /TC src\\a.c'
    files = {"tmp.rsp": arguments.encode("utf-16"), "build.cmd": '@"%CLToolPath%\\%CLToolExe%" @tmp.rsp\r\n'}
    checkout = write(tmp_path, SOURCES | files | {"out/unused": ""})
    command = ["cacheclient", "run", "--server", server.url, *OPTIONS, "--report", "report.json"]
    for expected in ((0, 1), (1, 0)):
        wine.run(*command, "--", "cmd", "/c", "build.cmd", cwd=checkout)
        assert counts(checkout) == expected
        (checkout / "out/a.obj").unlink()

    write(checkout, {"include/a.h": "#error no good\n"})
    failed = wine.run(*command, "--", "cmd", "/c", "build.cmd", cwd=checkout, check=False)
    assert failed.returncode == 1 and failed.stderr.count("error: no good") == 1

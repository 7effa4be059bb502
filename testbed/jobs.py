"""A real `cacheclient` job around real compilers, and what each compile in it came to."""

import json
import os
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cacheclient import build
from testbed.tools import SCRIPTS, tool

CCACHE, OLD_CCACHE = ("ccache", "4.14"), ("ccache", "4.7.5")
SCCACHE, OLD_SCCACHE = ("sccache", "0.16"), ("sccache", "0.11")
PATH_MODES = [(), ("--portable-paths",)]
ALL_TOOLS = [CCACHE, OLD_CCACHE, SCCACHE, OLD_SCCACHE]


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def script(path, body):
    write(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
    return path


def clean_environment():
    return {
        name: os.environ[name]
        for name in ("PATH", "HOME", "TMPDIR", "CACHECLIENT_DEBUG_DIR")
        if name in os.environ
    }


def run(command, cwd, environment, check=True, timeout=200):
    command = [str(word) for word in command]
    environment = environment | {"PWD": str(cwd)}
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=timeout
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str
    hits: Counter
    misses: Counter
    uncacheable: Counter
    errors: Counter

    @property
    def kind(self):
        """One word."""
        kinds = {"error": self.errors, "uncacheable": self.uncacheable, "miss": self.misses, "hit": self.hits}
        return next((kind for kind, counts in kinds.items() if counts), "plain")


class Job:
    def __init__(self, server_url, project, checkout, *options, branch="main", environment=None, tools=()):
        """`tools` are the names and versions of stock tools that go first on PATH."""
        self.options, self.checkout, self.summary = options, checkout, None
        self.own = checkout.parent / f"job-{time.monotonic_ns()}"
        self.own.mkdir()
        for name, version in tools:
            (self.own / name).symlink_to(tool(name, version))
        checkout.mkdir(exist_ok=True)
        (checkout / ".git").mkdir(exist_ok=True)
        self.outside = clean_environment() | (environment or {})
        self.outside["PATH"] = f"{self.own}:{self.outside['PATH']}"
        command = [SCRIPTS / "cacheclient", "start", "--format", "env-file", "--server", server_url]
        command += ["--project", project, "--branch", branch, *options]
        self.started = run(command, checkout, self.outside)
        exported = dict(line.split("=", 1) for line in self.started.stdout.splitlines())
        self.environment = {name: value for name, value in (self.outside | exported).items() if value}
        self.folder = Path(exported["CACHECLIENT_JOB"])
        self.launcher = exported["CMAKE_CUDA_COMPILER_LAUNCHER"]

    def run(self, *command, cwd=None, check=True, **variables):
        before = build.tally(self.folder)
        result = run(command, cwd or self.checkout, self.environment | variables, check)
        after = build.tally(self.folder)
        changes = [getattr(after, name) - getattr(before, name) for name in Outcome._fields[3:]]
        return Outcome(result.returncode, result.stdout, result.stderr, *changes)

    def compile(self, *command, **options):
        return self.run(self.launcher, *command, **options)

    def stop(self):
        if self.summary is None:
            report = self.own / "report.json"
            run([SCRIPTS / "cacheclient", "stop", "--report", report], self.own, self.environment)
            self.summary = json.loads(report.read_text())
        return self.summary

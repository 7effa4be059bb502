"""A job on Windows, started as a GitHub workflow starts one, and what each command in it came to."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from cacheclient import build


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def run(command, folder, environment, check=True):
    """Windows would look for the program on this process's PATH."""
    program = shutil.which(str(command[0]), path=environment["PATH"])
    assert program, f"{command[0]} is not on PATH"
    streams = {"stdin": subprocess.DEVNULL, "capture_output": True}
    done = subprocess.run(
        [program, *map(str, command[1:])], cwd=folder, env=environment, timeout=600, **streams
    )
    assert not check or done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done


class Counts(NamedTuple):
    hits: int = 0
    misses: int = 0


HIT, MISS, NEITHER = Counts(hits=1), Counts(misses=1), Counts()


class Job:
    def __init__(self, project, checkout, *options):
        self.checkout, self.summary = write(checkout, {".git/unused": ""}), None
        self.outside = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
        self._own = Path(tempfile.mkdtemp(dir=checkout.parent))
        command = ["cacheclient", "start", "--format", "github", "--project", project, "--branch", "main"]
        run([*command, *options], checkout, self.outside | {"GITHUB_ENV": str(self._own / "env")})
        exported = re.findall(r"(.+)<<(END_\w+)\n(.*)\n\2\n", (self._own / "env").read_text("utf-8"))
        merged = self.outside | {name.upper(): value for name, _, value in exported}
        self.environment = {name: value for name, value in merged.items() if value}
        self.folder = Path(self.environment["CACHECLIENT_JOB"])
        self.launcher = self.environment["CMAKE_C_COMPILER_LAUNCHER"]

    def run(self, *command, folder=None, check=True, **variables):
        """The ended process, and the hits and misses in it. Every compile has to be one of the two."""
        before = build.tally(self.folder)
        done = run(command, folder or self.checkout, self.environment | variables, check)
        after = build.tally(self.folder)
        assert not (others := after.uncacheable - before.uncacheable + after.errors - before.errors), others
        return done, Counts((after.hits - before.hits).total(), (after.misses - before.misses).total())

    def stop(self):
        if self.summary is None:
            run(["cacheclient", "stop", "--report", "report.json"], self._own, self.environment)
            self.summary = json.loads((self._own / "report.json").read_text())
        return self.summary

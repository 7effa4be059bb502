"""Checks the tables of options against the compilers: `python -m tests.compilers.sweep [COMPILER...]`.

Each option that a compiler lists, and that the launcher would cache, is run under strace. It is at odds with
its class when the compile touches a file that is in no key or receipt, or leaves one that a hit would not
bring back.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from typing import NamedTuple

from cacheclient.launcher import compilers, settings
from cacheclient.launcher.call import Call
from cacheclient.launcher.errors import NotACompile, Uncacheable
from cacheclient.launcher.options.table import words_of
from cacheclient.launcher.recording import Recording, timed_scan
from cacheclient.launcher.task import Task
from testbed.jobs import clean_environment, write
from testbed.tools import tool

FUNCTION = "int f(int n) { char b[8]; for (int i = 0; i < n; i++) b[i] = 1; return b[0]; }\n"
FILES = {"a.cpp": FUNCTION, "a.cu": "__global__ void k(int *p) { *p = 1; }\n", "value": ""}
COMMANDS = {
    "gcc": ["g++", "-O2", "-g", "-c", "a.cpp", "-o", "a.o"],
    "clang": ["clang++-19", "-O2", "-g", "-c", "a.cpp", "-o", "a.o"],
    "clang-cl": ["clang-cl-19", "/O2", "/Z7", "/c", "a.cpp", "/Foa.obj"],
    "nvcc": ["nvcc", "-c", "a.cu", "-o", "a.o"],
}
# What every program opens, and what only describes the machine.
_THE_SYSTEMS = re.compile(r"/(proc|sys|dev|etc)/|.*\.so[.\d]*$|.*/(locale|gconv|terminfo)/")
_CALL = re.compile(r'(?:openat\(\w+, |open\(|execve\()"([^"]+)"(.*)\) = (-?\d+)')


class Trace(NamedTuple):
    status: int
    read: set
    missed: set
    """Files that the compile tried to read in its own folder, and did not find."""
    left: set


class _Call(Call):
    def compile(self, command):
        raise AssertionError("the sweep only asks what the launcher would record")

    def check_wanted(self):
        pass


def listed(name):
    """The options, each as words. One that takes a value gets a file's name, and then a number."""

    def printed(*command):
        return subprocess.run([tool(command[0]), *command[1:]], capture_output=True, text=True).stdout

    if name == "nvcc":
        found = re.findall(r"^(--[\w-]+)( [<{])?.*?\((-[\w-]+)\)", printed("nvcc", "--help"), re.MULTILINE)
        spelled = [option + "=" * bool(value) for long, value, short in found for option in (long, short)]
        spelled = spelled[::4] + spelled[3::4]  # The two names of an option are one rule, so they take turns.
    elif name == "clang-cl":
        found = re.findall(r"^  ([/-][^\s<]+)( ?<)?", printed("clang-cl-19", "/help"), re.MULTILINE)
        spelled = [option + "\0" * bool(value) for option, value in found]
    elif name == "clang":
        spelled = [line.split("\t")[0] for line in printed("clang-19", "--autocomplete=-").splitlines()]
    else:
        spelled = printed("gcc", "--completion=-").splitlines()
    options = []
    for option in dict.fromkeys(filter(None, spelled)):
        if option.endswith(("=", "\0")) and not option.startswith("--param"):
            options += [(option.rstrip("\0") + value,) for value in ("./value", "1")]
        else:
            options += [tuple(option.split()), (*option.split(), "./value")]
    return options


class Sweep:
    def __init__(self, name, root):
        program, *self._arguments = COMMANDS[name]
        self._compiler = str(tool(program))
        self._work, self._log, self._temporary = root / "work", root / "strace", root / "tmp"
        job = root / "job"
        for folder in (job / settings.SCRATCH, job / settings.IDENTITIES, self._temporary):
            folder.mkdir(parents=True)
        (job / settings.EMPTY_SOURCE).touch()
        self._environ = clean_environment() | {"TMPDIR": str(self._temporary)}
        self._settings = settings.Settings(str(job), "ccache", "", {}, [], False, [], True)
        self._baseline = self._trace(())
        assert self._baseline.status == 0 and self._baseline.read and self._baseline.left

    def is_cached(self, option):
        """By the table alone."""
        with suppress(Uncacheable, NotACompile), chdir(self._work):
            compilers.read(self._call(option))
            return True
        return False

    def faults(self, option):
        trace, baseline = self._trace(option), self._baseline
        touched = (trace.read - baseline.read) | (trace.missed - baseline.missed)
        if trace.status != 0:  # Nothing is stored, but a file that is not empty might have passed.
            touched, trace = touched & {str(self._work / "value")}, trace._replace(left=set())
        if not touched and trace.left <= baseline.left:
            return []
        try:
            covered, restored = self._recorded(option, trace.status == 0)
        except (Uncacheable, NotACompile):
            return []
        faults = [f"reads {path}" for path in sorted(touched) if not covered(path)]
        return faults + [f"leaves {path}" for path in sorted(trace.left - restored)]

    def _recorded(self, option, passes):
        with chdir(self._work):
            task = Task(compilers.read(self._call(option)))
            known = [*task.compile.named_inputs(), *re.findall(r"[^\s=]+", task.compile.toolchain.identity)]
            if not set(option) <= set(words_of(task.compile.options)):  # A file's words have taken its place.
                known.append("value")
            searched = ""
            if passes:
                recording = Recording(task, *timed_scan(task))
                known += recording.inputs
                searched = recording.needs.searches
            else:
                known += [
                    option.value for option in task.compile.all_options if option.effect.name in _SEARCHED
                ]
            real = {os.path.realpath(found) for path in known for found in (path, shutil.which(path) or path)}
            names = {os.path.basename(path) for path in known} | set(re.split("[\t\n]", searched))
            outputs = [
                *task.outputs,
                *([task.compile.dependencies.path] if task.compile.dependencies else []),
            ]

            def covered(path):
                """A program is in the identity by its name, and a place that was searched by the file's."""
                return (
                    path in real
                    or (os.path.basename(path) in names and not os.path.isfile(path))
                    or (os.path.basename(path) in names and os.access(path, os.X_OK))
                )

            return covered, {os.path.realpath(path) for path in outputs}

    def _call(self, option):
        return _Call(self._settings, [self._compiler, *self._arguments, *option], self._environ)

    def _trace(self, option):
        shutil.rmtree(self._work, ignore_errors=True)
        for name in FILES:
            os.utime(write(self._work, {name: FILES[name]}) / name, (1, 1))
        strace = [
            tool("strace"),
            "-f",
            "-qq",
            "--seccomp-bpf",
            "-e",
            "trace=open,openat,execve",
            "-o",
            self._log,
        ]
        command = [*strace, self._compiler, *self._arguments, *option]
        ran = subprocess.run(
            command, cwd=self._work, env=self._environ, stdin=subprocess.DEVNULL, capture_output=True
        )
        read, missed, written = set(), set(), set()
        for path, flags, result in _CALL.findall(self._log.read_text(errors="replace")):
            path = os.path.realpath(self._work / path)
            if "O_WRONLY" in flags or "O_CREAT" in flags:
                written.add(path)
            elif result != "-1" and os.path.isfile(path) and not _THE_SYSTEMS.match(path):
                read.add(path)
            elif result == "-1" and os.path.dirname(path) == str(self._work):
                missed.add(path)
        left = {str(path) for path in self._work.rglob("*") if path.is_file() and path.stat().st_mtime != 1}
        left |= {
            path for path in written if os.path.isfile(path) and not path.startswith(str(self._temporary))
        }
        return Trace(ran.returncode, read - written, missed - written, left)


_SEARCHED = ("FOLDER", "FORCED_INCLUDE")


def main(names):
    is_sound = True
    for name in names or COMMANDS:
        with tempfile.TemporaryDirectory() as root:
            sweep, options = Sweep(name, Path(root).resolve()), listed(name)
            cached = list(filter(sweep.is_cached, options))
            at_odds = 0
            for option in cached:
                if faults := sweep.faults(option):
                    print(f"{name} {' '.join(option)}: {'; '.join(faults[:3])}", flush=True)
                    at_odds += 1
            print(
                f"{name}: {len(options)} spellings, {len(cached)} cached and traced, {at_odds} at odds",
                flush=True,
            )
            is_sound = is_sound and not at_odds
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

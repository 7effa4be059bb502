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

from cacheclient.compile import compilers
from cacheclient.compile.errors import NotACompile, Uncacheable
from cacheclient.compile.options.table import words_of
from cacheclient.compile.recording import Recording, scanned
from cacheclient.compile.task import Task
from testbed.jobs import write
from testbed.tools import in_environment, tool
from tests.compilers.questions import QuestionsOnly

FUNCTION = "int f(int n) { char b[8]; for (int i = 0; i < n; i++) b[i] = 1; return b[0]; }\n"
FILES = {"a.cpp": FUNCTION, "a.cu": "__global__ void k(int *p) { *p = 1; }\n", "value": ""}
COMMANDS = {
    "gcc": ["g++", "-O2", "-g", "-c", "a.cpp", "-o", "a.o"],
    "clang": ["clang++-19", "-O2", "-g", "-c", "a.cpp", "-o", "a.o"],
    "clang-cl": ["clang-cl-19", "/O2", "/Z7", "/c", "a.cpp", "/Foa.obj"],
    "llvm": ["clang++-19", "-O2", "-g", "-c", "a.cpp", "-o", "a.o"],
    "cc1": ["clang++-19", "-O2", "-g", "-c", "a.cpp", "-o", "a.o"],
    "nvcc": ["nvcc", "-c", "a.cu", "-o", "a.o"],
    "ptxas": ["nvcc", "-cubin", "a.cu", "-o", "a.o"],
}
"""`nvcc-11.8` and the like stand for the toolkits of `scripts/install-tools cuda`."""
# What every program opens, and what only describes the machine.
_THE_SYSTEMS = re.compile(r"/(proc|sys|dev|etc)/|.*\.so[.\d]*$|.*/(locale|gconv|terminfo)/")
_CALL = re.compile(r'(?:openat\(\w+, |open\(|execve\()"([^"]+)"(.*)\) = (-?\d+)')


class Trace(NamedTuple):
    status: int
    read: set
    missed: set
    """Files that the compile tried to read in its own folder, and did not find."""
    left: set


def _kind(name):
    return "nvcc" if name.startswith("nvcc") else name


def _program(name):
    version = name.partition("nvcc-")[2]
    return in_environment(f"cuda-{version}", "nvcc") if version else tool(COMMANDS[name][0])


def _printed(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


class LlvmOption(NamedTuple):
    name: str
    value: str
    """Its type, such as `uint`, `string` or `filename`, or "" for a switch."""
    description: str


def llvm_listing():
    text = _printed(tool("clang-19"), "-mllvm", "--help-list-hidden", "-x", "c", "-c", os.devnull, "-o", "-")
    found = re.findall(r"^  (--?[\w.-]+)(?:\[?=<([^>]*)>\]?)? +- (.*)", text, re.MULTILINE)
    return [LlvmOption(*each) for each in found]


def listed(name):
    """The options, each as words. One that takes a value gets a file's path, its name, and a number."""
    program = _program(name)
    if name == "llvm":
        values = {"": [""], "string": ["=value", "=1"], "filename": ["=value", "=1"]}
        return [("-mllvm", o.name + value) for o in llvm_listing() for value in values.get(o.value, ["=1"])]
    if name == "cc1":
        found = re.findall(r"^  (-[^\s<]+)", _printed(program, "-cc1", "--help"), re.MULTILINE)
        own = set(found) - {
            option[0].partition("=")[0] + "=" * ("=" in option[0]) for option in listed("clang")
        }
        return [
            tuple(w for word in option for w in ("-Xclang", word)) for option in _with_values(sorted(own))
        ]
    if name == "ptxas":
        ptxas = re.search(r"_HERE_=(.*)", _dry_run(program))[1] + "/ptxas"
        return [("-Xptxas", ",".join(option)) for option in _with_values(_nvidias(ptxas))]
    if name.startswith("nvcc"):
        return _with_values(_nvidias(program))
    if name == "clang-cl":
        found = re.findall(r"^  ([/-][^\s<]+)( ?<)?", _printed(program, "/help"), re.MULTILINE)
        return _with_values(option + "\0" * bool(value) for option, value in found)
    if name == "clang":
        return _with_values(
            line.split("\t")[0] for line in _printed(program, "--autocomplete=-").splitlines()
        )
    return _with_values(_printed(program, "--completion=-").splitlines())


def _dry_run(nvcc):
    return subprocess.run([nvcc, "--dryrun", "-c", "a.cu"], capture_output=True, text=True).stderr


def _nvidias(program):
    """The two names of an option are one rule, so they take turns."""
    found = re.findall(r"^(--[\w-]+)( [<{])?.*?\((-[\w-]+)\)", _printed(program, "--help"), re.MULTILINE)
    return [(short if n % 2 else long) + "=" * bool(value) for n, (long, value, short) in enumerate(found)]


def _with_values(spelled):
    options = []
    for option in dict.fromkeys(filter(None, spelled)):
        if option.endswith(("=", "\0")) and not option.startswith("--param"):
            options += [(option.rstrip("\0") + value,) for value in ("./value", "value", "1")]
        else:
            options += [tuple(option.split()), (*option.split(), "./value")]
    return options


class Sweep:
    def __init__(self, name, root):
        self._arguments = COMMANDS[_kind(name)][1:]
        self._compiler = str(_program(name))
        self._root, self._work, self._log = root, root / "work", root / "strace"
        self._temporary, self._environ = root / "tmp", self._call(()).environ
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
                recording = Recording(task, *scanned(task))
                known += recording.inputs
                searched = recording.needs.searches
            else:
                known += [
                    option.value for option in task.compile.all_options if option.effect.name in _SEARCHED
                ]
            real = {os.path.realpath(found) for path in known for found in (path, shutil.which(path) or path)}
            names = {os.path.basename(path) for path in known} | set(re.split("[\t\n]", searched))
            outputs = [
                *task.compile.outputs.files,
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
        return QuestionsOnly.at(self._root, [self._compiler, *self._arguments, *option], rewrite_debug=True)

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

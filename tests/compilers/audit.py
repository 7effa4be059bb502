"""Checks receipts against the kernel: `python -m tests.compilers.audit [COMPILER...]`.

A plain compile runs under strace. Each path that it opened, looked for in vain or followed as a link is then
changed in turn. A stale hit is a change after which the receipt still fits, and the plain compiler gives
another result. The system's files are changed too, on an overlay of /usr that no other process sees.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cacheclient.compile import compilers
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.recording import Recording, scanned
from cacheclient.compile.task import Task
from testbed.jobs import write
from testbed.tools import googletest, tool, unpack_source
from tests.compilers import objects, programs
from tests.compilers.questions import QuestionsOnly

POISON = "#include <cacheclient/the/audit/was/here>\n"
_ASIDE = "-aside"
_CALL = re.compile(r'^\d+ +\w+\((?:AT_FDCWD, )?"([^"]+)"(.*)', re.MULTILINE)
# What every program opens, the shell, and what only describes the machine.
_THE_SYSTEMS = re.compile(
    r".*\.so[.\d]*$|.*/(locale|gconv|terminfo|glibc-hwcaps)(/|$)|/usr/lib/.*x86_64$|/usr/bin/(ba|da)?sh$"
)


class Change(NamedTuple):
    kind: str
    path: str
    make: Callable[[], object]
    """Puts something at the path, when what was there has been moved away."""


class Audit:
    """One compile in `root/work`. It changes nothing outside that folder and `others`."""

    def __init__(self, root, command, others=()):
        self._work = root / "work"
        self._command = [str(tool(command[0])), *command[1:]]
        self._changeable = tuple(f"{folder}/" for folder in (self._work, *others))
        self._log = root / "strace"
        self._call = partial(QuestionsOnly.at, root, self._command, checkouts=[str(self._work)])
        self._environ = self._call().environ
        with chdir(self._work):
            task = self._task()
            self._key, self._recording = task.key, Recording(task, *scanned(task))
        self._output = self._work / task.compile.output
        self._result = self._plain(tool("strace"), "-f", "-qq", "--seccomp-bpf", "-e%file", "-o", self._log)
        assert self._result[0] == 0, self._result[1]
        assert self._fits() and self._plain() == self._result

    def changes(self):
        touched = {}
        for spelled, rest in _CALL.findall(self._log.read_text(errors="replace")):
            if "O_CREAT" not in rest:
                touched.update(dict.fromkeys(_way_to(os.path.join(self._work, spelled))))
        paths = [path for path in touched if path.startswith(self._changeable)]
        paths = [path for path in paths if not _THE_SYSTEMS.match(path) and path != str(self._output)]
        names = {os.path.basename(path) for path in self._recording.inputs}
        return [change for path in paths for change in self._changes_of(path, names)]

    def verdict(self, change):
        with self._made(change):
            fits = self._fits()
            is_same = fits and self._plain() == self._result
        assert self._fits(), f"the first compile no longer hits after {change[:2]}"
        return "no matter" if is_same else "STALE" if fits else "a miss"

    def _changes_of(self, path, header_names):
        place, aside = Path(path), path + _ASIDE
        is_own = path.startswith(self._changeable[0])
        if place.is_symlink():
            if is_own or place.is_file():
                yield Change("remove the link", path, lambda: None)
                yield Change("lead the link to a copy", path, partial(self._link_to_a_copy, place))
        elif place.is_file():
            yield Change("remove", path, lambda: None)
            if is_own:
                yield Change("save again", path, partial(shutil.copy, aside, path))
            if not os.access(path, os.X_OK):
                yield Change(
                    "edit", path, lambda: place.write_bytes(POISON.encode() + Path(aside).read_bytes())
                )
        elif not place.exists():
            yield Change("create", path, partial(write, place.parent, {place.name: POISON}))
            if not place.suffix:
                yield Change(
                    "fill the folder", path, partial(write, place, dict.fromkeys(header_names, POISON))
                )

    def _link_to_a_copy(self, place):
        target, copy = Path(f"{place}{_ASIDE}").resolve(), self._work / "copies/deep" / place.name
        shutil.rmtree(copy.parent, ignore_errors=True)
        copy.parent.mkdir(parents=True)
        if target.is_dir():
            shutil.copytree(target, copy, symlinks=True)
        else:
            shutil.copy2(target, copy)
        place.symlink_to(copy)

    @contextmanager
    def _made(self, change):
        place = Path(change.path)
        was_there = os.path.lexists(place)
        new = (
            place
            if was_there
            else [each for each in (place, *place.parents) if not os.path.lexists(each)][-1]
        )
        if was_there:
            place.rename(change.path + _ASIDE)
        try:
            if new.parent.is_dir():
                change.make()
            yield
        finally:
            if new.is_dir() and not new.is_symlink():
                shutil.rmtree(new)
            elif os.path.lexists(new):
                new.unlink()
            if was_there:
                os.rename(change.path + _ASIDE, place)

    def _task(self):
        return Task(compilers.read(self._call()))

    def _fits(self):
        """Whether the launcher would take the first compile's result."""
        try:
            with chdir(self._work):
                task, recorded = self._task(), self._recording
                return task.key == self._key and recorded.needs.state(task.circumstances) == recorded.state
        except (Uncacheable, OSError):
            return False

    def _plain(self, *prefix):
        done = subprocess.run(
            [*prefix, *self._command], cwd=self._work, env=self._environ, capture_output=True, text=True
        )
        read = objects.contents if "-no-compress" in self._command else Path.read_bytes
        content = read(self._output) if done.returncode == 0 and self._output.exists() else None
        self._output.unlink(missing_ok=True)
        return done.returncode, done.stdout + done.stderr, content


def _way_to(path, links=0):
    """Each link that the kernel follows for this path, and the place where it ends."""
    place, names = "/", path.split("/")
    for number, name in enumerate(names):
        place = os.path.normpath(os.path.join(place, name))
        if os.path.islink(place) and links < 10:
            yield place
            rest = os.path.join(os.path.dirname(place), os.readlink(place), *names[number + 1 :])
            yield from _way_to(rest, links + 1)
            return
    yield place


def googletest_sample(name, work):
    shutil.copytree(googletest() / "googletest", work)
    source = "src/gtest-assertion-result.cc" if name in ("gcc", "clang") else "samples/sample1.cc"
    return programs.command(name, ["-Igenerated", "-Iinclude", "-I."], source)


def lz4(name, work):
    unpack_source("lz4==4.3.3", work)
    system = ["/imsvc/usr/include", "/imsvc/usr/include/x86_64-linux-gnu", "-D__x86_64__", "-w"]
    return programs.command(
        name, ["-Ibuild", "-Ilz4libs", *system * (name == "clang-cl")], "lz4libs/lz4frame.c"
    )


def audit(title, lay_out, others):
    with tempfile.TemporaryDirectory() as folder:
        try:
            checked = Audit(Path(folder), lay_out(Path(folder, "work")), others)
        except Uncacheable as reason:
            print(f"{title}: compiled plainly, for {reason}")
            return 0
        verdicts = Counter()
        for change in checked.changes():
            verdicts[verdict := checked.verdict(change)] += 1
            if verdict == "STALE":
                print(f"  STALE: {change.kind} {change.path}", flush=True)
    print(f"{title}: {verdicts.total()} changes, {dict(verdicts)}", flush=True)
    return verdicts["STALE"]


def _overlay_usr(folder):
    """Only in a mount namespace of this process's own."""
    assert os.readlink("/proc/self/ns/mnt") != os.readlink(f"/proc/{os.getppid()}/ns/mnt")
    write(folder, {"upper/.keep": "", "work/.keep": ""})
    options = f"lowerdir=/usr,upperdir={folder}/upper,workdir={folder}/work"
    subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, "/usr"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="*", default=list(programs.COMPILERS))
    parser.add_argument("--programs", type=int, default=20, help="generated ones; nvcc gets a fifth")
    parser.add_argument("--overlay", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.overlay:
        with tempfile.TemporaryDirectory() as folder:
            again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--overlay", folder]
            sys.exit(subprocess.call(["unshare", "--mount", *again]))
    _overlay_usr(options.overlay)
    stale = 0
    for name in options.compilers:
        for seed in range(options.programs // (5 if name == "nvcc" else 1)):
            generate = partial(programs.generate, name, random.Random(seed))
            stale += audit(f"{name}, program {seed}", generate, ["/usr"] * (seed == 0))
        for project in (googletest_sample, lz4):
            stale += audit(f"{name}, {project.__name__}", partial(project, name), ["/usr"])
    sys.exit(f"{stale} stale hits" if stale else 0)


if __name__ == "__main__":
    main()

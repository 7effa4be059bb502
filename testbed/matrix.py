"""Jobs that build one project at once, with a compiler that takes its time and hardly any CPU."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path

from testbed.jobs import script
from testbed.runner import Runner

# A real compile notes its source, and then takes $COMPILE_SECONDS. The launcher's other calls are quick.
_COMPILER = """case " $* " in *" -E "* | *" -### "* | *" -M "*) ;; *" -c "*)
    for word; do case $word in *part*.c) source=${word##*/} ;; esac; done
    if [ -n "$source" ]; then
        echo "+ $source" >>"$HOME/compiles"
        sleep "$(cat "$HOME/seconds")"
        echo "- $source" >>"$HOME/compiles"
    fi
esac
exec gcc "$@"
"""
COMMANDS = {"make": ["make"], "ninja": ["ninja"], "cmake": ["cmake", "--build", "build"]}


class Leg(Runner):
    """One job of a matrix, on a runner and in a checkout of its own."""

    def __init__(self, directory, server_url, project, files, seconds):
        super().__init__(directory, server_url, project)
        compiler = Path(directory).parent / "slow-compiler/gcc"
        if not compiler.exists():
            script(compiler, _COMPILER.replace("exec gcc", "exec /usr/bin/gcc"))
        self.environment |= {"CC": "gcc", "PATH": f"{compiler.parent}:{self.environment['PATH']}"}
        self.set_seconds(seconds)
        (self.directory / ".git").mkdir()
        names = [name[:-2] for name in self.sources(*(f"part{number}" for number in range(files)))]
        (self.directory / "Makefile").write_text(f"all: {' '.join(name + '.o' for name in names)}\n")
        builds = "".join(f"build {name}.o: cc {name}.c\n" for name in names)
        (self.directory / "build.ninja").write_text(f"rule cc\n  command = $$CC -c $in -o $out\n{builds}")
        (self.directory / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.18)\nproject(parts C)\n"
            f"add_library(parts OBJECT {' '.join(name + '.c' for name in names)})\n"
        )

    def set_seconds(self, seconds):
        (self.temporary / "seconds").write_text(str(seconds))

    def configure(self):
        done = self.client("run", "--", "cmake", "-B", "build", "-G", "Ninja")
        assert done.returncode == 0, done.stderr

    def begin(self, command, *options):
        self.process = self.popen("run", "--report", self.temporary / "report.json", *options, "--", *command)
        return self

    def end(self, status=0):
        """The job's report."""
        try:
            output = "".join(self.process.communicate(timeout=200))
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, 9)
            raise
        assert self.process.returncode == status, output
        return json.loads((self.temporary / "report.json").read_text()) | {"output": output}

    def _events(self):
        log = self.temporary / "compiles"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []

    def compiled(self):
        return Counter(source for sign, source in self._events() if sign == "+")

    def most_at_once(self):
        running = most = 0
        for sign, _ in self._events():
            running += 1 if sign == "+" else -1
            most = max(most, running)
        return most

    def objects(self):
        return {path.name: path.read_bytes() for path in self.directory.rglob("part*.o")}

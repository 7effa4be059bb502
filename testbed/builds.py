"""Small projects, and builds of them with the unmodified tools."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from testbed.processes import free_port, loopback_aws_environment

CUDA_PROJECT = Path(__file__).resolve().parent / "demo_project"


class Counts(NamedTuple):
    hits: int
    misses: int


def run(command, environment=None, cwd=None):
    done = subprocess.run(
        list(map(str, command)), env=environment, cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def plain_environment():
    """Without what a developer's shell or a CI system says about caches."""
    ours = ("CCACHE_", "SCCACHE_", "CACHECLIENT_", "CMAKE_", "GITHUB_", "GITLAB_", "TF_BUILD")
    ours += ("PYTHONDONTWRITEBYTECODE",)  # An installed wrapper does not compile itself at every start.
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**kept, **loopback_aws_environment(), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


class Runner(NamedTuple):
    """A machine with a tool set up, and nothing in its local cache unless `local` is reused."""

    executable: Path
    environment: dict

    def run(self, *command, cwd=None):
        return run(command, self.environment, cwd)

    def counts(self):
        if self.executable.name == "ccache":
            stats = dict(line.split("\t") for line in self.run(self.executable, "--print-stats").splitlines())
            return Counts(
                int(stats["direct_cache_hit"]) + int(stats["preprocessed_cache_hit"]),
                int(stats["cache_miss"]),
            )
        stats = json.loads(self.run(self.executable, "--show-stats", "--stats-format=json"))["stats"]
        return Counts(*(sum(stats[name]["counts"].values()) for name in ("cache_hits", "cache_misses")))


@contextlib.contextmanager
def runner(executable, local, url=None, **settings):
    environment = plain_environment()
    environment |= {
        f"CMAKE_{language}_COMPILER_LAUNCHER": str(executable) for language in ("C", "CXX", "CUDA")
    }
    if executable.name == "ccache":
        environment |= {
            "CCACHE_DIR": str(local),
            "CCACHE_REMOTE_STORAGE": f"{url}|connect-timeout=5000" if url else "",
        }
        machine = Runner(executable, environment | settings)
        machine.run(executable, "--zero-stats")
        yield machine
        return
    environment |= {
        "SCCACHE_DIR": str(local),
        "SCCACHE_SERVER_PORT": str(free_port()),
        "SCCACHE_CONF": os.devnull,
    }
    machine = Runner(executable, environment | ({"SCCACHE_WEBDAV_ENDPOINT": url} if url else {}) | settings)
    machine.run(executable, "--start-server")
    try:
        yield machine
    finally:
        machine.run(executable, "--stop-server")


def configure(source, build, *options, environment=None):
    """Without a launcher in force, so that CMake's own test compiles are not counted."""
    shutil.rmtree(build, ignore_errors=True)
    run(["cmake", "-G", "Ninja", "-S", source, "-B", build, *options], environment or plain_environment())


def use_launcher(build, executable):
    options = [f"-DCMAKE_{language}_COMPILER_LAUNCHER={executable}" for language in ("C", "CXX", "CUDA")]
    run(["cmake", "--no-warn-unused-cli", *options, build], plain_environment())


def objects(build):
    found = {path.relative_to(build): path for path in build.rglob("*.o") if "CompilerId" not in str(path)}
    return {name: path.read_bytes() for name, path in found.items()}

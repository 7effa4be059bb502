"""A CI runner that has only `cacheclient` and the compilers."""

import base64
import http.client
import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from cacheclient.job import control
from cacheclient.job.state import load_job
from testbed.entries import noise
from testbed.tools import SCRIPTS, tool

COMPILE = 'for file; do "$CMAKE_C_COMPILER_LAUNCHER" gcc -c "$file" || exit; done'

PARALLEL = 'printf "%s\\n" "$@" | xargs -n 1 -P {jobs} "$CMAKE_C_COMPILER_LAUNCHER" gcc -c'


@contextmanager
def small_disk(size):
    """A tmpfs of that size, such as "16m". Mounting one needs root."""
    with tempfile.TemporaryDirectory(prefix="disk") as folder:
        mount = subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], capture_output=True
        )
        if mount.returncode:
            raise unittest.SkipTest("a tmpfs cannot be mounted here")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def the_warning(report):
    """A job with trouble warns once."""
    (warning,) = re.findall(r"warning: (.*)", report["stderr"])
    assert report["warnings"] == [warning]
    return warning


class Runner:
    def __init__(self, directory, server_url, project="app"):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.temporary = Path(tempfile.mkdtemp(prefix="runner"))  # Short enough for a socket's path.
        self.temporary.chmod(0o755)  # So that the shims of root's jobs can lie there.
        self.command = [SCRIPTS / "cacheclient"]
        self.environment = {
            "PATH": os.pathsep.join([str(SCRIPTS), os.defpath]),
            "HOME": str(self.temporary),
            "TMPDIR": str(self.temporary),
            "CACHECLIENT_SERVER": server_url,
            "CACHECLIENT_PROJECT": project,
            "CACHECLIENT_BRANCH": "main",
            "CACHECLIENT_CUDA": "cpu",
        }

    def use(self, name, version=None):
        """Has the jobs trust a stock tool."""
        folder = self.temporary / "bin"
        folder.mkdir(exist_ok=True)
        (folder / name).symlink_to(tool(name, version))
        self.environment["PATH"] = os.pathsep.join([str(folder), self.environment["PATH"]])
        self.environment |= {"CACHECLIENT_TOOL": name, "CACHECLIENT_TRUST_TOOL": "true"}

    def popen(self, *arguments, **variables):
        return subprocess.Popen(
            [*self.command, *map(str, arguments)],
            env=self.environment | variables,
            cwd=self.directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def client(self, *arguments, **variables):
        process = self.popen(*arguments, **variables)
        output = process.communicate(timeout=120)
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def sources(self, *names):
        for name in names:
            (self.directory / f"{name}.c").write_text(f"int {name}(void) {{ return {len(name)}; }}\n")
        return [f"{name}.c" for name in names]

    def large_sources(self, count, size):
        """Each compiles quickly, to an entry of about `size` bytes."""
        for number in range(count):
            text = base64.b64encode(noise(number, size)).decode()
            (self.directory / f"large{number}.c").write_text(f'const char large{number}[] = "{text}";\n')
        return [f"large{number}.c" for number in range(count)]

    def build(self, sources, *options, script=COMPILE, **variables):
        """`cacheclient run`, which must succeed. Gives the report, with the output under "stderr"."""
        report = self.temporary / "report.json"
        done = self.client(
            "run", "--report", report, *options, "--", "sh", "-c", script, "sh", *sources, **variables
        )
        assert done.returncode == 0, done.stderr
        return json.loads(report.read_text()) | {"stderr": done.stderr}

    def start(self, *options, **variables):
        done = self.client("start", "--format", "env-file", *options, **variables)
        assert done.returncode == 0, done.stderr
        return StartedJob(self, dict(line.split("=", 1) for line in done.stdout.splitlines()))

    def processes(self):
        """All that this runner's jobs have started."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.temporary):
                    found.append(process)
        return found

    def is_clean(self):
        return not self.processes() and not list(self.temporary.glob("cacheclient-jobs*/*"))

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        shutil.rmtree(self.temporary, ignore_errors=True)


class StartedJob:
    """A job after `cacheclient start`. `get` and `put` talk to its agent as a tool does."""

    def __init__(self, runner, variables):
        self.runner, self.variables = runner, variables
        self.folder = Path(variables["CACHECLIENT_JOB"])
        self.record = json.loads((self.folder / "job-1.json").read_text())
        self.connection = http.client.HTTPConnection("127.0.0.1", self.record["port"], timeout=60)

    @property
    def pid(self):
        """The present agent's."""
        return json.loads((self.folder / "job-1.json").read_text())["pid"]

    @property
    def agent(self):
        return psutil.Process(self.pid)

    def request(self, method, key, body=None, secret=None):
        headers = {"Authorization": f"Bearer {secret or self.record['secret']}"}
        self.connection.request(method, f"/{self.record['cuda']}/0/{key}", body, headers)
        response = self.connection.getresponse()
        return response.status, response.read()

    def get(self, key):
        status, body = self.request("GET", key)
        assert status in (200, 404)
        return body if status == 200 else None

    def put(self, key, body):
        assert self.request("PUT", key, body)[0] == 201

    def transfers(self):
        return control.check(load_job(self.folder)).transfers

    def prefetched(self):
        """How many entries have arrived so far."""
        return self.transfers().prefetched

    def kill_everything(self):
        """As when a container ends: no process of the job is left to start another."""
        processes = self.runner.processes()
        for send in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.Error):
                    send(process)
        self.connection.close()

    def compile(self, sources, **variables):
        merged = self.runner.environment | self.variables | variables
        environment = {name: text for name, text in merged.items() if text}
        subprocess.run(
            ["sh", "-c", COMPILE, "sh", *sources], env=environment, cwd=self.runner.directory, check=True
        )

    def stop(self, *options):
        self.connection.close()
        report = self.runner.temporary / "report.json"
        done = self.runner.client("stop", "--report", report, *options, CACHECLIENT_JOB=str(self.folder))
        assert done.returncode == 0, done.stderr
        return json.loads(report.read_text()) | {"stderr": done.stderr}

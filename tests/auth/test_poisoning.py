"""A pull request stores a bad object under the very key that main is about to ask for."""

import contextlib
import os
import re
import subprocess

import pytest

from testbed.processes import free_port
from testbed.tools import tool
from tests.auth.signing import make_token

ADMIN, MAIN, PULL = make_token(role="admin"), make_token("app", "main"), make_token("app", "refs/pull/*")


class Runner:
    """Builds with an empty local cache each time, and gives the exit status of what it built."""

    def __init__(self, program, server, folder):
        self.program, self.server, self.folder, self.jobs = program, server, folder, 0

    def build(self, scope, token, status):
        self.jobs += 1
        (self.folder / "main.c").write_text(f"int main(void) {{ return {status}; }}\n")
        with self.job(f"{self.server.url}/cache/app/{scope}", token) as run:
            run(tool("gcc"), "-c", "main.c", "-o", "main.o")
        subprocess.run([tool("gcc"), "main.o", "-o", "main"], cwd=self.folder, check=True)
        return subprocess.run([self.folder / "main"]).returncode

    @contextlib.contextmanager
    def job(self, url, token):
        home = str(self.folder / f"job-{self.jobs}")
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": home,
            "CCACHE_DIR": home,
            "CCACHE_NODIRECT": "1",  # One entry for a compile: the result.
            "CCACHE_REMOTE_STORAGE": f"{url}|bearer-token={token}|connect-timeout=20000",
            "SCCACHE_WEBDAV_ENDPOINT": url,
            "SCCACHE_WEBDAV_USERNAME": "ci",
            "SCCACHE_WEBDAV_PASSWORD": token,
            "SCCACHE_SERVER_PORT": str(free_port()),
        }

        def run(*words, check=True):
            subprocess.run([self.program, *words], cwd=self.folder, env=environment, check=check, timeout=120)

        try:
            yield run
        finally:
            if self.program.name == "sccache":
                run("--stop-server", check=False)


@pytest.mark.parametrize(
    ("name", "version"), [("ccache", "4.7.5"), ("ccache", "4.14"), ("sccache", "0.11"), ("sccache", "0.16")]
)
def test_main_compiles_the_right_object(start_server, key_file, tmp_path, name, version):
    program = tool(name, version)
    server = start_server("--auth-key-file", key_file, "--log-level", "debug")
    runner = Runner(program, server, tmp_path)

    def key_stored_by(ref, status):
        assert runner.build(f"cpu/{ref}", PULL, status) == status
        (key,) = re.findall(rf"PUT /cache/app/cpu/{ref}/([0-9a-v/]+) 201", server.log)
        return key

    honest_key, bad_key = key_stored_by("refs/pull/1", 0), key_stored_by("refs/pull/2", 66)
    bad_entry = server.get(f"/cache/app/cpu/refs/pull/2/{bad_key}", token=PULL).body
    attempts = {"cpu/main": 403, "cpu/refs/heads/main": 403, "cpu,base=main/refs/pull/3": 201}
    for scope, status in attempts.items():
        assert server.put(f"/cache/app/{scope}/{honest_key}", bad_entry, token=PULL).status == status

    # The entry is real poison: in the pull request's own scope, the honest source gives the bad program.
    assert runner.build("cpu/refs/pull/3", PULL, 0) == 66
    # A pull request's job that claims to be main builds, and stores nothing.
    assert runner.build("cpu/main", PULL, 0) == 0
    assert server.get(f"/cache/app/cpu/main/{honest_key}", token=ADMIN).status == 404

    assert runner.build("cpu/main", MAIN, 0) == 0
    assert f"PUT /cache/app/cpu/main/{honest_key} 201" in server.log
    assert runner.build("cpu/refs/pull/4", PULL, 0) == 0
    assert f"GET /cache/app/cpu/refs/pull/4/{honest_key} 200" in server.log

"""vcpkg's binary packages, with the real vcpkg where it shows something."""

import http.client
import json
import os
import re
import subprocess
import sys
import zlib
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from cacheclient.job import vcpkg
from cacheserver.protocol.batch import COMPILE_MS_HEADER
from testbed.entries import noise
from testbed.tools import in_environment, tool

SHA = "ab" * 32
PORT = """
file(APPEND "$ENV{BUILT}" "built\\n")
file(WRITE "${CURRENT_PACKAGES_DIR}/include/tiny.h" "int tiny;")
string(RANDOM LENGTH 3000000 noise)
file(WRITE "${CURRENT_PACKAGES_DIR}/share/tiny/copyright" "${noise}")
"""


def packages_url(job):
    return re.fullmatch(r"http,(.*)/\{sha\},readwrite", job.variables["VCPKG_BINARY_SOURCES"])[1]


def ask(job, method, sha=SHA, body=None):
    url = urlsplit(packages_url(job))
    connection = http.client.HTTPConnection(url.netloc, timeout=60)
    connection.request(method, f"{url.path}/{sha}", body)
    response = connection.getresponse()
    return response.status, response.read()


def test_the_real_vcpkg_restores_what_another_runner_built(runner, server, project, tmp_path):
    """It has a server to itself, since the metrics name only so many projects."""
    program = in_environment("vcpkg", "vcpkg")
    tool("cmake"), tool("ninja")
    (tmp_path / "ports/tiny").mkdir(parents=True)
    (tmp_path / "ports/tiny/portfile.cmake").write_text(PORT)
    (tmp_path / "ports/tiny/vcpkg.json").write_text(json.dumps({"name": "tiny", "version": "1"}))
    (tmp_path / "own").mkdir()
    runner.environment |= {
        "PATH": f"{runner.environment['PATH']}:{program.parent}",
        "VCPKG_ROOT": str(program.parents[1] / "share/vcpkg"),
        "VCPKG_FORCE_SYSTEM_BINARIES": "1",
        "VCPKG_DISABLE_METRICS": "1",
        "VCPKG_BINARY_SOURCES": f"clear;files,{tmp_path / 'own'},write",
        "BUILT": str(tmp_path / "built"),
        "http_proxy": "http://127.0.0.1:1",
    }

    def install(name, *options):
        roots = [
            f"--x-{kind}-root={tmp_path / name / kind}" for kind in ("buildtrees", "packages", "install")
        ]
        arguments = [
            "tiny",
            f"--overlay-ports={tmp_path}/ports",
            f"--downloads-root={tmp_path}/{name}",
            *roots,
        ]
        report = runner.build(
            arguments, "--server", server.url, "--strict", *options, script='vcpkg install "$@" >&2'
        )
        assert report["warnings"] == []
        return report, (tmp_path / name / "install/x64-linux/share/tiny/copyright").read_text()

    (cold, built), (warm, restored) = install("first"), install("second", "--branch", "refs/pull/1")
    assert (cold["packages"], warm["packages"]) == ({"hits": 0, "misses": 1}, {"hits": 1, "misses": 0})
    assert re.search(r"vcpkg +1 hit, 0 missed", warm["stderr"])
    assert (restored, (tmp_path / "built").read_text()) == (built, "built\n")
    assert len(list((tmp_path / "own").rglob("*.zip"))) == 1
    for name in ("hits", "misses", "stores"):
        assert server.metric(f"{name}_total", tool="vcpkg", project=project) == 1


def test_packages_follow_the_chain_and_the_compiler(runner):
    def put_and_stop(body, *options, **variables):
        job = runner.start(*options, **variables)
        found = ask(job, "HEAD")[0], ask(job, "GET")
        assert ask(job, "PUT", body=body)[0] == 201
        job.stop()
        return found

    miss = 404, (404, b"")
    assert put_and_stop(b"pull", "--branch", "refs/pull/1") == miss
    assert put_and_stop(b"main") == miss
    assert put_and_stop(b"unstored", "--read-only") == (200, (200, b"main"))
    assert put_and_stop(b"other", "--branch", "refs/pull/2") == (200, (200, b"main"))
    assert put_and_stop(b"clang", CC=str(tool("clang-19"))) == miss


def test_a_large_package_passes_through_little_memory(runner, gateway, shared_server):
    package = noise(0, 1 << 20) * 100

    def in_a_job(server_url, method, body=None):
        job = runner.start("--server", server_url)
        _, reply = ask(job, method, body=body)
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{job.pid}/status").read_text())
        assert int(peak[1]) << 10 < len(package) / 2
        assert job.stop()["fault"] is None
        return reply

    in_a_job(gateway.url, "PUT", package)
    # A package that took no time to build would not be worth the wait on a busy machine.
    (path,) = {line.split()[1] for line, _, _ in gateway.requests if re.match("PUT .*/~vcpkg/", line)}
    shared_server.put(path, package, headers={COMPILE_MS_HEADER: "600000"})
    # The gateway would be silent until it has the whole reply.
    assert zlib.crc32(in_a_job(shared_server.url, "GET")) == zlib.crc32(package)


def test_only_the_jobs_own_user_with_its_url_reaches_the_packages(runner):
    job = runner.start()
    assert ask(job, "GET", "no-hash")[0] == 400
    assert ask(job, "GET", f"../../{'0' * 32}/{SHA}")[0] == 401
    assert job.record["secret"] not in packages_url(job)
    if os.getuid() or sys.platform != "linux":
        pytest.skip("acting as another user needs root")
    command = ["/usr/bin/curl", "-qs", "--noproxy", "*", "-o", os.devnull, "-w", "%{http_code}"]
    command.append(f"{packages_url(job)}/{SHA}")
    assert [subprocess.check_output(command, user=user, cwd="/") for user in (0, 65534)] == [b"404", b"401"]


def test_the_users_own_sources_are_kept_and_restored():
    own = {"VCPKG_BINARY_SOURCES": "clear;files,/a`;b,read"}
    first = vcpkg.with_agent("http://127.0.0.1:1/vcpkg/aa", own)
    second = vcpkg.with_agent("http://127.0.0.1:2/vcpkg/bb", first)
    assert second == {
        "VCPKG_BINARY_SOURCES": "clear;files,/a`;b,read;http,http://127.0.0.1:2/vcpkg/bb/{sha},readwrite"
    }
    assert vcpkg.without_agent(second) == own
    assert vcpkg.without_agent(own) == {}

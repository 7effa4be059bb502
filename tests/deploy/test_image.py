"""Builds the image with buildah on a Debian base of our own making, and runs it in a chroot."""

import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest
import trustme

from testbed.processes import Process, answers, free_port, loopback_aws_environment, request
from testbed.tools import ROOT, TOOLS, find, missing
from tests.deploy.support import DEPLOY, FILES, run, wrapped_build, write_project

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

BASE = TOOLS / "image-base.tar"
NAME = "localhost/cacheserver"
USER = 10001
CHROOT = ("--isolation", "chroot", "--network", "host")
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


class Image:
    """The image, and one container of it whose volume lasts from command to command."""

    def __init__(self, folder):
        self.program = [
            find("buildah"),
            f"--root={folder}/root",
            f"--runroot={folder}/run",
            "--storage-driver=vfs",
        ]

    def build(self):
        base = self.buildah("from", "scratch")
        self.buildah("add", base, BASE, "/")
        self.buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", base)
        self.buildah("commit", "--rm", base, "localhost/base")
        self.buildah(
            *("bud", *CHROOT, "--pull-never", "--format=docker", "--build-arg=BASE_IMAGE=localhost/base"),
            # pip inside the build trusts what this machine trusts.
            *(f"--volume={CERTIFICATES}:{CERTIFICATES}:ro", "--tag", NAME),
            *("--file", DEPLOY / "image/Dockerfile", ROOT),
        )
        self.config = json.loads(self.buildah("inspect", "--type=image", NAME))["Docker"]["config"]
        self.container = self.buildah("from", "--pull-never", NAME)
        self.root = Path(self.buildah("mount", self.container))
        for name in ("tmp", "var/tmp"):  # The user may now write only its volumes, as on a read-only root.
            (self.root / name).chmod(0o555)

    def buildah(self, *arguments):
        return run(*self.program, *arguments).strip()

    def command(self, *words, **variables):
        options = [f"--env={name}={value}" for name, value in variables.items()]
        return [*self.program, "run", *CHROOT, *options, self.container, "--", *words]


class Container(Process):
    def __init__(self, image, directory, **variables):
        super().__init__(directory, free_port())
        self.image, self.variables = image, {"CACHESERVER_LISTEN": f"127.0.0.1:{self.port}", **variables}

    def command(self, *words, **variables):
        return self.image.command(*words, **self.variables, **variables)

    def healthy(self):
        _, *check = self.image.config["Healthcheck"]["Test"]
        return subprocess.run(self.command(*check), capture_output=True).returncode == 0

    def start(self):
        self.launch(self.command(*self.image.config["Entrypoint"], *self.image.config["Cmd"]))
        self.wait_until(lambda: "listening on" in self.log)
        return self

    def server(self):
        return psutil.Process(self.process.pid).children(recursive=True)[-1]

    def kill(self):
        if self.process.poll() is None:
            self.server().kill()
        self.process.wait()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if not find("buildah") or not BASE.exists() or os.geteuid():
        missing("buildah or the base image", "run `make test-image` as root")
    built = Image(tmp_path_factory.mktemp("buildah"))
    try:
        built.build()
        yield built
    finally:
        built.buildah("rm", "--all")
        built.buildah("rmi", "--all", "--force")


def test_it_serves_a_build_as_its_own_user_and_drains_on_sigterm(image, tmp_path, minio, start_server):
    bucket = {"CACHESERVER_S3_URL": f"s3://{minio.new_bucket()}/cache", "CACHESERVER_S3_ENDPOINT": minio.url}
    container = Container(
        image, tmp_path, CACHESERVER_AUTH_KEY_FILE="/keys/key", **bucket, **loopback_aws_environment()
    )
    run(*container.command("cacheserver", "token", "new-key"))
    token = run(*container.command("cacheserver", "token", "--project", "parts", "--write", "main")).strip()
    project = write_project(tmp_path / "project")

    def build(url, **variables):
        return wrapped_build(project, url, "--branch", "main", "--strict", **variables)

    assert not container.healthy()
    with container:
        container.wait_until(lambda: answers(container.port, "/readyz"))
        assert container.healthy()
        assert set(container.server().uids()) == set(container.server().gids()) == {USER}
        (cold, made), (warm, again) = (build(container.url, CACHECLIENT_TOKEN=token) for _ in range(2))
        assert (cold["misses"], warm["hits"], again) == (FILES, FILES, made)
        assert "Recent jobs" in request(container.port, "GET", "/", token=token).text
        container.server().terminate()
        assert container.process.wait(90) == 0
    owned = run("find", image.root, "-uid", USER, "-printf", "%P\n").split()
    assert {Path(path).parts[0] for path in owned} == {"data", "keys"}
    assert build(start_server(environment=bucket).url)[0]["hits"] == FILES


def test_the_health_check_finds_a_server_with_tls(image, tmp_path):
    certificate = trustme.CA().issue_cert("cache.example").private_key_and_cert_chain_pem
    certificate.write_to_path(image.root / "etc/tls.pem")
    with Container(image, tmp_path, CACHESERVER_TLS_CERT_FILE="/etc/tls.pem") as container:
        assert container.healthy()


def test_it_does_not_start_open_by_default(image):
    done = subprocess.run(image.command("cacheserver", "serve"), capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "--allow-open" in done.stderr


def test_it_holds_the_installation_and_not_the_source(image):
    assert image.config["Volumes"] == {"/data": {}}
    assert not (image.root / "source").exists()
    assert not (image.root / "opt/cacheserver/bin/pip").exists()

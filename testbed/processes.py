"""Real servers on loopback, for tests and benchmarks."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import time
import unittest
import uuid
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from testbed.tools import SCRIPTS, tool

ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"


def loopback_aws_environment():
    return {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def new_token(key_file, *rights):
    """Makes the key file too, if there is none."""
    if not key_file.exists():
        key_file.write_text(os.urandom(32).hex())
    command = [SCRIPTS / "cacheserver", "token", "--auth-key-file", key_file, *rights]
    return subprocess.check_output(command, text=True).strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, what="the condition", timeout=60, interval=0.05):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return result


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: http.client.HTTPMessage

    @property
    def text(self):
        return self.body.decode()


def request(port, method, path, body=None, headers=None, token=None):
    """Sends the path exactly as given."""
    headers = {**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Reply(response.status, response.read(), response.headers)
    finally:
        connection.close()


def answers(port, path):
    try:
        return request(port, "GET", path).status == 200
    except (OSError, http.client.HTTPException):
        return False


class Process:
    """A server with a folder and a log of its own. It keeps its port when it is started again."""

    def __init__(self, directory, port=0):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log_path = self.directory / "log"
        self.port = port
        self.process = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def launch(self, command, environment=None, **options):
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, **loopback_aws_environment(), **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **options,
            )

    def wait_until(self, condition):
        def check():
            if self.process.poll() is not None:
                raise RuntimeError(f"{self.process.args[0]} exited:\n{self.log}")
            return condition()

        try:
            return wait_for(check, f"{self.process.args[0]} to start", timeout=120, interval=0.02)
        except TimeoutError:
            self.kill()
            raise

    def stop(self):
        self.process.terminate()
        return self.process.wait(120)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Server(Process):
    """`cacheserver serve`. With TLS, pass `ready=False`: the helpers here speak plain HTTP."""

    runner = ()  # Words in front of the command.

    def __init__(self, directory, *arguments, environment=None, port=0, ready=True, data=None, **options):
        super().__init__(directory, port)
        self.data = data or self.directory / "data"
        self.arguments, self.environment, self.ready, self.options = arguments, environment, ready, options

    def start(self):
        where = ["--listen", f"127.0.0.1:{self.port}", "--data-dir", self.data]
        self.launch(
            [*self.runner, SCRIPTS / "cacheserver", "serve", *where, *self.arguments],
            self.environment,
            **self.options,
        )
        self.port = int(
            self.wait_until(lambda: re.search(r"listening on \w+://127.0.0.1:(\d+)", self.log))[1]
        )
        if self.ready:
            self.wait_until(lambda: answers(self.port, "/readyz"))
        return self

    def request(self, method, path, body=None, headers=None, token=None):
        return request(self.port, method, path, body, headers, token)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def put(self, path, body, **options):
        return self.request("PUT", path, body, **options)

    def metric(self, name, token=None, **labels):
        """The sum of the samples called `cacheserver_<name>` that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics", token=token).text)
            for sample in family.samples
            if sample.name == f"cacheserver_{name}" and labels.items() <= sample.labels.items()
        )


class SmallFileSystem:
    """A tmpfs over a folder, seen only by commands that start with `runner`, and by us under `view`."""

    def __init__(self, folder, size):
        self.folder, self.size = Path(folder), size

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        script = 'mount -t tmpfs -o size="$1" small "$2" && echo mounted && read _'
        command = [tool("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh", str(self.size)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._holder = subprocess.Popen([*command, self.folder], text=True, **pipes)
        if (said := self._holder.stdout.readline().strip()) != "mounted":
            self._holder.communicate()
            raise unittest.SkipTest(f"this machine allows no mount namespace: {said}")
        pid = self._holder.pid
        self.runner = tool("nsenter"), f"--target={pid}", "--user", "--mount", "--preserve-credentials"
        self.view = Path(f"/proc/{pid}/root{self.folder}")
        return self

    def __exit__(self, *_):
        self._holder.communicate("\n")

    def fill(self):
        with contextlib.suppress(OSError), (self.view / "filler").open("ab", buffering=0) as file:
            for _ in range(self.size // 4096):
                file.write(bytes(4096))


class S3Process(Process):
    def client(self):
        import boto3
        from botocore.config import Config

        return boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name="us-east-1",
            config=Config(request_checksum_calculation="when_required"),
        )

    def new_bucket(self):
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.client().create_bucket(Bucket=name)
        return name


class Minio(S3Process):
    def __init__(self, directory, niceness=0):
        super().__init__(directory)
        self.niceness = niceness

    def start(self):
        self.port = self.port or free_port()
        self.launch(
            [
                *("nice", "-n", self.niceness, tool("minio")),
                "server",
                "--quiet",
                "--address",
                f"127.0.0.1:{self.port}",
                self.directory / "data",
            ],
            {
                "MINIO_ROOT_USER": ACCESS_KEY,
                "MINIO_ROOT_PASSWORD": SECRET_KEY,
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
                "HOME": str(self.directory),
            },
        )
        self.wait_until(lambda: answers(self.port, "/minio/health/cluster"))
        return self


class Seaweed(S3Process):
    def start(self):
        identity = {"name": "test", "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]}
        config = self.directory / "s3.json"
        config.write_text(
            json.dumps({"identities": [{**identity, "actions": ["Admin", "Read", "Write", "List"]}]})
        )
        with contextlib.ExitStack() as held:  # All at once, so that they differ.
            ports = {
                f"{part}.port{kind}": held.enter_context(
                    socket.create_server(("127.0.0.1", 0))
                ).getsockname()[1]
                for part in ("master", "volume", "filer", "s3")
                for kind in ("", ".grpc")
            }
        self.port = ports["s3.port"]
        options = {
            "ip": "127.0.0.1",
            "dir": self.directory,
            "s3.config": config,
            "s3.port.iceberg": 0,
            **ports,
        }
        options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 32, "volume.max": 100}
        command = [tool("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        self.launch(command, {"HOME": str(self.directory)}, cwd=self.directory)
        self.wait_until(lambda: answers(self.port, "/status"))
        # A write makes several volumes. For its first 15 s the server puts off all but one, and writes hang.
        self.client().put_object(Bucket=self.new_bucket(), Key="first", Body=bytes(4096))
        self.wait_until(lambda: len(list(self.directory.glob("*.dat"))) > 1)
        return self

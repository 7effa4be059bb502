"""The Compose stack. There may be no container engine, so its services run as processes on loopback."""

import json
import math
import os
import random
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import pytest

from testbed.processes import Process, Server, answers, free_port, new_token, request, wait_for
from testbed.tools import tool
from tests.deploy.support import DEPLOY, replaced, run, runner_environment

FOLDER = DEPLOY / "compose"
DASHBOARD = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
VARIABLES = {"$project": ".*", "$cuda": ".*", "$instance": ".*", "$__rate_interval": "1m", "$__range": "1h"}


def compose(**variables):
    command = [tool("docker-compose"), "--file", FOLDER / "compose.yaml", "config", "--format", "json"]
    return json.loads(run(*command, env={"PATH": os.environ["PATH"], **variables}))


def published(config):
    return {name: each["ports"][0]["host_ip"] for name, each in config["services"].items() if "ports" in each}


def test_nothing_is_reachable_from_outside_until_the_server_is_published():
    config = compose()
    assert published(config) == dict.fromkeys(("cacheserver", "prometheus", "grafana"), "127.0.0.1")
    assert published(compose(PUBLISH="0.0.0.0:80")) == published(config) | {"cacheserver": "0.0.0.0"}
    assert all(config["networks"][name]["internal"] for name in config["services"]["s3"]["networks"])


def test_every_mounted_file_exists():
    mounts = [mount for service in compose()["services"].values() for mount in service["volumes"]]
    files = [Path(mount["source"]) for mount in mounts if mount["type"] == "bind"]
    assert files
    assert [path for path in files if not path.is_file()] == []


class Store(Process):
    def __init__(self, directory, service):
        super().__init__(directory, free_port())
        self.service = service

    def start(self):
        moves = {"=/data": f"={self.directory}", "-ip=s3": "-ip=127.0.0.1", "=0.0.0.0": "=127.0.0.1"}
        _, *words = replaced("\n".join(self.service["entrypoint"]), moves).splitlines()
        parts = ("master", "volume", "filer")
        ports = [f"-{part}.port{kind}={free_port()}" for part in parts for kind in ("", ".grpc")]
        ports += [f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        self.launch([tool("weed"), *words, *ports], self.service["environment"], cwd=self.directory)
        return self


class Prometheus(Process):
    def __init__(self, directory, secrets, server):
        super().__init__(directory, free_port())
        self.config = self.directory / "prometheus.yml"
        moves = {
            "15s": "500ms",
            "/secrets": secrets,
            "rules.yml": DEPLOY / "monitoring/rules.yml",
            "cacheserver:8080": f"127.0.0.1:{server.port}",
        }
        self.config.write_text(replaced((FOLDER / "prometheus.yml").read_text(), moves))

    def start(self):
        run(tool("promtool"), "check", "config", self.config)
        flags = [f"--config.file={self.config}", f"--storage.tsdb.path={self.directory / 'data'}"]
        self.launch([tool("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{self.port}"])
        self.wait_until(lambda: answers(self.port, "/-/ready"))
        return self

    def query(self, expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        reply = request(self.port, "GET", "/api/v1/query?" + urlencode({"query": expression}))
        assert reply.status == 200, f"{expression}: {reply.text}"
        return [float(sample["value"][1]) for sample in json.loads(reply.body)["data"]["result"]]


@pytest.fixture
def stack(tmp_path):
    services, keys, secrets = compose()["services"], tmp_path / "keys", tmp_path / "secrets"
    keys.mkdir(), secrets.mkdir()
    with ExitStack() as running:
        store = running.enter_context(Store(tmp_path / "s3", services["s3"]))
        environment = services["cacheserver"]["environment"] | {
            "CACHESERVER_AUTH_KEY_FILE": str(keys / "key"),
            "CACHESERVER_CONFIG": str(FOLDER / "cacheserver.toml"),
            "CACHESERVER_S3_ENDPOINT": store.url,
        }
        setup = runner_environment(tmp_path / "home", **environment)
        run(sys.executable, FOLDER / "setup.py", secrets, env=setup)
        admin, password = new_token(keys / "key", "--admin"), (secrets / "grafana-password").read_text()
        run(sys.executable, FOLDER / "setup.py", secrets, env=setup)  # As on a second start.
        assert (secrets / "grafana-password").read_text() == password
        server = running.enter_context(
            Server(tmp_path / "server", "--disk-size", "16MiB", environment=environment)
        )
        yield server, admin, running.enter_context(Prometheus(tmp_path / "prometheus", secrets, server))


def test_every_dashboard_query_returns_data_from_the_stack(stack):
    server, admin, prometheus = stack
    empty = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    empty += [
        each["query"].removeprefix("label_values(").rpartition(",")[0]
        for each in DASHBOARD["templating"]["list"]
        if each["type"] == "query"
    ]
    hit_rate = DASHBOARD["panels"][1]["targets"][0]["expr"]
    noise = random.Random(1)

    def use(size):
        """One miss and three hits, unless the backlog is full."""
        path = f"/cache/torch/12.4/main/{noise.randbytes(20).hex()}"
        server.get(path, token=admin)
        if server.put(path, b"entry" + noise.randbytes(size), token=admin).status == 201:
            assert [server.get(path, token=admin).status for _ in range(3)] == [200] * 3

    def all_have_data():
        use(900_000)  # Evicts, and so needs uploads to succeed: what waits for S3 stays on disk.
        empty[:] = [query for query in empty if not any(map(math.isfinite, prometheus.query(query)))]
        return not empty

    def hit_rate_is_true():
        use(100)  # Prometheus does not count what came before a series' first scrape.
        return prometheus.query(hit_rate) == [pytest.approx(0.75, abs=0.02)]

    try:
        wait_for(all_have_data, "data", timeout=120, interval=0.3)
    finally:
        print("Without data:", *empty, server.log, sep="\n")
    wait_for(hit_rate_is_true, "a hit rate of 75%")
    assert server.get("/metrics").status == 401

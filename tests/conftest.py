import os

import pytest
from hypothesis import HealthCheck, settings

from testbed.processes import Minio, Server, loopback_aws_environment

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ.update(loopback_aws_environment())


@pytest.fixture
def start_server(tmp_path):
    """Starts real `cacheserver serve` processes: `start_server("--disk-size", "8MiB", name="a")`."""
    servers = []

    def start(*arguments, name=None, **options):
        servers.append(Server(tmp_path / (name or f"server-{len(servers)}"), *arguments, **options))
        return servers[-1].start()

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as store:
        yield store

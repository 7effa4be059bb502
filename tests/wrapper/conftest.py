import uuid

import pytest

from testbed.gateway import Gateway
from testbed.processes import Server
from testbed.runner import Runner


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One server for most of the wrapper's tests, in which each has a project to itself."""
    with Server(tmp_path_factory.mktemp("shared-server"), "--allowed-hosts", "cache.invalid") as server:
        yield server


@pytest.fixture
def project():
    return uuid.uuid4().hex


@pytest.fixture
def open_gateway():
    gateways = []

    def open_one(*arguments):
        gateways.append(Gateway(*arguments))
        return gateways[-1]

    yield open_one
    for gateway in gateways:
        gateway.close()


@pytest.fixture
def gateway(shared_server, open_gateway):
    return open_gateway(shared_server.port)


@pytest.fixture
def runner(tmp_path, gateway, project):
    runner = Runner(tmp_path / "checkout", gateway.url, project)
    yield runner
    runner.close()

import uuid

import pytest

from testbed.jobs import PATH_MODES, Job
from testbed.processes import Server


def pytest_make_parametrize_id(val, argname):
    return "-".join(val) if argname == "which" else None


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("compilers-server")) as server:
        yield server


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "checkout").mkdir()
    return tmp_path / "checkout"


@pytest.fixture
def start_job(shared_server, checkout):
    """Starts jobs of one new project: `start_job("--share-host", branch="x", checkout=other)`."""
    project, jobs = uuid.uuid4().hex, []

    def start(*options, checkout=checkout, **settings):
        jobs.append(Job(shared_server.url, project, checkout, *options, **settings))
        return jobs[-1]

    yield start
    for job in jobs:
        job.stop()


class Jobs(list):
    def new_folder(self):
        """Compiles in one folder never hit those in another."""
        folder = self[0].checkout / uuid.uuid4().hex[:8]
        folder.mkdir()
        return folder


@pytest.fixture(scope="session")
def jobs(shared_server, tmp_path_factory):
    """Two jobs that many tests share: one with the defaults, and one with portable paths."""
    checkout = tmp_path_factory.mktemp("jobs") / "checkout"
    started = Jobs(Job(shared_server.url, uuid.uuid4().hex, checkout, *options) for options in PATH_MODES)
    yield started
    for job in started:
        job.stop()

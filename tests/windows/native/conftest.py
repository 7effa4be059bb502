"""Needs `cacheclient` and the compilers on PATH, and a server in CACHECLIENT_SERVER."""

import uuid

import pytest
from windows_jobs import Job


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """One that many tests share."""
    shared = Job(uuid.uuid4().hex, tmp_path_factory.mktemp("job") / "check out")
    yield shared
    assert shared.stop()["errors"] == {}


@pytest.fixture
def folder(job):
    """Compiles in one folder never hit those in another."""
    return job.checkout / uuid.uuid4().hex[:8]


@pytest.fixture
def start_job(tmp_path):
    """Starts jobs of one new project, in one checkout."""
    project, jobs = uuid.uuid4().hex, []

    def start(*options):
        jobs.append(Job(project, tmp_path / "checkout", *options))
        return jobs[-1]

    yield start
    for each in jobs:
        each.stop()

import pytest

from testbed.wine import started

collect_ignore = ["native"]  # test_native runs those.


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    with started(tmp_path_factory.mktemp("windows")) as running:
        yield running

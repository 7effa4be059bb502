import pytest

from tests.eviction.traces import Recording


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "trace")

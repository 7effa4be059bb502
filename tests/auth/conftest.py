import pytest

from tests.auth.issuer import LocalIssuer
from tests.auth.signing import SECRET


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def key_file(tmp_path):
    path = tmp_path / "key"
    path.write_bytes(SECRET + b"\n")
    return path


@pytest.fixture
def issuer():
    with LocalIssuer() as running:
        yield running

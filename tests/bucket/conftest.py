import pytest

from tests.bucket.fakes import Clock, FakeBucket, FakeStore
from tests.bucket.replicas import Stepped


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def bucket(clock):
    return FakeBucket(clock)


@pytest.fixture
async def new_replica(tmp_path, bucket):
    replicas = []

    async def make(objects=None, *, follow=True, **settings):
        replicas.append(Stepped(tmp_path / str(len(replicas)), objects or FakeStore(bucket), **settings))
        replica = await replicas[-1].start()
        if follow:
            await replica.follow()
        return replica

    yield make
    for replica in replicas:
        await replica.kill()

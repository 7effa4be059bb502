import pytest

from cacheserver.remote import objects
from tests.bucket.fakes import Clock, FakeBucket, FakeStore
from tests.bucket.replicas import Stepped


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def bucket(clock, monkeypatch):
    monkeypatch.setattr(objects, "FIRST_PAUSE", 0)
    return FakeBucket(clock)


@pytest.fixture
async def new_replica(tmp_path, bucket):
    replicas = []

    async def make(store=None, *, follow=True, **settings):
        replicas.append(Stepped(tmp_path / str(len(replicas)), store or FakeStore(bucket), **settings))
        replica = await replicas[-1].start()
        if follow:
            await replica.follow()
        return replica

    yield make
    for replica in replicas:
        await replica.kill()


@pytest.fixture
def bucket_name(minio):
    return minio.new_bucket()


@pytest.fixture
def start_replica(start_server, minio, bucket_name):
    def start(*arguments, endpoint=minio.url, bucket=bucket_name, **options):
        return start_server(
            "--s3-url", f"s3://{bucket}/pre/fix", "--s3-endpoint", endpoint, *arguments, **options
        )

    return start

"""What the tier needs of a store, on two real servers and on the fake."""

import io
import time

import pytest

from cacheserver.remote.objects import GoneError, pages
from cacheserver.remote.s3 import S3Store
from cacheserver.settings.values import BucketUrl
from cacheserver.telemetry.metrics import Metrics
from testbed.entries import noise
from testbed.processes import Seaweed
from tests.bucket.fakes import FakeBucket, FakeStore


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as store:
        yield store


@pytest.fixture(params=["minio", "seaweed", "fake"])
def store(request):
    if request.param == "fake":
        yield FakeStore(FakeBucket(time.time))
        return
    server = request.getfixturevalue(request.param)
    store = S3Store(BucketUrl(server.new_bucket(), "some/prefix/"), server.url, Metrics())
    yield store
    store.close()


async def test_objects_and_ranges(store):
    large = noise(1, 3 << 20)
    await store.put("v1/a", [b"012", b"", io.BytesIO(large), b"end"])
    assert await store.get("v1/a") == b"012" + large + b"end"
    assert await store.get("v1/a", 1, 4) == b"12" + large[:2]
    assert await store.get("v1/a", 1, 0) == b""
    assert await store.get("v1/a", len(large) + 4, 100) == b"nd"
    assert await store.get("v1/a", len(large) + 100, 100) == b""
    assert await store.get("v1/b") is await store.get("v1/b", 1, 1) is None
    for offset, size in ((0, 3), (2, len(large)), (1, 0), (len(large) + 4, 100), (len(large) + 100, 100)):
        pieces = [piece async for piece in store.stream("v1/a", offset, size)]
        assert b"".join(pieces) == await store.get("v1/a", offset, size)
    with pytest.raises(GoneError):
        await anext(store.stream("v1/b", 0, 1))
    assert abs(store.skew) < 60
    for _ in range(2):
        await store.delete("v1/a")
    assert await store.get("v1/a") is None


async def test_a_listing_is_in_order_and_starts_anywhere(store):
    names = ["v1/checkpoints/1/head", "v1/packs/1.a", "v1/packs/2.a", "v1/packs/3.a", "v1/purges/0.a", "v2/p"]
    for name in reversed(names):
        await store.put(name, [name.encode()])
    for after, expected in (
        ("", names[1:5]),
        ("v1/packs/2", names[2:5]),
        (names[3], names[4:5]),
        ("v1/packs/9", names[4:5]),
    ):
        listed = [each async for page in pages(store, "v1/p", after) for each in page]
        assert [(each.name, each.size) for each in listed] == [(name, len(name)) for name in expected]
        assert all(abs(each.modified - time.time()) < 300 for each in listed)
    assert await store.page("v3/", "", None) == ([], None)

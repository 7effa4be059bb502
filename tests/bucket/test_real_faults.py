"""Faults that last, with real replicas on real MinIO and real file systems."""

import asyncio
import http.client
import json
from unittest import mock

import boto3
import pytest

from cacheserver.protocol import batch
from cacheserver.remote import s3
from cacheserver.remote.objects import StoreError
from cacheserver.settings.values import BucketUrl
from cacheserver.telemetry.metrics import Metrics
from testbed.delayed_link import Link, s3_error
from testbed.entries import ac_key, noise
from testbed.processes import Server, SmallFileSystem, wait_for

MIB = 1 << 20


def path_of(name):
    return f"/cache/p/cpu/main/{ac_key(name)}"


def fill(server, numbers, size=100_000):
    for number in numbers:
        assert server.put(path_of(number), noise(number, size)).status == 201


def hits(server, numbers, size=100_000):
    return sum(server.get(path_of(number)).body == noise(number, size) for number in numbers)


def purge(server, name):
    return server.request("POST", "/api/v1/purge", json.dumps({"project": "p", "key": ac_key(name)}))


def test_a_full_data_directory_takes_a_bucket_and_a_smaller_size(start_server, start_replica):
    alone = start_server("--disk-size", "8MiB", name="old")
    fill(alone, range(100))
    kept = hits(alone, range(100))
    alone.stop()
    replica = start_replica("--disk-size", "4MiB", name="old")
    wait_for(lambda: replica.put(path_of("new"), b"x").status == 201, timeout=20)
    wait_for(lambda: replica.metric("s3_backlog_bytes") < 1000, timeout=20)
    assert replica.metric("s3_bytes_total", verb="PUT") < (kept + 1) * 100_000
    assert hits(replica, range(100)) == kept
    assert replica.stop() == 0


def test_an_unreadable_blob_keeps_neither_its_pack_nor_the_stop_waiting(start_replica):
    replica = start_replica("--drain-timeout", "1h")
    fill(replica, [0])
    (blob := next(replica.data.glob("blobs/*/*"))).unlink()
    blob.mkdir()
    fill(replica, range(1, 4))
    assert (replica.stop(), "Traceback" in replica.log) == (0, False)
    assert hits(start_replica(), range(1, 4)) == 3


@pytest.mark.parametrize("with_bucket", [False, True])
def test_a_replica_starts_on_a_full_file_system_and_makes_room(tmp_path, minio, bucket_name, with_bucket):
    server = Server(tmp_path)
    with SmallFileSystem(server.data, 16 * MIB) as file_system:
        server.runner = file_system.runner
        with server:
            fill(server, range(60))
            server.stop()
        file_system.fill()
        if with_bucket:  # Then every blob waits for upload, and none may be evicted.
            server.arguments = "--s3-url", f"s3://{bucket_name}", "--s3-endpoint", minio.url
        with server:
            assert hits(server, range(50, 60)) == 10
            assert purge(server, 59).status == 200
            for number in range(100, 160):
                wait_for(
                    lambda number=number: server.put(path_of(number), noise(number, 100_000)).status == 201
                )
            assert hits(server, [59, 159]) == 1
            assert not with_bucket or hits(server, range(160)) == 119
            assert (server.stop(), "Traceback" in server.log) == (0, False)
        with server:
            assert hits(server, [59, 159]) == 1


def test_empty_pages_and_a_pack_that_is_refused_for_good(start_replica, minio):
    first = start_replica()
    fill(first, range(2))
    first.put(f"/cache/locked/cpu/main/{ac_key(0)}", b"x")
    first.stop()
    said = "not authorized to perform: kms:Decrypt on the key"
    with Link(minio.port) as link:
        link.empty_pages = True
        link.broken[r"GET \S*\.locked"] = s3_error(403, "AccessDenied", said)
        second = start_replica(endpoint=link.url)
        assert hits(second, range(2)) == 2
        assert said in second.log
        assert said in second.get("/api/v1/status").text
        assert (purge(second, 0).status, hits(second, range(2))) == (200, 1)


def test_a_denied_object_costs_a_new_client_only_now_and_then(minio, monkeypatch):
    sessions = mock.Mock(wraps=boto3.Session)
    with Link(minio.port) as link:
        link.broken[r"GET \S*/locked"] = s3_error(403, "AccessDenied", "Not this one.")
        store = s3.S3Store(BucketUrl(minio.new_bucket(), ""), link.url, Metrics())
        monkeypatch.setattr(boto3, "Session", sessions)
        for kept_seconds, clients in ((3600, 1), (0, 3)):
            monkeypatch.setattr(s3, "_KEPT_WHEN_DENIED", kept_seconds)
            for _ in range(3):
                with pytest.raises(StoreError, match="Not this one"):
                    asyncio.run(store.get("locked"))
            assert sessions.call_count == clients
        store.close()


def test_expired_credentials_and_a_malformed_reply_are_faults_of_the_store(minio, monkeypatch, tmp_path):
    listing = b"<ListBucketResult><Contents><Key>no size</Key></Contents></ListBucketResult>"
    with Link(minio.port) as link:
        link.broken["GET "] = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(listing), listing)
        store = s3.S3Store(BucketUrl("bucket", ""), link.url, metrics := Metrics())
        with pytest.raises(StoreError, match="the reply is not S3's"):
            asyncio.run(store.page("", "", None))
        link.broken["GET "] = link.broken["GET "].replace(b"</Key>", b"</Ke?>")
        with pytest.raises(StoreError):
            asyncio.run(store.page("", "", None))
        store.close()
    expired = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": "2001-01-01T00:00:00Z"}
    (tmp_path / "expired").write_text(json.dumps(expired))
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/expired\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    store = s3.S3Store(BucketUrl("bucket", ""), minio.url, metrics)
    with pytest.raises(StoreError, match="have expired"):
        asyncio.run(store.page("", "", None))
    store.close()
    assert metrics.registry.get_sample_value("cacheserver_s3_errors_total", {"verb": "LIST"}) == 3


def test_a_small_cap_deletes_nothing_until_it_is_confirmed(start_replica):
    first = start_replica("--s3-size", "16MiB")
    fill(first, range(50))
    first.stop()
    mistaken = start_replica("--s3-size", "2MiB")
    wait_for(lambda: "--s3-allow-shrink" in mistaken.log, timeout=10)
    assert (hits(mistaken, range(50)), mistaken.metric("s3_expired_packs_total")) == (50, 0)


def test_a_batch_says_that_an_entry_is_on_its_way(start_replica, minio):
    first = start_replica()
    first.put(path_of(1), b"entry", headers={batch.COMPILE_MS_HEADER: "9000"})
    first.stop()
    with Link(minio.port) as link:
        second = start_replica(endpoint=link.url)
        link.round_trip = 0.5
        connection = http.client.HTTPConnection("127.0.0.1", second.port, timeout=60)
        keys = batch.encode_keys([ac_key(0), ac_key(1)])
        connection.request("POST", "/api/v1/batch/p/cpu/main?pending=1", keys)
        reply = connection.getresponse().read().removeprefix(batch.MAGIC)
        connection.close()
    missing, *pending, found = batch.FRAME.iter_unpack(reply.removesuffix(b"entry"))
    assert (missing, found) == ((0, batch.MISSING, 0, 0), (1, 0, 9000, 5))
    assert set(pending) == {(1, batch.PENDING, 9000, 5)}

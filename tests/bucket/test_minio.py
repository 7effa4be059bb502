"""Real replicas on real MinIO."""

import contextlib
import http.client
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheserver.remote import names
from testbed.delayed_link import Link
from testbed.entries import ac_key, ccache_entry, ccache_key, noise, sccache_entry, sccache_key
from testbed.processes import ACCESS_KEY, SECRET_KEY, wait_for
from testbed.tools import SCRIPTS

MIB = 1 << 20


def cacheserver(*arguments):
    return subprocess.run([SCRIPTS / "cacheserver", *map(str, arguments)], capture_output=True, text=True)


def path_of(name):
    return f"/cache/p/cpu/main/{ac_key(name)}"


def test_sigterm_drains_and_a_new_replica_serves_it_all(start_replica):
    entries = {
        ccache_key(1): ccache_entry(noise(1, 70_000)),
        ccache_key(2): ccache_entry(b"plain" * MIB, compressed=False),
        sccache_key(3): sccache_entry({"stderr": b"x", "obj": noise(3, 20 * MIB)}),
        ac_key(4): b"",
    }
    first = start_replica()
    for key, body in entries.items():
        first.put(f"/{key}", body)
    assert first.stop() == 0
    second = start_replica()
    for _ in ("from S3", "from here"):
        assert all(second.get(f"/{key}").body == body for key, body in entries.items())
    assert second.metric("hits_total", tier="s3") >= 4
    assert second.metric("s3_bytes_total", verb="GET") > 20 * MIB


def test_a_data_directory_is_uploaded_when_it_first_gets_a_bucket(start_server, start_replica):
    alone = start_server(name="old")
    alone.put(path_of(1), b"from before")
    alone.stop()
    start_replica(name="old").stop()
    assert start_replica().get(path_of(1)).body == b"from before"


def test_stores_overwrites_deletes_and_purges_show_on_another_replica(start_replica):
    first, second = start_replica(), start_replica()
    for name in ("overwritten", "deleted", "purged"):
        first.put(path_of(name), b"old")
    wait_for(lambda: second.get(path_of("purged")).body == b"old")
    second.put(path_of("overwritten"), b"new")
    second.request("DELETE", path_of("deleted"))
    purge = ["purge", "--server", second.url, "--project", "p", "--key", ac_key("purged")]
    assert "Would purge 1 entry" in cacheserver(*purge, "--dry-run").stdout
    assert "Purged 1 entry" in cacheserver(*purge).stdout
    wait_for(lambda: first.get(path_of("overwritten")).body == b"new")
    wait_for(lambda: {first.get(path_of(name)).status for name in ("deleted", "purged")} == {404})


def test_the_bucket_empties_by_itself_but_for_foreign_objects(start_replica, minio, bucket_name):
    client, foreign = minio.client(), ["pre/fix/v1/packs/notes.txt", "pre/other"]
    for key in foreign:
        client.put_object(Bucket=bucket_name, Key=key, Body=b"not ours")
    replica = start_replica("--s3-ttl", "1s")
    replica.put(path_of(1), b"x")
    wait_for(lambda: replica.metric("s3_expired_packs_total"))
    assert [each["Key"] for each in client.list_objects_v2(Bucket=bucket_name)["Contents"]] == foreign


@pytest.mark.parametrize("mode", ["down", "silent"])
def test_with_s3_out_from_the_start_the_server_works_and_catches_up(start_replica, minio, mode):
    with Link(minio.port) as link:
        link.mode = mode
        replica = start_replica("--s3-backlog-size", "300KiB", endpoint=link.url)
        statuses = [replica.put(path_of(number), noise(number, 100_000)).status for number in range(4)]
        assert statuses == [201, 201, 201, 503]
        assert replica.get(path_of(0)).body == noise(0, 100_000)
        assert replica.metric("errors_total", cause="backlog_full") == 1
        assert "wait for upload" in replica.log
        wait_for(lambda: replica.metric("s3_backlog_age_seconds") and replica.metric("s3_follow_lag_seconds"))
        link.mode = "up"
        link.cut()
        wait_for(lambda: not replica.metric("s3_backlog_bytes"))
        assert replica.put(path_of(3), b"x").status == 201
    assert start_replica().get(path_of(2)).body == noise(2, 100_000)


def test_a_read_that_s3_never_answers_is_a_miss(start_replica, minio):
    first = start_replica()
    first.put(path_of(1), b"x")
    first.stop()
    with Link(minio.port) as link:
        second = start_replica(endpoint=link.url)
        link.mode = "silent"
        assert second.get(path_of(1)).status == 404
        assert second.metric("errors_total", cause="s3_unavailable") == 1
        link.mode = "up"
        link.cut()
        wait_for(lambda: second.get(path_of(1)).body == b"x")


def test_a_bucket_that_does_not_exist_stops_a_first_start_and_no_later_one(start_replica, minio):
    replica = start_replica()
    right, wrong = replica.arguments, ("--s3-url", "s3://no-such-bucket", "--s3-endpoint", minio.url)
    replica.kill()
    done = cacheserver("serve", "--listen", "0", "--data-dir", replica.data, *wrong)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert done.stderr.splitlines()[-1].startswith(
        "Error: LIST on s3://no-such-bucket/ failed: the bucket does not"
    )
    for replica.arguments in (right, wrong):
        assert replica.start().put(path_of(1), b"x").status == 201
        assert replica.arguments is wrong or replica.stop() == 0
    wait_for(lambda: "the bucket does not exist" in replica.log)


def test_wrong_credentials_say_so_and_mended_ones_are_taken_up(start_replica, tmp_path):
    file = tmp_path / "credentials"
    file.write_text(f"[default]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key=wrong\n")
    variables = {
        "AWS_ACCESS_KEY_ID": "",
        "AWS_SECRET_ACCESS_KEY": "",
        "AWS_SHARED_CREDENTIALS_FILE": str(file),
    }
    replica = start_replica(environment=variables)
    assert "the credentials are wrong" in replica.log
    replica.put(path_of(1), b"x")
    file.write_text(file.read_text().replace("wrong", SECRET_KEY))
    wait_for(lambda: not replica.metric("s3_backlog_bytes"))


def test_verify_finds_damage_on_disk_and_in_the_bucket(start_replica, minio, bucket_name):
    replica = start_replica()
    replica.put(path_of(1), noise(1, 5000))
    replica.stop()
    replica.start()
    verify = ["verify", "--data-dir", replica.data, *replica.arguments]
    done = cacheserver(*verify)
    assert (done.returncode, done.stdout.count(" 0 damaged")) == (0, 2), done.stderr
    next(replica.data.glob("blobs/*/*")).write_bytes(b"damage")
    client = minio.client()
    (key,) = (each["Key"] for each in client.list_objects_v2(Bucket=bucket_name)["Contents"])
    pack = client.get_object(Bucket=bucket_name, Key=key)["Body"].read()
    client.put_object(Bucket=bucket_name, Key=key, Body=b"damage" + pack[6:])
    done = cacheserver(*verify)
    assert (done.returncode, done.stdout.count(" 1 damaged")) == (1, 2)
    assert ac_key(1) in done.stdout


@pytest.mark.slow
async def test_more_than_1000_packs_are_listed(start_replica, minio, bucket_name, new_replica, bucket, clock):
    clock.now = time.time()
    writer = await new_replica()
    for number in range(1050):
        await writer.put(ac_key(number), b"%d" % number)
        await writer.publish()
    client = minio.client()
    with ThreadPoolExecutor(4) as pool:
        for name, (data, _) in bucket.objects.items():
            assert names.parse_pack(name)
            pool.submit(client.put_object, Bucket=bucket_name, Key=f"pre/fix/{name}", Body=data)
    replica = start_replica()
    wait_for(lambda: replica.metric("s3_packs") == 1050)
    for name in (min(bucket.objects), max(bucket.objects)):
        number = int(bucket.objects[name][0].partition(b"\x28\xb5")[0])
        assert replica.get(path_of(number)).body == b"%d" % number


def test_with_failing_requests_and_kills_all_that_was_acknowledged_reaches_the_bucket(start_replica, minio):
    chance, acknowledged = random.Random(4), {}
    with Link(minio.port, failing=0.3) as link:
        replicas = [
            start_replica("--s3-size", "8GiB", "--s3-backlog-size", "8MiB", endpoint=link.url)
            for _ in range(2)
        ]

        def load(replica, round_):
            with contextlib.suppress(OSError, http.client.HTTPException):
                for number in range(150):
                    name, size = (replica.port, round_, number), 1_200_000 if number == 20 else 40_000
                    if replica.put(path_of(name), noise(name, size)).status == 201:
                        acknowledged[name] = size

        for round_ in range(5):
            with ThreadPoolExecutor(2) as pool:
                for replica in replicas:
                    pool.submit(load, replica, round_)
                time.sleep(chance.uniform(0.1, 1.2))
                (victim := chance.choice(replicas)).kill()
            victim.start()
        wait_for(lambda: not any(replica.metric("s3_backlog_bytes") for replica in replicas), timeout=200)
        assert sum(replica.metric("s3_errors_total") for replica in replicas) > 0
    fresh = start_replica()
    assert len(acknowledged) > 200
    assert [
        name for name, size in acknowledged.items() if fresh.get(path_of(name)).body != noise(name, size)
    ] == []

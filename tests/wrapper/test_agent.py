"""The agent's protocols and its upload queue, driven as a tool drives them."""

import io
import json
import random
import shutil
import socket
import struct
import time

from cacheclient.agent.spool import Spool
from cacheclient.link.framing import CHUNK
from testbed.entries import sccache_key as key
from testbed.processes import wait_for
from testbed.tools import tool


def test_only_the_jobs_secret_opens_it(runner):
    job = runner.start()
    assert job.request("GET", key(1), secret="another")[0] == 401
    job.connection.close()
    assert job.request("GET", "no-key")[0] == 400
    assert job.folder.stat().st_mode & 0o077 == 0


def test_a_job_reads_its_own_writes_and_the_last_one_wins(runner, gateway, shared_server, project):
    shared_server.put(f"/cache/{project}/cpu/main/{key(2)}", b"stale")
    gateway.set(503, only="/cache/")
    job = runner.start()
    for version in range(5):
        job.put(key(1), b"version %d" % version)
        assert job.get(key(1)) == b"version %d" % version
    job.request("DELETE", key(2))
    assert job.get(key(2)) is None
    gateway.set(None)
    job.stop()
    assert shared_server.get(f"/cache/{project}/cpu/main/{key(1)}").body == b"version 4"
    assert shared_server.get(f"/cache/{project}/cpu/main/{key(2)}").status == 404


def test_large_and_empty_entries_make_the_round_trip(runner):
    entries = {key(size): random.Random(size).randbytes(size) for size in (0, 1, 256 << 10, 5_000_001)}
    job = runner.start()
    for name, body in entries.items():
        job.put(name, body)
    assert job.stop()["transfers"]["uploaded"] == 4
    job = runner.start()
    assert {name: job.get(name) for name in entries} == entries


def test_the_queue_is_bounded_and_drops_are_counted(runner, gateway):
    gateway.set("hang", only="PUT ")
    job = runner.start("--queue-size", "3MiB", "--prefetch-size", "0")
    for number in range(30):
        job.put(key(number), bytes(300_000))
    assert sum(file.stat().st_size for file in (job.folder / "spool").iterdir()) == 3_000_000
    gateway.set(None)
    gateway.drop_connections()
    report = job.stop()
    assert (report["transfers"]["uploaded"], report["transfers"]["dropped"]) == (10, 20)
    assert "--queue-size" in report["fault"]
    assert sum(json.loads(body)["misses"] for _, _, body in gateway.seen("/used/")) == 20


def test_a_runner_disk_that_refuses_costs_only_the_store(runner):
    job = runner.start()
    shutil.rmtree(job.folder / "spool")
    job.put(key(1), bytes(600_000))
    assert job.get(key(1)) is None
    assert job.stop()["errors"] == {"runner_disk": 1}


def test_compile_time_runs_from_the_miss_or_else_the_connections_last_lookup(runner, gateway):
    job = runner.start("--prefetch-size", "0")
    job.get(key("asked"))
    time.sleep(0.3)
    job.get(key("manifest"))
    time.sleep(0.1)
    job.put(key("unasked"), b"x")
    job.put(key("asked"), b"x")
    job.stop()
    asked, unasked = (
        int(gateway.seen(key(name))[0][1]["Cacheserver-Compile-Ms"]) for name in ("asked", "unasked")
    )
    assert unasked >= 100
    assert asked >= 400


def test_the_storage_helper_protocol(runner, shared_server, project):
    runner.use("ccache", "4.14")
    job = runner.start()
    name, value = b"\x14" + bytes(range(20)), struct.pack("=Q", 5) + b"value"

    def converse(rank, requests):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(job.folder / f"cpu-{rank}"))
            connection.sendall(requests)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read().removeprefix(b"\x01\x01\x00")

    get, put, remove = b"\x00" + name, b"\x01" + name + b"\x01" + value, b"\x02" + name
    assert converse(1, put + remove + get) == b"\x01\x01\x01"
    assert converse(0, get + put + get + b"\x03") == b"\x01\x00\x00" + value + b"\x00"
    assert converse(0, b"\x09").startswith(b"\x02")
    assert converse(0, put[:-1]) == b""
    path = f"/cache/{project}/cpu/main/00/{bytes(range(1, 20)).hex()}"
    wait_for(lambda: shared_server.get(path).body == b"value")
    assert converse(0, remove) == b"\x00"
    wait_for(lambda: shared_server.get(path).status == 404)


def test_ccache_over_http_shares_entries_with_the_helper_protocol(runner):
    runner.use("ccache", "4.14")
    sources, stock = runner.sources("one"), f'{tool("ccache", "4.14")} /usr/bin/gcc -c "$1"'
    runner.build(sources, script=stock)
    unfit_for_a_socket = runner.temporary / ("long name " * 12).strip()
    unfit_for_a_socket.mkdir()
    assert runner.build(sources, script=stock, TMPDIR=str(unfit_for_a_socket))["hits"] == 1


def test_a_first_build_stops_asking_until_another_job_has_stored_something(
    runner, gateway, shared_server, project
):
    job = runner.start()
    wait_for(lambda: gateway.seen("/scope/"))
    for number in range(200):
        assert job.get(key(number)) is None
        job.put(key(number), b"own")
    assert len(gateway.lookups()) < 100
    wait_for(lambda: len(gateway.seen("PUT ")) == 200)
    assert job.get(key(150)) == b"own"
    shared_server.put(f"/cache/{project}/cpu/main/{key('other')}", b"other")
    wait_for(lambda: job.get(key("other")), timeout=10)


def test_small_entries_spill_to_disk_and_give_their_room_back(tmp_path):
    spool, data = Spool(str(tmp_path)), random.Random(0).randbytes(CHUNK)
    bodies = [spool.receive(io.BytesIO(data).read, CHUNK) for _ in range(200)]
    assert 100 < len(list(tmp_path.iterdir())) < 200
    assert all(b"".join(body.chunks()) == data for body in bodies)
    bodies.clear()
    wait_for(lambda: not list(tmp_path.iterdir()))
    bodies.append(spool.receive(io.BytesIO(data).read, CHUNK))
    assert not list(tmp_path.iterdir())

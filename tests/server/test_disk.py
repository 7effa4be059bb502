import contextlib
import http.client
import os
import random
import resource
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.entries import ac_key, ccache_entry, ccache_key, noise
from testbed.processes import Server, wait_for

MIB = 1 << 20


def path_of(name, ref="main"):
    return f"/cache/p/cpu/{ref}/{ac_key(name)}"


def blob_files(server):
    return [path for path in (server.data / "blobs").rglob("*") if path.is_file()]


def disk_usage(folder):
    """As `du` counts it. A file that is renamed during the walk is counted once."""
    blocks = {}
    for parent, _, files in os.walk(folder):
        for path in (parent, *(os.path.join(parent, name) for name in files)):
            with contextlib.suppress(FileNotFoundError):
                blocks[path] = os.stat(path)
    return 512 * sum(
        {each.st_ino: each.st_blocks for path, each in blocks.items() if os.path.exists(path)}.values()
    )


@pytest.mark.parametrize("sizes", [(1, 300), (20_000, 200_000), (100_000, 1_500_000)])
def test_the_disk_limit_holds_at_every_moment(start_server, sizes):
    server = start_server("--disk-size", "8MiB")
    count = min(2500, 80 * MIB // sum(sizes))

    def store(number):
        return server.put(path_of(number), noise(number, random.Random(number).randint(*sizes))).status

    with ThreadPoolExecutor(3) as pool:
        statuses, peak = pool.map(store, range(count)), 0
        for number, status in enumerate(statuses):
            assert status == 201
            if number % (count // 50) == 0:
                peak = max(peak, disk_usage(server.data))
    assert 5 * MIB < peak <= 8 * MIB
    assert server.metric("evictions_total") > 0
    assert server.get(path_of(count - 1)).status == 200


def test_lru_keeps_what_is_hit_across_a_restart_and_counts_what_it_cost(start_server):
    server = start_server("--disk-size", "4MiB", "--eviction", "lru")

    def store(number):
        entry = ccache_entry(noise(number, 100_000))
        assert (
            server.put(f"/{ccache_key(number)}", entry, headers={"Cacheserver-Compile-Ms": "3000"}).status
            == 201
        )

    for number in range(25):
        store(number)
    server.get(f"/{ccache_key(0)}")
    assert server.stop() == 0
    server.start()
    for number in range(25, 45):
        store(number)
    assert [server.get(f"/{ccache_key(number)}").status for number in (0, 1)] == [200, 404]
    store(1)
    assert (server.metric("eviction_misses_total"), server.metric("compile_seconds_lost_total")) == (1, 3)


def test_a_flood_from_pull_requests_takes_only_its_share(start_server):
    server = start_server("--disk-size", "8MiB", "--short-lived-share", "25%")
    for number in range(45):
        server.put(path_of(number), noise(number, 100_000))
    for number in range(100, 300):
        assert server.put(path_of(number, f"refs/pull/{number}"), noise(number, 100_000)).status == 201
    assert {server.get(path_of(number)).status for number in range(45)} == {200}


def test_a_flood_of_records_for_one_blob_takes_only_its_share_too(start_server):
    server = start_server("--disk-size", "2MiB", "--short-lived-share", "25%")
    for number in range(9):
        server.put(path_of(number), noise(number, 100_000))
    entry = ccache_entry(b"one blob", namespace=b"n" * 255)
    flood = {
        server.put(f"/cache/p/cpu/refs/pull/1/{ccache_key(number)}", entry).status for number in range(2000)
    }
    assert flood == {201, 503}
    assert {server.get(path_of(number)).status for number in range(9)} == {200}
    wait_for(lambda: server.put(path_of("next", "refs/pull/2"), b"x").status == 201)


def test_a_damaged_record_costs_no_other_record_its_blob(server):
    for name in "ab":
        server.put(path_of(name), b"shared")
    with contextlib.closing(sqlite3.connect(server.data / "index.sqlite")) as index, index:
        index.execute("UPDATE records SET checksum = 1 WHERE key = ?", [ac_key("a")])
    assert [server.get(path_of(name)).status for name in "ab"] == [404, 200]


def test_a_smaller_disk_size_is_reached_after_a_restart(start_server):
    first = start_server("--disk-size", "32MiB", name="a")
    for number in range(100):
        first.put(path_of(number), noise(number, 200_000))
    first.stop()
    second = start_server("--disk-size", "4MiB", name="a")
    wait_for(lambda: disk_usage(second.data) <= 4 * MIB)
    assert blob_files(second)


def test_an_overwritten_blob_goes_unless_another_record_names_it(server):
    for name, body in (("a", b"shared"), ("b", b"shared"), ("a", b"first"), ("a", b"second")):
        server.put(path_of(name), body)
    assert sorted(path.read_bytes() for path in blob_files(server)) == [b"second", b"shared"]


@pytest.mark.parametrize("size", [50_000, 3 * MIB])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_blob_is_a_counted_miss_and_the_next_store_heals_it(start_server, size, damage):
    server, body = start_server("--memory-size", "0"), noise(1, size)

    def store_and_damage():
        server.put(path_of(1), body)
        (blob,) = blob_files(server)
        blob.write_bytes(body[:-1] + bytes([body[-1] ^ 1]) if damage == "flip" else body[:100])
        if damage == "remove":
            blob.unlink()

    store_and_damage()
    assert server.get(path_of(1)).status == 404
    assert server.metric("errors_total", cause="missing_blob" if damage == "remove" else "corrupt_blob") == 1
    store_and_damage()
    server.put(path_of(2), body)  # Before anyone has noticed.
    assert server.get(path_of(1)).body == server.get(path_of(2)).body == body


def test_a_damaged_blob_too_large_to_check_first_never_completes_its_reply(server):
    server.put(path_of(1), noise(1, 65 * MIB))
    with blob_files(server)[0].open("r+b") as blob:
        blob.write(b"damage")
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        server.get(path_of(1))
    assert server.get(path_of(1)).status == 404


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_when_nothing_can_be_written_reads_go_on_and_stores_resume(server):
    server.put(path_of("old"), noise("old", 50_000))
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    for size in (10, 50_000, 2 * MIB):  # The index, a small blob and a large one fail in turn.
        reply = server.put(path_of(size), noise(size, size))
        assert (reply.status, "full" in reply.text) == (507, True)
        assert server.get(path_of(size)).status == 404
    assert server.get(path_of("old")).body == noise("old", 50_000)
    assert (len(blob_files(server)), server.metric("errors_total", cause="disk_full")) == (1, 3)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    assert server.put(path_of("new"), b"new").status == 201


@pytest.mark.parametrize("offset", [0, 8192])
def test_a_damaged_index_is_set_aside_at_the_start(server, offset):
    server.put(path_of(1), b"lost")
    server.stop()
    with (server.data / "index.sqlite").open("r+b") as index:
        index.seek(offset)
        index.write(noise("damage", 12_000))
    server.start()
    assert "the index is damaged" in server.log
    assert (server.data / "index.sqlite.damaged").exists()
    assert (server.get(path_of(1)).status, server.put(path_of(2), b"new").status) == (404, 201)
    wait_for(lambda: len(blob_files(server)) == 1, "the old blob to be swept")


def test_damage_that_shows_only_in_use_is_set_aside_too(server):
    server.put(path_of(1), b"lost")
    server.stop()
    with contextlib.closing(sqlite3.connect(server.data / "index.sqlite")) as index:
        (page,) = index.execute("SELECT rootpage FROM sqlite_master WHERE name = 'records'").fetchone()
    with (server.data / "index.sqlite").open("r+b") as index:
        index.seek(4096 * (page - 1))
        index.write(noise("damage", 4096))
        index.truncate(40 * MIB)  # Too large to be checked at the start.
    server.start()
    assert server.get(path_of(1)).status != 200
    wait_for(lambda: "the index is damaged" in server.log)
    assert server.put(path_of(1), b"new").status == 201
    assert server.get(path_of(1)).body == b"new"


def test_a_second_process_refuses_the_data_directory(server):
    server.put(path_of(1), b"kept")
    second = Server(server.directory / "second")
    second.data = server.data
    with pytest.raises(RuntimeError, match="another cacheserver is using"):
        second.start()
    assert server.get(path_of(1)).body == b"kept"


@pytest.mark.parametrize("where", ["FORMAT", "index"])
def test_a_newer_format_is_refused_and_left_alone(server, where):
    server.put(path_of(1), b"kept")
    server.stop()
    if where == "FORMAT":
        (server.data / "FORMAT").write_text("2\n")
    else:
        with contextlib.closing(sqlite3.connect(server.data / "index.sqlite")) as index:
            index.execute("PRAGMA user_version = 2")
    with pytest.raises(RuntimeError, match=r"has format 2.*run a newer cacheserver"):
        server.start()
    assert len(blob_files(server)) == 1


@pytest.mark.parametrize("kills", [12, pytest.param(50, marks=pytest.mark.slow)])
def test_nothing_acknowledged_is_lost_over_many_kills(start_server, kills):
    server = start_server()
    chance = random.Random(9)
    possible = {}  # For each key: the acknowledged body, and any that was on its way at a kill.

    def body(seed):
        return noise(seed, random.Random(seed).choice([10, 3000, 3000, 60_000, 60_000, 60_000, 1_200_000]))

    def check(name):
        reply = server.get(path_of(name))
        matches = (
            [seed for seed in possible[name] if reply.body == body(seed)] if reply.status == 200 else [None]
        )
        assert matches, f"{name} has bytes that were never stored"
        assert matches[0] in possible[name], f"{name} was lost"
        possible[name] = matches[:1]

    def load(round_, worker, acknowledged):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for number in range(10_000):
                name, seed = (worker, round_ if number % 2 else 0, number % 7), f"{round_}.{worker}.{number}"
                possible.setdefault(name, [None]).append(seed)
                assert server.put(path_of(name), body(seed)).status == 201
                possible[name] = [seed]
                acknowledged.release()
                check(name)

    for round_ in range(kills):
        acknowledged = threading.Semaphore(0)
        with ThreadPoolExecutor(4) as pool:
            workers = [pool.submit(load, round_, worker, acknowledged) for worker in range(4)]
            for _ in range(chance.randint(4, 40)):
                acknowledged.acquire(timeout=10)
            server.kill()
        for worker in workers:
            worker.result()
        server.start()
        for name in [name for name in possible if name[1] in (0, round_) or round_ == kills - 1]:
            check(name)
    assert len(possible) > 4 * kills
    assert server.metric("errors_total") == 0

"""Each stated limit: past it the answer is clear, and other clients go on being served."""

import contextlib
import random
import resource
import select
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import xxhash
import zstandard

from cacheserver.model import limits
from cacheserver.protocol import batch
from testbed.processes import Server, wait_for
from tests.auth import wire
from tests.fuzz.entries import ccache_seed, zip_seed

MIB = 1 << 20
MEMORY_CAP = 384 * MIB  # Each attack below would need more, if the server kept what it is sent.
MAIN, PULL = "/cache/torch/cpu/main", "/cache/torch/cpu/refs/pull/7"
LARGE = random.Random(1).randbytes(12 * MIB)
ZSTD = {"Content-Encoding": "zstd"}


def key(number):
    return f"{number:040x}"


def capped(folder, *arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_STACK, (2 * MIB, 2 * MIB))  # Threads' stacks count as data.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    sizes = ["--memory-size", "8MiB", "--max-buffered-size", "64MiB", "--max-decompressed-size", "16MiB"]
    return Server(folder, *sizes, *arguments, preexec_fn=cap)


@pytest.fixture(scope="module")
def capped_server(tmp_path_factory):
    with capped(tmp_path_factory.mktemp("limits"), "--max-entry-size", "20MiB") as running:
        assert running.put(f"{MAIN}/{key(1)}", LARGE).status == 201
        yield running


@pytest.fixture
def server(capped_server):
    logged = len(capped_server.log)
    yield capped_server
    assert " ERROR " not in capped_server.log[logged:]


def assert_serves_others(server):
    entry = random.randbytes(1000)
    assert server.put(f"{MAIN}/{key(2)}", entry).status == 201
    assert server.get(f"{MAIN}/{key(2)}").body == entry
    assert server.get(f"{MAIN}/{key(1)}").body == LARGE
    frames = server.request("POST", "/api/v1/batch/torch/cpu/main", batch.encode_keys(map(key, (0, 3, 2))))
    assert frames.body.endswith(entry)


def assert_nothing_is_left(server):
    wait_for(lambda: not any((server.data / "incoming").iterdir()), "unfinished uploads to go")
    assert server.get(f"{PULL}/{key(9)}").status == 404


def start_upload(server, headers, first=b""):
    return wire.connect(server.port, wire.head("PUT", f"{PULL}/{key(9)}", headers) + first)


def test_entry_size(server):
    declared = wire.finish(start_upload(server, {"Content-Length": 20 * MIB + 1}))  # No body is sent.
    assert (declared.status, "20971521" in declared.text, "20971520" in declared.text) == (413, True, True)
    undeclared = server.put(f"{PULL}/{key(9)}", (bytes(MIB) for _ in range(21)))
    assert (undeclared.status, "20971520" in undeclared.text) == (413, True)
    assert server.put(f"{PULL}/{key(8)}", bytes(20 * MIB)).status == 201
    assert_nothing_is_left(server)


@pytest.mark.parametrize(
    ("path", "headers", "cause"),
    [
        ("/" + "a" * limits.MAX_LINE_SIZE, {}, str(limits.MAX_LINE_SIZE)),
        (f"/cache/torch/cpu/{'a' * 400}/{key(1)}", {}, "the limit is 400"),
        ("/healthz", {"X": "a" * (limits.MAX_HEADER_SIZE + 1)}, str(limits.MAX_HEADER_SIZE)),
        ("/healthz", {f"X-{number}": "a" for number in range(limits.MAX_HEADERS + 1)}, "many headers"),
    ],
    ids=["path", "ref", "header", "headers"],
)
def test_path_and_header_length(server, path, headers, cause):
    reply = wire.finish(wire.connect(server.port, wire.head("GET", path, headers)))
    assert (reply.status in (400, 414, 431), cause in reply.text) == (True, True), reply.text


def test_batch_and_json_size(server):
    def post(route, body):
        reply = server.request("POST", f"/api/v1/{route}/torch/cpu/main", body)
        return reply.status, b"the limit is" in reply.body

    assert post("batch", batch.encode_keys([key(0)] * batch.MAX_KEYS)) == (200, False)
    assert post("batch", batch.encode_keys([key(0)] * (batch.MAX_KEYS + 1))) == (400, True)
    assert post("batch", b" " * (batch.MAX_REQUEST_BYTES + 1)) == (413, True)
    assert post("used", b" " * (limits.MAX_JSON_SIZE + 1)) == (413, True)
    assert post("used", b"[" * 100_000) == (400, False)


def bomb(size, window_log=23):
    """One frame of zeros, in the blocks that expand the most: 4 bytes for 128 KiB."""
    block = 128 << 10
    header = b"\x28\xb5\x2f\xfd\0" + bytes([window_log - 10 << 3])
    more, last = ((block << 3 | 2 | is_last).to_bytes(3, "little") + b"\0" for is_last in (0, 1))
    return header + more * (size // block - 1) + last


def test_compression_bombs(server):
    assert server.put(f"{PULL}/{key(8)}", bomb(16 * MIB), headers=ZSTD).status == 201
    assert server.get(f"{PULL}/{key(8)}").body == bytes(16 * MIB)
    for body, status, cause in [
        (bomb(8192 * MIB), 413, "decompresses to at least"),
        (bomb(MIB) * 4096, 413, "decompresses to at least"),
        (bomb(MIB, window_log=30), 400, "window of up to 8 MiB"),
    ]:
        reply = server.put(f"{PULL}/{key(9)}", body, headers=ZSTD)
        assert (reply.status, cause in reply.text) == (status, True), reply.text
    with ThreadPoolExecutor(64) as pool:
        replies = [
            pool.submit(server.put, f"{PULL}/{key(9)}", bomb(1024 * MIB), headers=ZSTD) for _ in range(64)
        ]
        assert_serves_others(server)
    assert {reply.result().status for reply in replies} <= {413, 503}
    assert server.put(f"{PULL}/{key(9)}", b"x", headers={"Content-Encoding": "gzip"}).status == 415
    assert_nothing_is_left(server)


def test_a_bomb_inside_an_entry_is_never_opened(server):
    entry = ccache_seed(0, 1, bomb(8192 * MIB))
    entry += xxhash.xxh3_128_digest(entry)
    assert server.put(f"{PULL}/{key(8)}", entry).status == 201
    assert server.get(f"{PULL}/{key(8)}").body == entry


def test_bytes_in_flight(server):
    """Uploads that stop just short of their end, and downloads that nobody reads."""
    most = bytes(limits.SMALL_ENTRY_SIZE - 1)
    with contextlib.ExitStack() as clients:
        for _ in range(16):
            clients.enter_context(
                start_upload(server, {"Content-Length": 99, **ZSTD}, zstandard.FRAME_HEADER)
            )
        for _ in range(400):
            clients.enter_context(start_upload(server, {"Content-Length": len(most) + 1}, most))
        assert_serves_others(server)
    assert_nothing_is_left(server)
    with contextlib.ExitStack() as clients:
        for _ in range(64):
            clients.enter_context(wire.connect(server.port, wire.head("GET", f"{PULL}/{key(1)}", {}))).recv(1)
        assert_serves_others(server)


@pytest.mark.parametrize("key_count", [12, 1000])
def test_batch_replies_that_nobody_reads(server, key_count):
    assert server.put(f"{MAIN}/{key(90)}", LARGE[: limits.SMALL_ENTRY_SIZE]).status == 201
    keys = batch.encode_keys([key(90)] * key_count)
    head = wire.head("POST", "/api/v1/batch/torch/cpu/refs/pull/7", {"Content-Length": len(keys)})
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    with contextlib.ExitStack() as clients:
        for _ in range(100):
            with contextlib.suppress(ConnectionError):
                clients.enter_context(wire.connect(server.port, head + keys)).recv(1)
        assert_serves_others(server)
        assert process.memory_info().rss - before < 64 * MIB
    assert_nothing_is_left(server)


def test_unfinished_headers(server):
    headers = {f"X-{number}": "a" * 8000 for number in range(limits.MAX_HEADERS - 2)}
    unfinished = wire.head("GET", "/healthz", headers)[:-2]
    with contextlib.ExitStack() as clients:
        for _ in range(800):
            with contextlib.suppress(ConnectionError):
                clients.enter_context(wire.connect(server.port)).sendall(unfinished)
        assert_serves_others(server)


def test_slow_clients(server):
    """All kinds at once, since each takes its limit's time."""
    before = server.metric("errors_total", cause="slow_client")
    silent = wire.connect(server.port)
    slow_headers = wire.connect(server.port, b"GET /healthz HTTP/1.1\r\nX: ")
    stalled = start_upload(server, {"Content-Length": 4 * MIB}, bytes(2 * MIB))
    slow_body = start_upload(server, {"Content-Length": MIB})
    not_reading = wire.connect(server.port, wire.head("GET", f"{MAIN}/{key(1)}", {}))
    assert_serves_others(server)
    trickling, deadline = [slow_headers, slow_body], time.monotonic() + 3 * limits.STALL_SECONDS
    while trickling and time.monotonic() < deadline:
        answered = select.select(trickling, [], [], 0.25)[0]
        trickling = [client for client in trickling if client not in answered]
        for client in trickling:
            client.send(b"a")
    for client, cause in [
        (silent, "headers"),
        (slow_headers, "headers"),
        (stalled, "slowly"),
        (slow_body, "slowly"),
    ]:
        reply = wire.finish(client)
        assert (reply.status, cause in reply.text) == (408, True)
    wait_for(
        lambda: server.metric("errors_total", cause="slow_client") == before + 5, "the reader's end", 120, 0.5
    )
    not_reading.close()
    assert_nothing_is_left(server)


def test_connections(start_server):
    server = start_server("--max-connections", "20")
    held = [wire.connect(server.port) for _ in range(20)]
    refused = server.get("/healthz")
    assert (refused.status, "the limit is 20" in refused.text, refused.headers["Retry-After"]) == (
        503,
        True,
        "2",
    )
    held[0].sendall(wire.head("GET", "/healthz", {}))
    assert wire.finish(held[0]).status == 200
    wait_for(lambda: server.get("/healthz").status == 200)
    for client in held:
        client.close()


@pytest.mark.parametrize("flood", ["blobs", "records"])
def test_a_flood_from_short_lived_refs_leaves_branches_their_share(start_server, flood):
    server = start_server("--disk-size", "4MiB", "--short-lived-share", "40%")
    generator = random.Random(2)
    kept = {f"{MAIN}/{key(number)}": generator.randbytes(40_000) for number in range(30)}
    for path, entry in kept.items():
        assert server.put(path, entry).status == 201
    refs = ["refs/pull/7", "refs/tags/ciflow/7", "gh-readonly-queue/main/pr-7"]
    statuses = set()
    # This one's blob is a byte, and the rest is envelope, which takes its room in the index.
    all_envelope = zip_seed(**{"n" * 1900: b"x"})
    for number in range(150 if flood == "blobs" else 800):
        entry = generator.randbytes(40_000) if flood == "blobs" else all_envelope
        statuses.add(server.put(f"/cache/torch/cpu/{refs[number % 3]}/0/0/0/{number:064x}", entry).status)
    assert 201 in statuses <= {201, 503}
    assert [path for path, entry in kept.items() if server.get(path).body != entry] == []
    assert server.put(f"{MAIN}/{key(99)}", generator.randbytes(40_000)).status == 201

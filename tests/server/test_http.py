import http.client
import io
import socket

import pytest
import zstandard

from cacheserver.protocol import batch
from testbed.entries import ac_key, cas_key, ccache_entry, ccache_key, noise, sccache_entry, sccache_key
from testbed.processes import Server, wait_for

MIB = 1 << 20


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    (folder / "config.toml").write_text('[projects.old]\ndefault_branch = "master"\n')
    with Server(folder, "--config", folder / "config.toml", "--max-entry-size", "100MiB") as server:
        yield server


def read_batch(server, prefix, keys, query=""):
    reply = server.request("POST", f"/api/v1/batch/{prefix}{query}", batch.encode_keys(keys))
    body, frames = io.BytesIO(reply.body), []
    assert body.read(4) == batch.MAGIC
    while header := body.read(batch.FRAME.size):
        frame = batch.decode_frame(header)
        frames.append((frame.key_index, frame.position, body.read(frame.size)))
    return frames


@pytest.mark.parametrize("size", [0, 1, 70_000, 600_000, 3 * MIB + 1])
@pytest.mark.parametrize("compressible", [False, True])
def test_entries_of_every_form_come_back_exactly(shared, size, compressible):
    data = (b"0123456789" * size)[:size] if compressible else noise(size, size)
    name = (size, compressible)
    for key, body in (
        (ccache_key(name), ccache_entry(data, compressed=not compressible)),
        (sccache_key(name), sccache_entry({"stderr": b"warning", "obj": data, "d": data[:500]})),
        (ac_key(name), data),
        (cas_key(data), data),
    ):
        path = f"/cache/forms/12.4/feature/x/{key}"
        assert shared.put(path, body).status == 201
        assert [shared.get(path).body for _ in ("disk", "memory")] == [body, body]
        assert shared.request("HEAD", path).headers["Content-Length"] == str(len(body))
        assert shared.request("DELETE", path).status == 204
        assert [shared.request(method, path).status for method in ("GET", "HEAD")] == [404, 404]


def test_a_read_follows_the_chain_and_a_write_stays_in_its_scope(shared):
    key = ac_key("chain")
    pull = f"/cache/chain/cu124%2Cbase=rel~2F1/refs/pull/7/merge/{key}"
    for ref, path in (
        ("main", f"/cache/chain/12.4/main/{key}"),
        ("rel/1", f"/cache/chain/v12.4/rel/1/{key}"),
        ("pull", pull),
    ):
        shared.put(path, ref.encode())
        assert shared.get(pull).text == ref
    assert shared.get(f"/cache/CHAIN/12.4/refs/heads/main/{key}").text == "main"
    assert shared.get(f"/cache/chain/12.4/refs/pull/8/{key}").text == "main"
    for elsewhere in ("chain/12.4,only/refs/pull/8", "chain/12.6/main", "chain/cpu/main", "other/12.4/main"):
        assert shared.get(f"/cache/{elsewhere}/{key}").status == 404
    shared.request("DELETE", pull)
    shared.request("DELETE", pull)
    assert shared.get(pull).text == "rel/1"


def test_a_project_may_have_another_default_branch(shared):
    shared.put(f"/cache/old/cpu/master/{ac_key(1)}", b"master")
    shared.put(f"/cache/old/cpu/main/{ac_key(2)}", b"main")
    assert [shared.get(f"/cache/old/cpu/x/{ac_key(name)}").status for name in (1, 2)] == [200, 404]


def test_the_bare_url_is_the_default_scope(shared):
    shared.put(f"/{ccache_key('bare')}", b"anything")
    assert shared.get(f"/cache/default/cpu/main/{ccache_key('bare')}").body == b"anything"


@pytest.mark.parametrize("prefix", ["", "/cache/dav/cpu/feature/x"])
def test_what_sccache_asks_at_its_start(shared, prefix):
    assert b"getlastmodified" in shared.request("PROPFIND", f"{prefix}/a/b/c/", b"<propfind/>").body
    asked = [("PROPFIND", "/"), ("MKCOL", "/a/"), ("GET", "/.sccache_check"), ("PUT", "/.sccache_check")]
    assert [shared.request(method, prefix + path).status for method, path in asked] == [207, 201, 200, 201]


@pytest.mark.parametrize("size", [50_000, 5 * MIB])
def test_zstd_content_encoding_in_both_directions(shared, size):
    data = noise("zstd", 1000) * (size // 1000)
    path = f"/cache/zstd/cpu/main/{cas_key(data)}"
    two_frames = zstandard.compress(data[:7]) + zstandard.compress(data[7:])
    assert shared.put(path, two_frames, headers={"Content-Encoding": "zstd"}).status == 201
    assert shared.get(path).body == shared.get(path, headers={"Accept-Encoding": "zstd;q=0"}).body == data
    reply = shared.get(path, headers={"Accept-Encoding": "gzip, zstd"})
    assert (reply.headers["Content-Encoding"], zstandard.decompress(reply.body)) == ("zstd", data)


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        (f"/cache/p/cu12/main/{ac_key(1)}", b"", {}, 400, "major and minor"),
        (f"/cache/p/cpu/{ac_key(1)}", b"", {}, 400, "<project>/<cuda>/<ref>"),
        (f"/cache/p/cpu/a/../main/{ac_key(1)}", b"", {}, 400, "git would refuse"),
        (f"/cache/p/cpu/m%2561in/{ac_key(1)}", b"", {}, 400, "~XX"),
        ("/cache/p/cpu/main/" + "a" * 64, b"", {}, 400, "a key is"),
        ("/cas/123", b"", {}, 400, "SHA-256"),
        (f"/elsewhere/{ac_key(1)}", b"", {}, 404, "/cache/<project>"),
        (f"/{cas_key(b'a')}", b"b", {}, 400, cas_key(b"b")),
        (f"/{ccache_key(1)}", ccache_entry(b"x")[:-1], {}, 400, "checksum"),
        (f"/{ccache_key(1)}", ccache_entry(noise(1, 2 * MIB))[:-1], {}, 400, "checksum"),
        (f"/{sccache_key(1)}", sccache_entry({"obj": b"x"})[:-9], {}, 400, "damaged sccache entry"),
        (f"/{ac_key(1)}", b"plain", {"Content-Encoding": "zstd"}, 400, "not zstd"),
        (
            f"/{ac_key(1)}",
            zstandard.compress(noise(1, 900))[:-5],
            {"Content-Encoding": "zstd"},
            400,
            "middle",
        ),
        (f"/{ac_key(1)}", b"", {"Content-Encoding": "gzip"}, 415, "use zstd"),
        (f"/{ac_key(1)}", b"part", {"Content-Range": "bytes 0-3/9"}, 400, "Content-Range"),
        (f"/{ac_key(1)}", b"", {batch.COMPILE_MS_HEADER: "-1"}, 400, "milliseconds"),
        (f"/{ac_key(1)}", None, {"Content-Length": str(3 << 30)}, 413, "(3 GiB), and the limit is 104857600"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_store_names_its_cause_and_stores_nothing(shared, path, body, headers, status, cause):
    reply = shared.put(path, body, headers=headers)
    assert (reply.status, cause in reply.text) == (status, True), reply.text
    assert shared.get(path).status != 200


@pytest.mark.parametrize("sent", [1000, 3 * MIB])
def test_an_aborted_upload_leaves_the_old_entry_and_no_file(shared, sent):
    path = f"/{ac_key('aborted')}"
    shared.put(path, b"old")
    before = shared.metric("errors_total", cause="aborted_upload")
    with socket.create_connection(("127.0.0.1", shared.port)) as client:
        client.sendall(
            f"PUT {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {sent + 1}\r\n\r\n".encode() + bytes(sent)
        )
        shared.get("/healthz")
    wait_for(lambda: shared.metric("errors_total", cause="aborted_upload") > before)
    assert shared.get(path).body == b"old"
    assert not list((shared.data / "incoming").iterdir())


def test_a_request_may_name_the_whole_url(shared):
    path = f"/cache/p/cpu/main/{ac_key('absolute')}"
    assert shared.put(shared.url + path, b"entry").status == 201
    assert shared.get(path).body == shared.get(f"HTTP://cache.example{path}?a=/b").body == b"entry"
    assert [shared.get(shared.url + rest).status for rest in ("", "/healthz", "/nothing")] == [200, 200, 404]


def test_a_chunked_upload_is_stored(shared):
    assert shared.put(f"/{ac_key('chunked')}", iter([b"one ", b"two"])).status == 201
    assert shared.get(f"/{ac_key('chunked')}").body == b"one two"


def test_the_fast_path_and_aiohttp_answer_alike_on_one_connection(shared):
    shared.put(f"/{ac_key('alike')}", b"entry")
    get = f"GET /{ac_key('alike')} HTTP/1.1\r\nHost: x\r\n\r\n".encode()
    replies = []
    with socket.create_connection(("127.0.0.1", shared.port)) as client, client.makefile("rb") as received:
        for requests in (1, 1, 2, 1):  # Two at once are more than the fast path takes.
            client.sendall(get * requests)
            for _ in range(requests):
                lines = set(iter(received.readline, b"\r\n"))
                replies.append(
                    ({each for each in lines if not each.startswith((b"Date", b"Server"))}, received.read(5))
                )
    assert replies == [replies[0]] * 5
    assert replies[0][1] == b"entry"


def test_a_batch_gives_first_results_and_every_manifest(shared):
    keys = [ccache_key(name) for name in ("result", "manifest", "absent", "large")]
    result, large = ccache_entry(b"result"), ccache_entry(noise("large", 5 * MIB))
    manifests = [ccache_entry(ref, manifest=True) for ref in (b"x", b"main")]
    for ref, manifest in zip(("x", "main"), manifests, strict=True):
        shared.put(f"/cache/batch/cpu/{ref}/{keys[0]}", result)
        shared.put(f"/cache/batch/cpu/{ref}/{keys[1]}", manifest)
    shared.put(f"/cache/batch/cpu/main/{keys[3]}", large)
    small = [(0, 0, result), (1, 0, manifests[0]), (1, 1, manifests[1]), (2, batch.MISSING, b"")]

    assert read_batch(shared, "batch/cpu/x", keys, "?prefetch=1") == [*small, (3, batch.SKIPPED, b"")]
    assert shared.metric("hits_total", project="batch") == 0
    assert (
        shared.request("POST", "/api/v1/used/batch/cpu/x", f'{{"hits": ["{keys[0]}"], "misses": 2}}').status
        == 204
    )
    assert shared.metric("hits_total", project="batch", tier="prefetch") == 1
    assert shared.metric("misses_total", project="batch", tool="other") == 2

    assert read_batch(shared, "batch/cpu/x", keys) == [*small, (3, 1, large)]
    assert shared.metric("hits_total", project="batch", kind="result") == 3


@pytest.mark.parametrize(("window_log", "statuses"), [(19, {201}), (23, {201, 503})])
def test_zstd_uploads_at_once_hold_the_memory_that_their_windows_need(server, window_log, statuses):
    """As many as one job sends."""
    parameters = zstandard.ZstdCompressionParameters(window_log=window_log)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    body = compressor.compress(noise("frame", 20_000)) + compressor.flush()
    connections = [http.client.HTTPConnection("127.0.0.1", server.port, timeout=60) for _ in range(32)]
    for number, connection in enumerate(connections):
        headers = {"Content-Encoding": "zstd", "Content-Length": str(len(body))}
        connection.request("PUT", f"/{ac_key(number)}", body[:-1], headers)
    server.get("/metrics")  # By now it has read them all.
    found = set()
    for connection in connections:
        connection.send(body[-1:])
        found.add(connection.getresponse().status)
        connection.close()
    assert found == statuses

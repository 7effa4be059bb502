"""The launcher's own entries: only a job's word counts them, and a result may travel as it is stored."""

import json

import zstandard

from cacheserver.protocol import batch
from cacheserver.protocol.keys import wrapper_key

RECEIPTS, PIECE, RESULT = (wrapper_key(form, "ab" * 20) for form in ("receipts", "piece", "result"))
OBJECT = b"an object " * 1000


def frames(server, ref, keys, **headers):
    rest = server.request("POST", f"/api/v1/batch/app/cpu/{ref}", batch.encode_keys(keys), headers).body[4:]
    found = []
    while rest:
        frame, rest = batch.decode_frame(rest[: batch.FRAME.size]), rest[batch.FRAME.size :]
        found.append((frame, rest[: frame.size]))
        rest = rest[frame.size :]
    return found


def test_receipts_come_from_every_scope_and_a_result_compressed_if_asked(server):
    for ref in ("main", "fix"):
        server.put(f"/cache/app/cpu/{ref}/{RECEIPTS}", ref.encode())
        server.put(f"/cache/app/cpu/{ref}/{PIECE}", b"piece")
    server.put(f"/cache/app/cpu/main/{RESULT}", OBJECT)
    plain = frames(server, "fix", [RECEIPTS, PIECE, RESULT])
    assert [body for _, body in plain] == [b"fix", b"main", b"piece", OBJECT]
    ((frame, body),) = frames(server, "fix", [RESULT], **{"Accept-Encoding": "zstd"})
    assert (frame.position, frame.is_zstd, zstandard.decompress(body)) == (1, True, OBJECT)


def test_reads_and_stores_count_nothing_until_the_job_says(server):
    def counted():
        return [server.metric(f"{name}_total", tool="cacheclient") for name in ("hits", "misses")]

    server.put(f"/cache/app/cpu/main/{RESULT}", OBJECT)
    frames(server, "main", [RESULT, RECEIPTS])
    assert counted() == [0, 0]
    said = json.dumps({"hits": [RESULT], "misses": 3, "tool": "cacheclient"}).encode()
    assert server.request("POST", "/api/v1/used/app/cpu/main", said).status == 204
    assert counted() == [1, 3]

"""A file that the disk does not give up holds up only the requests that need it.

A FIFO stands in a blob's place, so opening it waits until the test opens the other end.
"""

import hashlib
import os
import socket
import sys
import time
from pathlib import Path

import pytest

from cacheserver.local.page_cache import PageCache
from testbed.entries import ac_key, noise
from testbed.processes import wait_for
from tests.server.test_http import read_batch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")


def stall(server, body):
    digest = hashlib.sha256(body).hexdigest()
    path = server.data / "blobs" / digest[0] / digest
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    return path


def send_and_see_it_stall(server, request):
    client = socket.create_connection(("127.0.0.1", server.port))
    client.sendall(request)
    threads = Path(f"/proc/{server.process.pid}/task")
    wait_for(lambda: any(each.read_text() == "wait_for_partner" for each in threads.glob("*/wchan")))
    return client


def check_that_reads_go_on(server, stored):
    for name, body in stored.items():
        assert [server.get(f"/{ac_key(name)}").body for _ in range(2)] == [body, body]
    assert server.get(f"/{ac_key('absent')}").status == 404
    frames = read_batch(server, "default/cpu/main", [ac_key(name) for name in stored])
    assert [body for _, _, body in frames] == list(stored.values())
    assert [server.get(path).status for path in ("/metrics", "/readyz", "/")] == [200] * 3


@pytest.fixture
def stored(server):
    bodies = {"small": noise("small", 1000), "large": noise("large", 2 << 20)}
    for name, body in bodies.items():
        assert server.put(f"/{ac_key(name)}", body).status == 201
    return bodies


def test_reads_go_on_while_a_store_waits_inside_its_transaction(server, stored):
    body = noise("stalled", 1000)
    fifo = stall(server, body)
    head = f"PUT /{ac_key('stalled')} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    with send_and_see_it_stall(server, head.encode() + body) as client:
        time.sleep(1.1)  # So that the work of every second meets the stall too.
        check_that_reads_go_on(server, stored)
        assert server.get(f"/{ac_key('stalled')}").status == 404
        assert fifo.read_bytes() == body
        assert client.recv(12) == b"HTTP/1.1 201"


def test_reads_and_stores_go_on_while_a_blob_cannot_be_read(server, stored):
    body = noise("stalled", 1000)
    server.put(f"/{ac_key('stalled')}", body)
    fifo = stall(server, body)
    request = f"GET /{ac_key('stalled')} HTTP/1.1\r\nHost: x\r\n\r\n"
    with send_and_see_it_stall(server, request.encode()) as client:
        check_that_reads_go_on(server, stored)
        assert server.put(f"/{ac_key('other')}", b"other").status == 201
        fifo.write_bytes(body)
        assert client.recv(65536).endswith(body)


def test_the_event_loop_reads_only_what_the_kernel_has_in_memory(tmp_path):
    path, content, cache = tmp_path / "blob", noise("blob", 70_000), PageCache()
    path.write_bytes(content)
    if cache.read(bytes(path), len(content)) is None:
        pytest.skip("this kernel or file system cannot read without waiting")
    assert cache.read(bytes(path), len(content)) == content
    assert cache.read(bytes(path), len(content) + 1) is None
    assert cache.read(bytes(tmp_path / "absent"), 1) is None
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert cache.read(bytes(path), len(content)) is None

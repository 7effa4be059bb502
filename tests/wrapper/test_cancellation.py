"""A read, a store or an upload that is broken off at any phase leaves nothing behind, and nothing wrong."""

import signal
import socket
import struct

import pytest

from testbed.entries import noise
from testbed.entries import sccache_key as key
from testbed.processes import wait_for

ENTRY = noise(0, 6_000_000)


def connect(job):
    connection = socket.create_connection(("127.0.0.1", job.record["port"]))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # As when killed.
    return connection


def head(job, method, size=0):
    authorization = f"Authorization: Bearer {job.record['secret']}"
    return f"{method} /cpu/0/{key(1)} HTTP/1.1\r\n{authorization}\r\nContent-Length: {size}\r\n\r\n".encode()


def wait_until_empty(job):
    wait_for(lambda: not list((job.folder / "spool").iterdir()), timeout=20)


def test_the_tool_leaves_at_each_phase_of_a_read(runner, gateway, shared_server, project):
    shared_server.put(
        f"/cache/{project}/cpu/main/{key(1)}", ENTRY, headers={"Cacheserver-Compile-Ms": "60000"}
    )
    job = runner.start("--prefetch-size", "0")
    with connect(job) as connection:  # In its request.
        connection.sendall(head(job, "GET")[:30])
    gateway.set(None, only="/batch/", delay=0.2)
    with connect(job) as connection:  # While the server thinks.
        connection.sendall(head(job, "GET"))
        wait_for(gateway.lookups, interval=0.01)
    gateway.rate = 20e6
    with connect(job) as connection:  # While the entry comes.
        connection.sendall(head(job, "GET"))
        wait_for(lambda: list((job.folder / "spool").iterdir()), interval=0.01)
    with connect(job) as connection:  # While it is handed over.
        connection.sendall(head(job, "GET"))
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert job.get(key(1)) == ENTRY
    wait_until_empty(job)
    assert job.stop()["fault"] is None


@pytest.mark.parametrize("fault", ["hang", "stall", "cut"])
def test_the_server_stops_before_or_in_a_reply(runner, gateway, shared_server, project, fault):
    shared_server.put(f"/cache/{project}/cpu/main/{key(1)}", ENTRY)
    gateway.set(fault, only=key(1))
    job = runner.start("--prefetch-size", "0")
    assert job.get(key(1)) is None
    gateway.set(None)
    gateway.drop_connections()
    assert wait_for(lambda: job.get(key(1))) == ENTRY
    wait_until_empty(job)
    assert job.stop()["seconds_lost"] < 5


def test_the_tool_leaves_at_each_phase_of_a_store(runner, gateway):
    job = runner.start("--prefetch-size", "0", "--queue-size", "7MB")
    request = head(job, "PUT", len(ENTRY)) + ENTRY
    for sent in (30, -len(ENTRY), 2 - len(ENTRY), 500_000, -1):
        with socket.create_connection(("127.0.0.1", job.record["port"])) as connection:
            connection.sendall(request[:sent])
            connection.shutdown(socket.SHUT_WR)
            assert not connection.recv(99).startswith(b"HTTP/1.1 201")
        wait_until_empty(job)
    assert not gateway.seen("PUT ")
    job.put(key(1), ENTRY)  # It fits only if the others have given their room in the queue back.
    assert job.stop()["transfers"]["uploaded"] == 1


def test_the_agent_dies_in_a_store(runner, gateway):
    job = runner.start("--prefetch-size", "0")
    with connect(job) as connection:
        connection.sendall(head(job, "PUT", len(ENTRY)) + ENTRY[:900_000])
        wait_for(lambda: list((job.folder / "spool").iterdir()))
        first = job.agent
        first.kill()
    wait_for(lambda: job.pid != first.pid)
    assert job.get(key(1)) is None
    wait_until_empty(job)
    job.stop()
    assert not gateway.seen("PUT ")


@pytest.mark.parametrize("phase", ["deaf", "hang"], ids=["in the body", "before the reply"])
@pytest.mark.parametrize("ended", ["connection", "agent"])
def test_an_upload_that_is_broken_off_is_sent_again(runner, gateway, shared_server, project, phase, ended):
    gateway.set(phase, only="PUT ")
    job = runner.start("--prefetch-size", "0")
    job.put(key(1), ENTRY)
    wait_for(lambda: gateway.seen("PUT "))
    gateway.set(None)
    if ended == "connection":
        gateway.drop_connections()
    else:
        job.agent.kill()
    wait_until_empty(job)
    assert shared_server.get(f"/cache/{project}/cpu/main/{key(1)}").body == ENTRY


def test_ctrl_c_during_the_last_uploads_leaves_nothing(runner, gateway):
    gateway.set("hang", only="PUT ")
    script = '"$CMAKE_C_COMPILER_LAUNCHER" gcc -c one.c'
    runner.sources("one")
    process = runner.popen("run", "--", "sh", "-c", script)
    wait_for(lambda: gateway.seen("/api/v1/jobs/"))
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert process.returncode == 130
    wait_for(runner.is_clean, timeout=20)

"""A client cannot tell whether the shortcut or aiohttp has answered, however its requests arrive."""

import asyncio
import http.client
import itertools
import socket
import time
from types import SimpleNamespace

import pytest

from cacheserver.telemetry.metrics import Metrics
from cacheserver.web import plain_requests
from cacheserver.web.buffers import Buffers
from cacheserver.web.connection import Connections
from testbed.entries import ac_key, ccache_entry, ccache_key, noise
from testbed.processes import Server, wait_for

MIB = 1 << 20


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared"), "--memory-size", "0") as server:
        yield server


def get(key):
    return f"GET /{key} HTTP/1.1\r\nHost: x\r\n\r\n".encode()


def put(key, body, headers=""):
    return f"PUT /{key} HTTP/1.1\r\nHost: x\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Client:
    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.received = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.received.close()
        self.socket.close()

    def reply(self):
        status = int(self.received.readline().split()[1])
        headers = dict(http.client.parse_headers(self.received))
        body = self.received.read(int(headers["Content-Length"]))
        del headers["Date"]
        return SimpleNamespace(status=status, server=headers.pop("Server", None), headers=headers, body=body)

    def ask(self, request):
        self.socket.sendall(request)
        return self.reply()


def test_stores_and_refusals_are_answered_as_aiohttp_answers_them(shared):
    key, entry = ccache_key("alike"), ccache_entry(noise("alike", 70_000))
    requests = [
        put(key, entry),
        put(key, entry[:-1]),
        put(key, entry, "Cacheserver-Compile-Ms: soon\r\n"),
        get(key),
    ]
    with Client(shared) as plain, Client(shared) as handed_over:
        handed_over.ask(get("healthz"))
        replies = [(plain.ask(request), handed_over.ask(request)) for request in requests]
    assert [quick.status for quick, _ in replies] == [201, 400, 400, 200]
    for quick, slow in replies:
        assert (quick.server, "aiohttp" in slow.server) == (None, True)
        assert (quick.status, quick.headers, quick.body) == (slow.status, slow.headers, slow.body)


def test_replies_keep_their_order_wherever_the_requests_are_cut(shared):
    for number, (first_cut, second_cut) in enumerate(itertools.combinations((-30, -5, 0, 9, 99, 130), 2)):
        key, body = ac_key(("cut", number)), noise(number, 20)
        store = put(key, body)
        stream, cuts = (
            store + get(key) + get(ac_key("absent")),
            [len(store) + first_cut, len(store) + second_cut],
        )
        with Client(shared) as client:
            for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
                client.socket.sendall(stream[start:end])
                time.sleep(0.0002 * (number % 3))
            replies = [client.reply() for _ in range(3)]
        assert [reply.status for reply in replies] == [201, 200, 404]
        assert replies[1].body == body


def test_a_large_entry_that_a_lookup_finds_is_sent_once_and_counted_once(shared):
    key, body = f"cache/large/cpu/main/{ac_key('large')}", noise("large", 2 * MIB)
    shared.put(f"/{key}", body)
    with Client(shared) as client:
        assert client.ask(get(key)).body == body
        assert client.ask(get(ac_key("absent"))).status == 404
    assert shared.metric("hits_total", project="large") == 1


def test_a_body_that_is_cut_short_stores_nothing(shared):
    before = shared.metric("errors_total", cause="aborted_upload")
    with Client(shared) as client:
        client.socket.sendall(put(ac_key("short"), b"0123456789")[:-1])
    wait_for(lambda: shared.metric("errors_total", cause="aborted_upload") == before + 1)
    assert shared.get(f"/{ac_key('short')}").status == 404


@pytest.mark.parametrize(
    "headers",
    [
        "Content-Length: 1\r\nContent-Length: 1\r\n",
        "Content-Length: +1\r\n",
        "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
        "Content-Length: 1\r\nContent-Encoding: zstd\r\n",
        "Content-Length: 1\r\nExpect: 100-continue\r\n",
        "Content-Length: 1\r\nOrigin: http://example.com\r\n",
        "Content-Length: 1\r\nConnection: close\r\n",
        "Content-Length : 1\r\n",
        f"Content-Length: {MIB + 1}\r\n",
        "",
    ],
)
def test_a_put_with_anything_unusual_is_left_to_aiohttp(headers):
    assert plain_requests.parse(b"PUT /a HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\n").body_size == 1
    assert plain_requests.parse(f"PUT /a HTTP/1.1\r\nHost: x\r\n{headers}\r\n".encode()) is None


@pytest.mark.parametrize("why", ["slow", "no memory"])
async def test_an_upload_is_handed_over_whole_and_gives_its_memory_back(why):
    handed, request, buffers = [], put("a", bytes(100)), Buffers(200 if why == "no memory" else 1000)
    http = SimpleNamespace(connection_made=lambda _: None, data_received=handed.append)
    connections = Connections(
        lambda: http, SimpleNamespace(begin_put=lambda *_: print), buffers, 2, Metrics()
    )
    connection = connections()
    connection.connection_made(asyncio.Transport())
    connection.data_received(request[:60])
    connection.inspect()
    assert not handed
    if why == "slow":
        connections.now += 2
        connection.inspect()
    connection.data_received(request[60:])
    assert b"".join(handed) == request
    assert buffers.take(200 if why == "no memory" else 1000)

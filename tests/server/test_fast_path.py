"""A client cannot tell whether the fast path or aiohttp has answered, however its requests arrive."""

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


def post(keys, headers="", scope="default/cpu/main", query="?pending=1"):
    body = "\n".join(keys)
    head = f"POST /api/v1/batch/{scope}{query} HTTP/1.1\r\nHost: x\r\n{headers}Content-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def unusual(request):
    """The same request, with a header that only aiohttp reads."""
    return request.replace(b"Host: x", b"Host:x", 1)


@pytest.mark.parametrize("level", ["info", "debug"])
def test_it_answers_and_counts_as_aiohttp_does_on_one_connection_at_any_log_level(start_server, level):
    server = start_server("--log-level", level)
    key, entry = ccache_key("alike"), ccache_entry(noise("alike", 70_000))
    result, receipts, pull = "~result/" + "0" * 40, "~receipts/" + "0" * 40, "default/cpu/refs/pull/1"
    for path in (result, receipts, f"cache/{pull}/{receipts}"):
        server.put(f"/{path}", path.encode() * 1000)
    requests = [
        put(key, entry),
        put(key, entry[:-1]),
        put(key, entry, "Cacheserver-Compile-Ms: soon\r\n"),
        get(key),
        post([key]),
        post([]),
        post([receipts, ac_key("absent"), result, key], scope=pull, query=""),
        post([result], "Accept-Encoding: zstd\r\n"),
    ]

    def counts():
        names = "hits_total", "misses_total", "not_found_total", "sent_bytes_total"
        return [*map(server.metric, names), server.metric("request_seconds_count", operation="batch")]

    with Client(server) as client:
        for request in requests:
            client.ask(unusual(request))
        before = counts()
        slow, between = [client.ask(unusual(request)) for request in requests], counts()
        fast, after = [client.ask(request) for request in requests], counts()
    assert [reply.status for reply in fast] == [201, 400, 400, *[200] * 5]
    assert len(fast[-1].body) < 1000
    for ours, theirs in zip(fast, slow, strict=True):
        assert (ours.server, "aiohttp" in theirs.server) == (None, True)
        assert (ours.status, ours.headers, ours.body) == (theirs.status, theirs.headers, theirs.body)
    assert [late - early for early, late in zip(before, between, strict=True)] == [
        late - early for early, late in zip(between, after, strict=True)
    ]
    assert server.log.count(f"GET /{key} 200") == (3 if level == "debug" else 0)


def test_a_batch_may_come_in_parts_and_what_is_declined_is_answered_all_the_same(shared):
    small, large = ac_key("small part"), ac_key("large part")
    shared.put(f"/{small}", b"small")
    shared.put(f"/{large}", noise("large", MIB + 1))
    with Client(shared) as client:
        for keys, status, end in (
            ([small], 200, b"small"),
            (["bad key"], 400, b"\n"),
            ([small], 200, b"small"),
        ):
            client.socket.sendall(post(keys)[:-3])
            time.sleep(0.01)
            reply = client.ask(post(keys)[-3:])
            assert (reply.status, reply.body[-len(end) :]) == (status, end)
    assert shared.request("POST", "/api/v1/batch/default/cpu/main", large).body.endswith(
        noise("large", MIB + 1)
    )


def test_a_connection_does_not_come_back_while_aiohttp_holds_part_of_a_request(shared):
    shared.put(f"/{ac_key('inner')}", b"inner")
    outer = put(ac_key("outer"), inner := get(ac_key("inner")))
    with Client(shared) as client:
        assert client.ask(get("healthz") + outer.removesuffix(inner)).body == b"ok\n"
        assert client.ask(inner).status == 201
        assert client.ask(get(ac_key("outer"))).body == inner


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

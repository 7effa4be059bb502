"""What is put off for speed must look as if it had been done at once."""

import asyncio
from types import SimpleNamespace

from cacheserver.replica.accounting import Visit
from cacheserver.replica.lifecycle import Replica
from cacheserver.replica.writing import Upload
from cacheserver.settings.server import Settings
from cacheserver.telemetry import events
from cacheserver.telemetry.metrics import Metrics
from cacheserver.tuning.reader import TraceReader
from cacheserver.web.buffers import Buffers
from cacheserver.web.connection import Connections
from testbed.entries import ac_key
from tests.bucket.replicas import MAIN, PROJECTS

CHAIN = PROJECTS.chain_of_prefix(MAIN)


async def loaded_replica(folder, **settings):
    replica = Replica(Settings(data_dir=folder, **settings), None, Metrics())
    await replica.store.load()
    return replica


async def put(replica, name):
    await replica.writer.put(CHAIN, "ac", ac_key(name), name.encode(), Upload(""), Visit())


async def hit(replica, name):
    located = await replica.reader.read(CHAIN, ac_key(name))
    replica.reader.count_hit(CHAIN, "ac", located, Visit())
    return located.found.slot


async def test_the_trace_has_hits_in_their_place_and_to_the_last(tmp_path):
    replica = await loaded_replica(tmp_path)
    await put(replica, "a")
    await hit(replica, "a")
    await put(replica, "b")
    await hit(replica, "a")
    await replica.writer.delete(CHAIN, ac_key("a"), "")
    for _ in range(300):
        await hit(replica, "b")
    await replica.stop(0)
    actions = [stamp & events.ACTION_BITS for stamp, *_ in TraceReader(tmp_path)]
    traced = [action for action in actions if action != events.UNSTORED]
    assert traced == [events.STORED, events.HIT] * 2 + [events.DELETED] + [events.HIT] * 300


async def test_eviction_knows_of_the_latest_hit(tmp_path):
    replica = await loaded_replica(tmp_path, eviction="lru")
    for name in "ab":
        await put(replica, name)
    second, first = await hit(replica, "b"), await hit(replica, "a")
    victims = [replica.store._disk.residents.evict(0, (), 0)[0] for _ in range(2)]
    await replica.stop(0)
    assert victims == [second, first]


class Wire:
    """Stands for a transport, and for the aiohttp protocol that answers at once."""

    def __init__(self):
        self.sent, self.closed = [], False

    def writelines(self, parts):
        assert not self.closed
        self.sent += parts

    def is_closing(self):
        return self.closed

    def connection_made(self, transport):
        pass

    def data_received(self, data):
        self.sent.append(b"from aiohttp")


def answered_by_the_fast_path(wire, connections=None):
    fast_path = SimpleNamespace(get=lambda *_: (b"head", b"body"))
    connections = connections or Connections(lambda: wire, fast_path, Buffers(0), 2, Metrics())
    connection = connections()
    connection.connection_made(wire)
    connection.data_received(b"GET /a HTTP/1.1\r\nHost: x\r\n\r\n")
    return connection, connections


async def test_a_waiting_reply_leaves_before_the_next_one():
    connection, _ = answered_by_the_fast_path(wire := Wire())
    connection.data_received(b"DELETE /a HTTP/1.1\r\nHost: x\r\n\r\n")
    assert wire.sent == [b"head", b"body", b"from aiohttp"]


async def test_a_waiting_reply_reaches_a_client_that_has_stopped_sending():
    connection, _ = answered_by_the_fast_path(wire := Wire())
    connection.eof_received()
    assert wire.sent == [b"head", b"body"]


async def test_a_closed_connection_does_not_cost_the_others_their_replies():
    _, connections = answered_by_the_fast_path(gone := Wire())
    answered_by_the_fast_path(wire := Wire(), connections)
    gone.closed = True
    await asyncio.sleep(0)
    assert (gone.sent, wire.sent) == ([], [b"head", b"body"])

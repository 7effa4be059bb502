"""The simulator, and the share rule, against a real server."""

import hashlib
import http.client
from contextlib import closing
from random import Random

import pytest

from cacheserver.eviction.evictor import POLICIES
from cacheserver.protocol.batch import COMPILE_MS_HEADER
from cacheserver.protocol.scopes import Address
from cacheserver.tuning.disk_model import Setup
from cacheserver.tuning.study import run
from testbed.processes import Server
from testbed.workloads.history import History
from testbed.workloads.jobs import Runner, load
from testbed.workloads.project import Project
from testbed.workloads.shapes import SHAPES

SHAPE = SHAPES["flood"]._replace(
    days=8,
    files=50,
    variants=("12.4",),
    pulls_per_day=2,
    one_offs_per_day=0.5,
    release_days=4,
    manifests=False,
)
DISK = 8 << 20


class Tool:
    """Asks for each result of a workload, and stores it on a miss."""

    def __init__(self, server):
        self.connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        self.found = []

    def send(self, *request):
        self.connection.request(*request)
        response = self.connection.getresponse()
        response.read()
        return response.status

    def stored(self, use):
        path = f"/cache/{Address(use.chain.scopes[0]).prefix()}/{hashlib.sha1(use.key.encode()).hexdigest()}"
        self.found.append(self.send("GET", path) == 200)
        if not self.found[-1]:
            body = b"x" + Random(use.digest).randbytes(use.size - 1)
            assert self.send("PUT", path, body, {COMPILE_MS_HEADER: str(use.compile_ms)}) == 201

    def hits(self, uses):
        for use in uses:
            self.stored(use)

    def close(self):
        self.connection.close()


def play(server):
    """The hit rate that the tool saw."""
    project = Project(SHAPE, Random(7))
    with closing(Tool(server)) as tool:
        runner = Runner(project, tool)
        for build in History(project).builds():
            runner.build(build)
    assert server.stop() == 0
    return sum(tool.found) / len(tool.found)


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("roomy")) as server:
        return play(server), load(server.data)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_simulator_predicts_the_hit_rate_within_a_point(policy, roomy, start_server):
    """From the server's own trace, and from that of a server that never evicted."""
    server = start_server("--disk-size", str(DISK), "--eviction", policy)
    live = play(server)
    assert live < roomy[0] - 0.05
    for workload in load(server.data), roomy[1]:
        outcome = run(workload, Setup(policy, DISK)).outcome
        assert outcome.requests == roomy[1].requests
        assert 1 - outcome.misses / outcome.requests == pytest.approx(live, abs=0.01)


def put(server, ref, name, ms=1000):
    body = b"x" + Random(name).randbytes(100_000)
    assert server.put(path_of(ref, name), body, headers={COMPILE_MS_HEADER: str(ms)}).status == 201


def path_of(ref, name):
    return f"/cache/p/cpu/{ref}/{hashlib.sha1(name.encode()).hexdigest()}"


def held(server, ref, names):
    return [name for name in names if server.get(path_of(ref, name)).status == 200]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_flood_with_the_largest_claims_leaves_main_its_share(policy, start_server):
    server = start_server("--disk-size", "8MiB", "--eviction", policy)
    names = [f"main {number}" for number in range(25)]
    for name in names:
        put(server, "main", name, ms=1)
    for number in range(150):
        ref = ["refs/pull/1", "refs/tags/ci", "gh-readonly-queue/main/pr-1"][number % 3]
        put(server, ref, f"flood {number}", ms=10**9)
    assert server.metric("evictions_total") > 50
    assert held(server, "main", names) == names


def test_hits_outlast_a_restart_and_a_change_of_policy(start_server):
    server = start_server("--disk-size", "4MiB", "--eviction", "gdsf", name="same")
    names = [f"entry {number}" for number in range(25)]
    for name in names:
        put(server, "main", name)
    assert held(server, "main", names[:5]) == names[:5]
    assert server.stop() == 0
    server = start_server("--disk-size", "4MiB", "--eviction", "lru", name="same")
    for number in range(20):
        put(server, "main", f"new {number}")
    assert held(server, "main", names[:10]) == names[:5]

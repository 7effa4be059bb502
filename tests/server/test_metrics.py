import http.client
import itertools
import time

from cacheserver.protocol.batch import COMPILE_MS_HEADER, UNASKED_HEADER
from cacheserver.telemetry.metrics import MAX_CUDA_VERSIONS, MAX_PROJECTS, Metrics
from testbed.entries import ac_key, ccache_entry, ccache_key, noise, sccache_entry, sccache_key

MAIN = "/cache/p/12.4/main/"
RESULT = {"kind": "result"}


def test_hits_are_counted_by_where_they_were_found(server):
    server.put(MAIN + ccache_key("r"), ccache_entry(b"r"), headers={COMPILE_MS_HEADER: "2500"})
    server.put(MAIN + ccache_key("m"), ccache_entry(b"m", manifest=True))
    for name in "mrr":
        server.get(f"/cache/p/cu124/refs/pull/3/merge/{ccache_key(name)}")
    labels = {"tool": "ccache", "project": "p", "cuda": "12.4", "ref_kind": "pull", "found_in": "default"}
    assert [server.metric("hits_total", **labels, **RESULT, tier=tier) for tier in ("disk", "memory")] == [
        1,
        1,
    ]
    assert server.metric("hits_total", **labels, kind="manifest") == 1
    assert server.metric("misses_total", ref_kind="default", **RESULT) == 1
    assert server.metric("compile_seconds_saved_total") == 5


def test_probes_and_stores_that_follow_no_miss_are_left_out(server):
    server.request("PROPFIND", MAIN)
    server.put(MAIN + ".sccache_check", b"Hello, World!")
    server.put(MAIN + "~meta/list", b"keys")
    server.get(MAIN + "~meta/list")
    server.request("HEAD", MAIN + ccache_key("reshared"))
    server.put(MAIN + ccache_key("reshared"), ccache_entry(b"x"))
    server.request("HEAD", MAIN + ccache_key("reshared"))
    server.put(MAIN + sccache_key("release"), sccache_entry({"obj": b"x"}), headers={UNASKED_HEADER: "1"})
    assert [server.metric(name) for name in ("hits_total", "misses_total", "stores_total")] == [0, 0, 2]


def test_for_other_clients_a_404_is_the_miss(server):
    server.get(MAIN + ac_key(1))
    server.put(MAIN + ac_key(1), b"x")
    assert server.metric("misses_total", tool="other") == 1


def test_compile_time_is_the_gap_from_miss_to_store_or_a_bounded_claim(server):
    compile_ = http.client.HTTPConnection("127.0.0.1", server.port)
    server.get(MAIN + sccache_key(1))
    compile_.request("GET", MAIN + ccache_key("manifest"))  # Depend mode never asks for the result.
    compile_.getresponse().read()
    time.sleep(0.2)
    server.put(MAIN + sccache_key(1), b"x")
    compile_.request("PUT", MAIN + ccache_key("result"), ccache_entry(b"x"))
    compile_.getresponse().read()
    server.put(MAIN + sccache_key(2), b"x", headers={COMPILE_MS_HEADER: "9" * 15})
    keys = sccache_key(1), ccache_key("result"), sccache_key(2)
    by_key, by_connection, claimed = (int(server.get(MAIN + key).headers[COMPILE_MS_HEADER]) for key in keys)
    assert min(by_key, by_connection) >= 200
    assert claimed == 30 * 60 * 1000


def test_equal_output_is_stored_once_and_the_saving_counted(server):
    entries = [ccache_entry(noise(1, 50_000), time=time) for time in (1, 2)]
    server.put(MAIN + ccache_key(1), entries[0])
    server.put(f"/cache/p/12.6/x/{ccache_key(2)}", entries[1])
    assert server.metric("blobs") == 1
    assert server.metric("received_bytes_total") == 2 * server.metric("saved_bytes_total", by="sharing")
    assert server.get(f"/cache/p/12.6/x/{ccache_key(2)}").body == entries[1]
    assert server.metric("sent_bytes_total") == len(entries[1])


def test_no_label_grows_without_bound(server):
    for number in range(150):
        server.get(f"/cache/project{number}/cpu/secret-branch{number}/{ac_key(1)}")
        server.get(f"/cache/project0/x-{number}/main/{ac_key(1)}")
    text = server.get("/metrics").text
    assert "secret-branch" not in text
    assert text.count("cacheserver_misses_total{") <= MAX_PROJECTS + MAX_CUDA_VERSIONS + 2
    assert server.metric("misses_total") == 300


def test_jobs_cannot_add_kinds_of_cause_without_bound():
    metrics = Metrics()
    for kind in ("Not A Kind", *map("".join, itertools.product("abcdefgh", repeat=2))):
        metrics.count_cause(kind, 1)
    (family,) = metrics.miss_seconds.collect()
    seconds = {sample.labels["reason"]: sample.value for sample in family.samples}
    assert (len(seconds), seconds["(other)"]) == (51, 15)

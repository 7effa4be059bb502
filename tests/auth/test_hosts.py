"""A server without tokens answers only under names that no stranger can point at it."""

from pathlib import Path

import pytest

from cacheserver.settings.server import Settings
from cacheserver.web.hosts import Hosts


@pytest.mark.parametrize(
    ("header", "settings", "allowed"),
    [
        *((own, {}, True) for own in ("127.0.0.1:80", "[::1]:80", "LocalHost.", "a.localhost", "cache", "")),
        *((other, {}, False) for other in ("a.example", "localhost.a.example", "127.0.0.1.a.example", "[")),
        ("cache.ci.svc.cluster.local:80", {}, False),
        ("cache.ci.svc.cluster.local:80", {"allow_open": True}, True),
        ("a.example", {"allow_open": True}, False),
        ("a.example:80", {"public_url": "https://A.example/ci"}, True),
        ("b.a.example", {"allowed_hosts": ("*.a.example",)}, True),
        ("a.example", {"auth_key_file": Path("key")}, True),
    ],
)
def test_which_names_pass(header, settings, allowed):
    assert Hosts(Settings(**settings)).allows(header) == allowed


def test_every_route_but_the_probes_is_refused_under_another_name(server):
    entry, other = "/" + "a" * 40, {"Host": "other.example"}
    assert server.put(entry, b"x").status == 201
    for method, path in (("GET", entry), ("PUT", entry), ("GET", "/"), ("POST", "/api/v1/batch/p/cpu/main")):
        reply = server.request(method, path, b"x" if method != "GET" else None, other)
        assert (reply.status, "--allowed-hosts" in reply.text) == (403, True)
    assert server.get("/readyz", headers=other).status == 200

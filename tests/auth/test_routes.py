"""Every route, method and kind of token, against a real server."""

import json
import re

import pytest

from cacheserver.protocol import batch
from cacheserver.protocol.scopes import Address, Scope
from testbed.processes import Server
from testbed.tools import ROOT
from tests.auth.signing import SECRET, basic, bearer, id_of, invalid_tokens, make_token

KEY = "ab/" + "c" * 38
METHODS = ["GET", "HEAD", "PUT", "DELETE", "POST", "PROPFIND", "MKCOL", "PATCH", "OPTIONS", "MOVE", "COPY"]
ADMIN, REVOKED = make_token(role="admin"), make_token(role="admin")

TOKENS = {
    "admin": ADMIN,
    "metrics": make_token(role="metrics"),
    "reader": make_token("torch"),
    "main": make_token("torch", "main"),
    "pulls": make_token("torch", "refs/pull/*"),
    "pull 8": make_token("torch", "refs/pull/8"),
    "torch2": make_token("torch2", "refs/*"),
    "default": make_token("default", "main"),
    "open": make_token("open", "main"),
}
INVALID = {**invalid_tokens(), "revoked": REVOKED}
INVALID["child of a revoked token"] = make_token("torch", "refs/*", token_id=f"{id_of(REVOKED)}.00000001")

TORCH = {"admin", "reader", "main", "pulls", "pull 8"}
PROJECTS = TORCH | {"torch2", "default", "open"}
EVERYONE = {*TOKENS, "nobody"}
UNCHECKED = {*EVERYONE, *INVALID}
# A prefix, who reads it, and who writes it.
SCOPES = [
    ("torch/12.4/main", TORCH, {"admin", "main"}),
    ("torch/12.4,base=main/refs/pull/7", TORCH, {"admin", "pulls"}),
    ("open/cpu/main", EVERYONE, {"admin", "open"}),
]


def entry_rows(root, readers, writers):
    for name in (KEY, "~meta/list", ".sccache_check"):
        yield "entries", f"{root}/{name}", b"entry", {
            "GET": (readers, 200),
            "HEAD": (readers, 200),
            "PUT": (writers, 201),
            "DELETE": (writers, 204),
            "PROPFIND": (readers, 207),
            "MKCOL": (readers, 201),
        }  # fmt: skip


def rows():
    """The route, a path, a body, and for each method that it has, who passes and with what status."""

    def get(route, who, path=None):
        return route, path or route, None, {"GET": (who, 200), "HEAD": (who, 200)}

    def post(route, who, body, status=200, prefix=""):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return route, route.replace("*", prefix), content, {"POST": (who, status)}

    yield from entry_rows("", {"admin", "default"}, {"admin", "default"})
    for prefix, readers, writers in SCOPES:
        yield from entry_rows(f"/cache/{prefix}", readers, writers)
        yield get("/api/v1/scope/*", readers, f"/api/v1/scope/{prefix}")
        yield post("/api/v1/batch/*", readers, KEY.encode(), 200, prefix)
        yield post("/api/v1/used/*", readers, {"hits": [KEY]}, 204, prefix)
        yield post("/api/v1/jobs/*", readers, {"name": "job"}, 204, prefix)
        yield post("/api/v1/claims/*", readers, {"job": "job", "take": ["name"]}, 200, prefix)
    yield get("/cacheclient.pyz", UNCHECKED)
    yield get("/healthz", UNCHECKED)
    yield get("/readyz", UNCHECKED)
    yield get("/metrics", {"admin", "metrics"})
    for route in ("/", "/api/v1/status"):
        yield get(route, EVERYONE)  # Who has no project of their own gets the one that is open to anyone.
        yield get(route, TORCH, f"{route}?project=torch")
    yield post("/api/v1/purge", {"admin"}, {"project": "torch", "ref": "unused"})
    yield post("/api/v1/purge", {"admin"}, {"project": "torch", "dry_run": True})
    yield post("/api/v1/tokens", {"admin", "main"}, {"project": "torch", "ref": "main"})
    yield post("/api/v1/tokens", {"admin", "pulls"}, {"project": "torch", "ref": "refs/pull/7/merge"})
    # Only the ID token counts here, and this project has no rule.
    yield post("/api/v1/tokens/exchange", UNCHECKED, {"project": "torch", "id_token": ADMIN}, 403)


ROWS = list(rows())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    (folder / "key").write_bytes(SECRET + f"\nrevoked {id_of(REVOKED)}".encode())
    (folder / "config.toml").write_text("[projects.open]\nanonymous_read = true\n")
    with Server(folder, "--auth-key-file", folder / "key", "--config", folder / "config.toml") as running:
        yield running


def test_the_table_has_every_route():
    sources = "".join(path.read_text() for path in (ROOT / "cacheserver").rglob("*.py"))
    declared = set(re.findall(r'Route\(\s*"(\w+)",\s*"([^"]+)"', sources))
    listed = {(method, route) for route, _, _, methods in ROWS for method in methods if route != "entries"}
    declared -= {("GET", "/sign-in"), ("POST", "/sign-in"), ("POST", "/sign-out")}  # See test_cookies.py.
    assert declared == {(method, route) for method, route in listed if method != "HEAD"}


@pytest.mark.parametrize(("route", "path", "body", "methods"), ROWS, ids=[row[1] for row in ROWS])
def test_who_may_do_what(server, route, path, body, methods):
    callers = [("nobody", None)] + [(name, bearer(token)) for name, token in (TOKENS | INVALID).items()]
    callers += [(name, basic(token)) for name, token in (TOKENS | {"expired": INVALID["expired"]}).items()]
    is_stored = route == "entries" and not path.endswith(".sccache_check")
    original, wrong = f"the entry at {path}".encode(), []
    for method in METHODS:
        for name, header in callers:
            who, status = methods.get(method, ((), None))
            if is_stored and (method, name) == ("GET", "nobody"):
                server.put(path, original, token=ADMIN)
            content = body if method in ("PUT", "POST") else None
            reply = server.request(method, path, content, {"Authorization": header} if header else {})
            if name in who:
                accepted = {status}
                if is_stored and method in ("PUT", "DELETE"):
                    assert server.get(path, token=ADMIN).body != original
                    server.put(path, original, token=ADMIN)
            elif name in TOKENS or (name == "nobody" and "/cache/open/" in path):
                accepted = {403} if status else {403, 405}
            else:
                accepted = {401} if status else {401, 405}
            if method in ("PROPFIND", "MKCOL") and not status and name in ("admin", "default"):
                accepted |= {201, 207}  # Any path may be a folder of the bare URL's project.
            if reply.status not in accepted or (original in reply.body and name not in who):
                wrong.append((method, name, reply.status, reply.body[:80]))
            # Each caller who may write has put the entry back, and nobody else may have touched it.
            if is_stored and name not in who and method not in ("GET", "HEAD") and name in EVERYONE:
                assert server.get(path, token=ADMIN).body == original, (method, name)
    assert wrong == []


PULL, MAIN = "refs/pull/7", "refs/heads/main"
# What follows /cache/, and the scope that it means; None where it means nothing.
SPELLINGS = {
    **dict.fromkeys(
        [
            *(f"torch/12.4/{ref}" for ref in (PULL, f"{PULL}/merge", f"{PULL}/head", "refs%2Fpull%2F7")),
            *(f"TORCH/{cuda}/{PULL}" for cuda in ("cu124", "v12.4.131", "CUDA12_4")),
            *(f"torch/12.4{options}/{PULL}" for options in (",base=main", "%2Conly", ",only,base=a~2Fb")),
        ],
        ("torch", PULL),
    ),
    **dict.fromkeys(
        [
            *(
                f"torch/12.4/{ref}"
                for ref in ("main", MAIN, "main/", "main//", "%6Dain", "refs%2fheads%2fmain")
            ),
            *("torch%2F12.4%2Fmain", "%74orch/12.4,base=refs~2Fheads~2Fx/main", "torch/12.4,only/main"),
        ],
        ("torch", MAIN),
    ),
    **{
        f"torch/12.4/{spelling}": ("torch", ref)
        for spelling, ref in {
            "Main": "refs/heads/Main",
            "heads/main": "refs/heads/heads/main",
            "main/merge": "refs/heads/main/merge",
            "pull/7": "refs/heads/pull/7",
            "Refs/pull/7": "refs/heads/Refs/pull/7",
            f"refs/heads/{PULL}": f"refs/heads/{PULL}",
            f"refs/heads/{MAIN}": f"refs/heads/{MAIN}",
            f"main/{PULL}": f"refs/heads/main/{PULL}",
            f"{PULL}/{MAIN}": f"{PULL}/{MAIN}",
            f"{PULL}/merge/merge": f"{PULL}/merge/merge",
            f"{PULL}0": f"{PULL}0",
            "refs/pull/07": "refs/pull/07",
            "refs/tags/main": "refs/tags/main",
            "~EF~BD~8Dain": "refs/heads/\uff4dain",
            "main~C2~A0": "refs/heads/main\u00a0",
        }.items()
    },
    f"torch2/12.4/{PULL}": ("torch2", PULL),
    f"torch./12.4/{PULL}": ("torch.", PULL),
    **dict.fromkeys(
        [
            *(
                f"torch/12.4/{PULL}/{up}/{up}/heads/main"
                for up in ("..", "%2E%2E", "%252E%252E", "~2E~2E", ".%2e", "..;", "..%00")
            ),
            *(
                f"torch/12.4/{ref}"
                for ref in (
                    *(f"{PULL}\\..\\..\\heads\\main", f"{PULL}%5C..", "/main", "main//x", "./main", "main/."),
                    *(
                        "main.",
                        "main.lock",
                        "~6Dain",
                        "%256Dain",
                        "refs~2Fheads~2Fmain",
                        "%7E6Dain",
                        "*",
                        "~2A",
                    ),
                    *(
                        "main%00",
                        "main~00",
                        "main%0A",
                        "main~0A",
                        "main%20",
                        "main;x",
                        "%C1%ADain",
                        "~C1~ADain",
                    ),
                    *(f"main%3F/{PULL}", f"main%23/{PULL}", f"main?/{PULL}", f"main#/{PULL}", ""),
                )
            ),
            *(
                f"torch/12.4,{option}/{PULL}"
                for option in ("ref=main", "base=a,base=b", "base=refs~2Fpull~2F8")
            ),
            *(
                f"{project}/12.4/{PULL}"
                for project in ("torch/../torch2", "torch%00", "torch%0A", "/torch", "..")
            ),
        ],
        None,
    ),
}


def stored_in(server, key):
    listed = []
    for project in ("torch", "torch2", "torch.", "default"):
        body = json.dumps({"project": project, "key": key, "dry_run": True})
        listed += json.loads(server.request("POST", "/api/v1/purge", body, token=ADMIN).body)["sample"]
    return [(each["project"], each["ref"]) for each in listed]


def test_a_write_lands_in_the_scope_that_was_authorised_however_it_is_spelt(server):
    writers = {("torch", PULL): make_token("torch", PULL), ("torch", MAIN): make_token("torch", MAIN)}
    for number, (spelling, scope) in enumerate(SPELLINGS.items()):
        key = f"{number:02x}/{'d' * 38}"
        path = f"/cache/{spelling}/{key}"
        for own, token in writers.items():
            if own != scope:
                assert server.put(path, b"bad", token=token).status == (403 if scope else 400), spelling
        assert stored_in(server, key) == [], spelling
        if scope:
            assert server.put(path, b"good", token=writers.get(scope, ADMIN)).status == 201, spelling
            for own, token in writers.items():
                assert own == scope or server.request("DELETE", path, token=token).status == 403, spelling
            assert stored_in(server, key) == [scope], spelling
            canonical = Address(Scope(scope[0], "12.4", scope[1]), only=True).prefix()
            assert server.get(f"/cache/{canonical}/{key}", token=ADMIN).body == b"good", spelling


@pytest.mark.parametrize(
    ("branch", "name"),
    [
        ("main/ab", "e" * 38),
        ("main/ac", "e" * 64),
        ("main/a/b/c", "abc" + "e" * 61),
        ("main/e/e/e", "e" * 64),
    ],
)
def test_a_branch_cannot_pass_its_last_part_off_as_the_start_of_a_key(server, branch, name):
    reply = server.put(f"/cache/torch/12.4/{branch}/{name}", b"bad", token=make_token("torch", branch))
    assert (reply.status, f"may not write {MAIN} of" in reply.text) == (403, True)


def test_a_pull_request_cannot_write_or_delete_through_its_chain(server):
    key, main, pull = "f" * 40, "/cache/torch/12.4/main", f"/cache/torch/12.4,base=main/{PULL}"
    server.put(f"{main}/{key}", b"good", token=TOKENS["main"])
    assert server.request("DELETE", f"{pull}/{key}", token=TOKENS["pulls"]).status == 204
    assert server.put(f"{pull}/{key}", b"bad", token=TOKENS["pulls"]).status == 201
    for prefix in ("12.4/main", "12.4,base=feature/main", "12.4/feature", f"12.4/refs/heads/{PULL}"):
        assert server.get(f"/cache/torch/{prefix}/{key}", token=TOKENS["main"]).body == b"good"
        frames = server.request("POST", f"/api/v1/batch/torch/{prefix}", key, token=TOKENS["main"]).body
        assert frames[len(batch.MAGIC) + batch.FRAME.size :] == b"good"


def test_of_two_authorization_headers_one_decides_on_every_path(server):
    """The shortcut for plain GETs and aiohttp each read headers for themselves."""
    path = f"/cache/torch/12.4/main/{'9' * 40}"
    server.put(path, b"good", token=ADMIN)
    headers = {"Authorization": bearer(TOKENS["torch2"]), "authorization": bearer(ADMIN)}
    statuses = {server.get(path, headers=headers | extra).status for extra in ({}, {"Connection": "close"})}
    assert statuses in ({400}, {403})


def test_another_site_cannot_use_an_admins_browser(server):
    headers = {"Authorization": basic(ADMIN), "Origin": "https://other.invalid", "Content-Type": "text/plain"}
    assert server.request("POST", "/api/v1/purge", '{"project": "none"}', headers).status == 403

"""Tokens through their whole life, on a running server."""

import hashlib
import json
import ssl
import subprocess

import pytest
import trustme

from cacheserver.protocol import batch
from testbed.processes import wait_for
from testbed.tools import SCRIPTS
from tests.auth import wire
from tests.auth.issuer import REPOSITORY_ID, LocalIssuer, github
from tests.auth.signing import SECRET, basic, bearer, id_of, make_token

ADMIN = make_token(role="admin")
KEY = "a" * 40
MAIN, PULL = "/cache/torch/cpu/main", "/cache/torch/cpu/refs/pull/7"


def post(server, route, token=None, **body):
    reply = server.request("POST", f"/api/v1/{route}", json.dumps(body), token=token)
    assert reply.status == 200, reply.text
    return json.loads(reply.body)


def cacheserver(*words):
    return subprocess.run(
        [SCRIPTS / "cacheserver", *words], check=True, capture_output=True, text=True
    ).stdout


def oidc_config(folder, issuer):
    rule = f'provider = "github"\nrepository_id = {REPOSITORY_ID}\nissuer = "{issuer.url}"'
    (folder / "config.toml").write_text(f"[[projects.torch.oidc]]\n{rule}\n")
    return folder / "config.toml"


def test_oidc_with_an_issuer_behind_a_private_ca(start_server, key_file, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    environment = {"SSL_CERT_FILE": str(tmp_path / "ca.pem"), "no_proxy": "127.0.0.1"}
    with LocalIssuer(context) as issuer:
        config = oidc_config(tmp_path, issuer)
        server = start_server("--auth-key-file", key_file, "--config", config, environment=environment)
        for event, ref, written, statuses in [
            ("push", "refs/heads/main", ["refs/heads/main"], [201, 403]),
            ("pull_request", "refs/pull/7/merge", ["refs/pull/7"], [403, 201]),
            ("pull_request_target", "refs/heads/main", [], [403, 403]),
        ]:
            job = post(
                server, "tokens/exchange", project="Torch", id_token=issuer.id_token(github(event, ref))
            )
            assert job["write"] == written
            assert server.get(f"{MAIN}/{KEY}", token=job["token"]).status in (200, 404)
            assert [
                server.put(f"{at}/{KEY}", b"x", token=job["token"]).status for at in (MAIN, PULL)
            ] == statuses
            assert f"made token {job['id']} for github repository {REPOSITORY_ID}, run '7'" in server.log


def test_bad_requests_for_tokens(start_server, key_file, server):
    guarded, good = start_server("--auth-key-file", key_file), {"project": "torch", "ref": "main"}
    for route, body, status, cause in [
        ("tokens", {"project": "torch"}, 400, 'needs "ref"'),
        ("tokens", good | {"ref": "*"}, 400, "bad ref"),
        ("tokens", good | {"project": "a/b"}, 400, "bad project"),
        *(("tokens", good | {"ttl": ttl}, 400, "ttl must be") for ttl in (0, -1, 10**400, "1h", True, None)),
        ("tokens", [], 400, "JSON object"),
        ("tokens/exchange", {"project": "torch", "id_token": "x" * 40_000}, 413, "32 KiB"),
        ("tokens/exchange", {"project": "torch", "id_token": 1}, 400, 'needs "id_token"'),
        ("tokens/exchange", {"project": "torch", "id_token": ""}, 403, "has no OIDC rule"),
    ]:
        reply = guarded.request("POST", f"/api/v1/{route}", json.dumps(body), token=ADMIN)
        assert (reply.status, cause in reply.text) == (status, True), reply.text
    for route in ("tokens", "tokens/exchange"):
        reply = server.request("POST", f"/api/v1/{route}", json.dumps(good | {"id_token": "x"}))
        assert (reply.status, "no key file" in reply.text) == (404, True)


def test_keys_rotate_under_a_running_server(start_server, key_file):
    server = start_server("--auth-key-file", key_file)
    assert server.put(f"{MAIN}/{KEY}", b"x", token=ADMIN).status == 201
    cacheserver("token", "new-key", "--auth-key-file", key_file)
    new = cacheserver("token", "--project", "torch", "--auth-key-file", key_file).strip()
    assert [server.get(f"{MAIN}/{KEY}", token=token).status for token in (new, ADMIN)] == [200, 200]
    cacheserver("token", "retire-keys", "--auth-key-file", key_file)

    def old_is_refused():
        assert server.get(f"{MAIN}/{KEY}", token=new).status == 200
        return server.get(f"{MAIN}/{KEY}", token=ADMIN).status == 401

    wait_for(old_is_refused)


def test_a_leaked_token_is_revoked_and_its_writes_are_listed_and_purged(start_server, key_file):
    server = start_server("--auth-key-file", key_file)
    leaked, honest = make_token("torch", "main"), make_token("torch", "main")
    child = post(server, "tokens", leaked, project="torch", ref="main", ttl=7200)
    assert child["expires_at"] <= post(server, "tokens", leaked, project="torch", ref="main")["expires_at"]
    keys = [digit * 40 for digit in "1234"]
    for key, token in zip(keys, (leaked, child["token"], honest), strict=False):
        assert server.put(f"{MAIN}/{key}", b"the same bytes", token=token).status == 201
    headers = {"Authorization": bearer(leaked), "Content-Length": 2}
    unfinished = wire.connect(server.port, wire.head("PUT", f"{MAIN}/{keys[3]}", headers) + b"x")

    cacheserver("token", "revoke", id_of(leaked), "--auth-key-file", key_file)
    wait_for(lambda: server.get(f"{MAIN}/{KEY}", token=leaked).status == 401)
    assert "is revoked" in server.get(f"{MAIN}/{KEY}", token=child["token"]).text
    listed = post(server, "purge", ADMIN, project="torch", writer=id_of(leaked), dry_run=True)["sample"]
    assert {each["key"]: each["writer"] for each in listed} == {keys[0]: id_of(leaked), keys[1]: child["id"]}
    post(server, "purge", ADMIN, project="torch", writer=id_of(leaked))
    unfinished.sendall(b"x")
    assert wire.finish(unfinished).status == 401
    assert [server.get(f"{MAIN}/{key}", token=honest).status for key in keys] == [404, 404, 200, 404]


def test_a_digest_gives_no_access_to_another_projects_blob(start_server, key_file):
    server = start_server("--auth-key-file", key_file)
    secret, stranger = b"proprietary object code", make_token("other", "refs/*")
    digest = hashlib.sha256(secret).hexdigest()
    key, own = f"cas/{digest}", "other/cpu/main"
    assert server.put(f"{MAIN}/{key}", secret, token=ADMIN).status == 201
    assert server.get(f"{MAIN}/{key}", token=ADMIN).body == secret  # It is now in memory too.

    for body in (b"", digest.encode(), b"guess"):
        assert server.put(f"/cache/{own}/{key}", body, token=stranger).status == 400
    for method in ("GET", "HEAD"):
        for path, status in ((f"/cache/{own}", 404), (MAIN, 403), ("", 403)):
            assert server.request(method, f"{path}/{key}", token=stranger).status == status
    for query in ("", "?prefetch=1"):
        reply = server.request("POST", f"/api/v1/batch/{own}{query}", key, token=stranger)
        assert reply.body == batch.MAGIC + batch.FRAME.pack(0, batch.MISSING, 0, 0)
    assert "torch" not in server.get("/api/v1/status", token=stranger).text

    # One who has the bytes learns nothing from storing them, and takes nothing by deleting them.
    assert server.put(f"/cache/{own}/{key}", secret, token=stranger).status == 201
    assert server.request("DELETE", f"/cache/{own}/{key}", token=stranger).status == 204
    assert server.get(f"{MAIN}/{key}", token=ADMIN).body == secret


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_token_reaches_a_log_a_metric_or_a_file(start_server, key_file, tmp_path, issuer, log_format):
    logging = ["--log-level", "debug", "--log-format", log_format]
    server = start_server("--auth-key-file", key_file, "--config", oidc_config(tmp_path, issuer), *logging)
    id_token = issuer.id_token(github("push", "refs/heads/main"))
    job = post(server, "tokens/exchange", project="torch", id_token=id_token)["token"]
    child = post(server, "tokens", job, project="torch", ref="main")["token"]
    tokens = [ADMIN, id_token, job, child, make_token("torch", ttl=-1), make_token("other")]
    for token in tokens:
        for header in (bearer(token), basic(token), basic("", token), token, f"Token {token}"):
            for method, body in (("PUT", b"entry"), ("GET", None), ("DELETE", None)):
                server.request(method, f"{MAIN}/{KEY}", body, {"Authorization": header})
        # Tokens where they do not belong, and in requests that cannot be parsed.
        for path in (f"{MAIN}|bearer-token={token}/{KEY}", f"{MAIN}/{KEY}?token={token}", f"/{token}"):
            server.get(path, token=ADMIN)
        server.request("PROPFIND", f"{MAIN}|bearer-token={token}/", token=ADMIN)
        server.request(
            "POST", "/api/v1/purge", json.dumps({"project": "torch", "writer": token}), token=ADMIN
        )
        server.request("POST", "/api/v1/tokens/exchange", json.dumps({"project": "torch", "id_token": token}))
        for line in (f"Authorization Bearer {token}", f"Authorization: Bearer {token}\0", f"X: {token * 60}"):
            request = f"GET {MAIN}/{KEY} HTTP/1.1\r\nHost: test\r\n{line}\r\n\r\n"
            assert wire.finish(wire.connect(server.port, request.encode())).status in (400, 431)
    shown = {path: server.get(path, token=ADMIN).body for path in ("/metrics", "/", "/api/v1/status")}
    assert server.stop() == 0
    shown |= {str(path): path.read_bytes() for path in server.directory.rglob("*") if path.is_file()}
    assert f"PUT {MAIN}/{KEY} 201" in server.log
    assert any(name.endswith(".trace") for name in shown)
    # A token's claims are no secret without its signature, but no part has reason to be there.
    parts = [part[-24:] for token in tokens for part in (*token.split(".")[1:], basic(token))]
    needles = [SECRET, *map(str.encode, parts)]
    assert [name for name, content in shown.items() if any(needle in content for needle in needles)] == []

"""Tokens, OIDC, TLS and proxies, against a real server."""

import json
import ssl
from types import SimpleNamespace

import jwt
import pytest
import trustme

from cacheclient.context.options import Options
from cacheclient.context.origin import find_origin
from cacheclient.errors import ServerError
from cacheclient.server.connections import ConnectionPool
from cacheclient.server.credentials import Credentials
from cacheclient.server.session import Session
from testbed.builds import run
from testbed.processes import Server, new_token, wait_for
from tests.auth.issuer import REPOSITORY_ID, LocalIssuer, github, gitlab


@pytest.fixture(scope="module")
def issuer():
    with LocalIssuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, issuer):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "key").write_text("0123456789abcdef" * 4)
    rule = '[[projects.{0}.oidc]]\nprovider = "{0}"\nrepository_id = {1}\nissuer = "{2}"\n'
    rules = [rule.format(provider, REPOSITORY_ID, issuer.url) for provider in ("github", "gitlab")]
    (folder / "config.toml").write_text("".join(rules) + "[projects.public]\nanonymous_read = true\n")
    with Server(folder, "--auth-key-file", folder / "key", "--config", folder / "config.toml") as server:
        yield server


@pytest.fixture
def gateway(guarded, open_gateway):
    return open_gateway(guarded.port)


def mint(server, project, *globs):
    writes = [word for glob in globs for word in ("--write", glob)]
    return new_token(server.directory / "key", "--project", project, *writes)


def test_the_token_reaches_only_the_server(runner, guarded, project):
    token = mint(guarded, project, "main")
    process = runner.popen("run", "--strict", "--", "sh", "-c", "echo ready; read _", CACHECLIENT_TOKEN=token)
    assert process.stdout.readline() == "ready\n"
    children = [child for child in runner.processes() if child.pid != process.pid]
    assert len(children) >= 2
    visible = [str((child.cmdline(), child.environ())).encode() for child in children]
    visible += [
        file.read_bytes() for file in runner.temporary.rglob("*") if file.is_file() and not file.is_symlink()
    ]
    output = "".join(process.communicate("\n")).encode()
    assert process.returncode == 0
    assert not [text for text in (*visible, output) if token.encode() in text]


def test_a_read_only_token_is_quiet(runner, guarded, gateway, project):
    old, new = runner.sources("old", "new")
    runner.build([old], CACHECLIENT_TOKEN=mint(guarded, project, "main"))
    gateway.requests.clear()
    report = runner.build([old, new], "--strict", CACHECLIENT_TOKEN=mint(guarded, project))
    assert (report["hits"], report["misses"], report["mode"], report["warnings"]) == (1, 1, "read-only", [])
    assert not gateway.seen("PUT ")
    assert sum(json.loads(body)["misses"] for _, _, body in gateway.seen("/used/")) == 1


def test_anonymous_read(runner, guarded):
    sources = runner.sources("one")
    runner.build(sources, "--project", "public", CACHECLIENT_TOKEN=mint(guarded, "public", "main"))
    report = runner.build(sources, "--project", "public", "--branch", "refs/pull/1", CACHECLIENT_TOKEN="")
    assert (report["hits"], report["mode"], report["warnings"]) == (1, "read-only", [])
    assert "401" in runner.build(sources)["fault"]


def test_a_trusted_step_gets_a_token_for_one_ref(runner, guarded, project):
    broad = mint(guarded, project, "refs/pull/*")
    narrow = runner.client("token", "--branch", "refs/pull/7/merge", CACHECLIENT_TOKEN=broad).stdout.strip()
    modes = [runner.build([], "--branch", f"refs/pull/{n}", CACHECLIENT_TOKEN=narrow)["mode"] for n in (7, 8)]
    assert modes == ["read-write", "read-only"]
    refused = runner.client("token", CACHECLIENT_TOKEN=broad)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "403" in refused.stderr


def test_github_oidc(runner, issuer):
    def build(claims):
        answer = json.dumps({"value": issuer.id_token(claims)}).encode()
        issuer.answers["/id?api-version=2.0&audience=cacheserver"] = 200, answer
        url = f"{issuer.url}/id?api-version=2.0"
        variables = {"ACTIONS_ID_TOKEN_REQUEST_URL": url, "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "request"}
        return runner.build(runner.sources("one"), "--project", "github", **variables)

    push = build(github("push", "refs/heads/main"))
    assert (push["mode"], push["transfers"]["uploaded"], push["warnings"]) == ("read-write", 2, [])
    target = build(github("pull_request_target", "refs/heads/main"))
    assert (target["mode"], target["hits"], target["warnings"]) == ("read-only", 1, [])
    (warning,) = build(github("push", "refs/heads/main", repository_id="1"))["warnings"]
    assert "the OIDC token was refused" in warning


def test_a_gitlab_merge_request_writes_the_ref_that_the_server_names(runner, issuer):
    del runner.environment["CACHECLIENT_BRANCH"]
    runner.environment |= {"GITLAB_CI": "true", "CI_MERGE_REQUEST_IID": "7", "CACHECLIENT_PROJECT": "gitlab"}
    claims = gitlab("merge_request_event", "refs/heads/fix", ref="fix", ref_protected="false")
    sources = runner.sources("one")
    reports = [
        runner.build(sources, "--strict", CACHECLIENT_ID_TOKEN=issuer.id_token(claims)) for _ in range(2)
    ]
    assert [report["hits"] for report in reports] == [0, 1]
    assert reports[0]["ref"] == f"refs/merge-requests/from/{REPOSITORY_ID}/fix"


@pytest.mark.parametrize("fault", [503, "hang"])
def test_a_token_serves_until_it_expires_while_its_renewal_fails(gateway, issuer, monkeypatch, fault):
    options = Options(server=gateway.url, project="gitlab", branch="refs/heads/main")
    id_token = issuer.id_token(gitlab("push", "refs/heads/main", ref="main", ref_protected="true"))
    session = Session(options, find_origin(options, {}), Credentials(id_token=id_token))
    now = jwt.decode(session.token(), options={"verify_signature": False})["exp"] - 60
    monkeypatch.setattr("cacheclient.server.session.time", SimpleNamespace(time=lambda: now))
    gateway.set(fault, only="/exchange")
    for _ in range(20):
        assert session.call("GET", "/api/v1/scope/gitlab/cpu/main")["can_write"]
    wait_for(lambda: len(gateway.seen("/exchange")) == 2)  # The first, and one failure: then it backs off.
    if fault == 503:
        now += 61
        with pytest.raises(ServerError, match="503"):
            session.token()
        gateway.set(None)
        now += 15
        assert session.token()
        assert len(gateway.seen("/exchange")) == 4


def test_an_open_server_needs_no_exchange(runner, shared_server):
    report = runner.build(runner.sources("one"), "--server", shared_server.url, CACHECLIENT_ID_TOKEN="unused")
    assert (report["transfers"]["uploaded"], report["warnings"], report["notes"]) == (2, [], [])


@pytest.fixture
def tls_gateway(shared_server, open_gateway, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "cache.invalid").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return open_gateway(shared_server.port, context)


def test_https_with_a_private_ca(runner, tls_gateway, tmp_path):
    sources = runner.sources("one")
    runner.environment["CACHECLIENT_SERVER"] = tls_gateway.url
    assert "--ca-file" in runner.build(sources)["fault"]
    runner.build(sources, "--strict", "--ca-file", tmp_path / "ca.pem")
    assert runner.build(sources, "--strict", SSL_CERT_FILE=str(tmp_path / "ca.pem"))["hits"] == 1


def test_a_ca_as_openssl_makes_it_is_trusted(shared_server, open_gateway, tmp_path, monkeypatch):
    """It has no key usage, which the strict checks that are the default since Python 3.13 refuse."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for command in (
        f"{new} -subj /CN=ca -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=cache -keyout leaf.key -out leaf.pem {leaf}",
    ):
        run(command.split(), cwd=tmp_path)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "leaf.pem", tmp_path / "leaf.key")
    strict = ssl.create_default_context()
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda: strict)
    pool = ConnectionPool(open_gateway(shared_server.port, serving).url, str(tmp_path / "ca.pem"))
    assert pool.call("GET", "/api/v1/scope/app/cpu/main", None, None, 30)["can_write"]


@pytest.mark.parametrize(
    ("content", "advice"),
    [(b"0\x82\x01", "holds no PEM certificate"), (trustme.CA().cert_pem.bytes(), "does not hold its CA")],
    ids=["DER", "another CA"],
)
def test_a_ca_file_that_does_not_help_is_named(tls_gateway, tmp_path, content, advice):
    (tmp_path / "given").write_bytes(content)
    with pytest.raises(ServerError, match=f"given {advice}"):
        ConnectionPool(tls_gateway.url, str(tmp_path / "given")).call("GET", "/", None, None, 30)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxies_serve_the_server_and_not_the_agent(
    runner, shared_server, tls_gateway, open_gateway, tmp_path, scheme
):
    runner.use("sccache", "0.16")
    proxy = open_gateway(tls_gateway.port if scheme == "https" else shared_server.port)
    runner.environment |= dict.fromkeys(
        ("http_proxy", "HTTPS_PROXY"), f"http://me:p%40ss@127.0.0.1:{proxy.port}"
    )
    options = ("--strict", "--server", f"{scheme}://cache.invalid", "--ca-file", tmp_path / "ca.pem")
    sources = runner.sources("one")
    assert [runner.build(sources, *options)["hits"] for _ in range(2)] == [0, 1]
    assert all("cache.invalid" in line for line, _, _ in proxy.requests)
    assert {headers["Proxy-Authorization"] for _, headers, _ in proxy.requests} == {"Basic bWU6cEBzcw=="}

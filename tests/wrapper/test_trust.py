"""Tokens, OIDC, TLS and proxies, against a real server."""

import json
import ssl

import pytest
import trustme

from testbed.processes import Server, new_token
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


def test_the_token_reaches_only_the_server(runner, each_tool, guarded, project):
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


def test_a_read_only_token_is_quiet(runner, each_tool, guarded, gateway, project):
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


def test_an_open_server_needs_no_exchange(runner, shared_server):
    report = runner.build(runner.sources("one"), "--server", shared_server.url, CACHECLIENT_ID_TOKEN="unused")
    assert (report["transfers"]["uploaded"], report["warnings"], report["notes"]) == (2, [], [])


@pytest.fixture
def tls_gateway(shared_server, open_gateway, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "cache.invalid").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return open_gateway(shared_server.port, context)


def test_https_with_a_private_ca(runner, each_tool, tls_gateway, tmp_path):
    sources = runner.sources("one")
    runner.environment["CACHECLIENT_SERVER"] = tls_gateway.url
    assert "--ca-file" in runner.build(sources)["fault"]
    runner.build(sources, "--strict", "--ca-file", tmp_path / "ca.pem")
    assert runner.build(sources, "--strict", SSL_CERT_FILE=str(tmp_path / "ca.pem"))["hits"] == 1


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

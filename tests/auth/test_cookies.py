"""A browser's cookie reads pages and nothing else, for as long as its token holds."""

from urllib.parse import urlencode

import pytest

from cacheserver.auth.authenticator import Authenticator
from cacheserver.model.errors import UnauthorisedError
from testbed.processes import Server
from tests.auth.signing import SECRET, basic, make_token

ADMIN, ENTRY = make_token(role="admin"), "/cache/p/cpu/main/" + "a" * 40


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cookies")
    (folder / "key").write_bytes(SECRET)
    with Server(folder, "--auth-key-file", folder / "key") as running:
        yield running


def sign_in(server, token=ADMIN, query="", **headers):
    return server.request("POST", f"/sign-in{query}", urlencode({"token": token}), headers)


def test_a_cookie_reads_pages_and_is_no_token(server):
    cookie, *attributes = sign_in(server).headers["Set-Cookie"].split("; ")
    assert attributes[1:] == ["HttpOnly", "SameSite=Lax"]
    for method, path, status in (
        *(("GET", page, 200) for page in ("/", "/api/v1/status")),
        *(("GET", other, 401) for other in ("/metrics", ENTRY)),
        ("PUT", ENTRY, 401),
        *(("POST", f"/api/v1/{route}", 401) for route in ("purge", "tokens", "jobs/p/cpu/main")),
    ):
        assert server.request(method, path, headers={"Cookie": cookie}).status == status, path
    name, _, value = cookie.partition("=")
    assert server.get("/", token=value).status == 401
    assert server.get("/", headers={"Cookie": f"{name}={ADMIN}"}).status == 401


def test_it_is_secure_under_tls(server):
    assert sign_in(server, **{"X-Forwarded-Proto": "https"}).headers["Set-Cookie"].endswith("; Secure")


def test_it_ends_when_its_token_expires(tmp_path):
    (tmp_path / "key").write_bytes(SECRET)
    authenticator = Authenticator(tmp_path / "key")
    token, cookie = authenticator.make_cookie(make_token("p", "main"))
    assert (authenticator.check_cookie(cookie).project, authenticator.check_cookie(cookie).write_globs) == (
        "p",
        (),
    )
    authenticator.clock = lambda: token.expires_at
    with pytest.raises(UnauthorisedError, match="expired at"):
        authenticator.check_cookie(cookie)


@pytest.mark.parametrize(
    ("token", "headers", "status"),
    [
        (ADMIN, {"Origin": "http://127.0.0.1:1"}, 303),
        (ADMIN, {"Origin": "https://other.example"}, 403),
        (ADMIN, {"Origin": "null"}, 403),
        (ADMIN, {"Sec-Fetch-Site": "same-site"}, 403),
        (make_token(role="metrics"), {}, 403),
        ("", {}, 401),
        ("\udcff".encode(errors="surrogateescape"), {}, 401),
    ],
)
def test_only_our_own_form_with_a_token_for_pages_signs_in(server, token, headers, status):
    reply = sign_in(server, token, **headers)
    assert (reply.status, "Set-Cookie" in reply.headers) == (status, status == 303)


def test_signing_in_leads_to_no_other_address(server):
    location = sign_in(server, query="?//other.example/%0D%0AX:+1").headers["Location"]
    assert location == "./?%2F%2Fother.example%2F%0D%0AX%3A+1="


def test_a_program_is_still_asked_for_basic_and_a_browser_is_not(server):
    assert server.get("/").headers["WWW-Authenticate"].startswith("Basic")
    assert server.get("/", headers={"Accept": "text/html"}).headers["WWW-Authenticate"].startswith("Bearer")
    assert server.get("/", headers={"Authorization": basic(ADMIN)}).status == 200

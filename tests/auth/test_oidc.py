import asyncio
import json
import ssl
import tomllib

import pytest
import trustme
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from cacheserver.auth import issuers
from cacheserver.auth.authenticator import Authenticator
from cacheserver.auth.keyring import ROLLOUT_SECONDS, Key, Keyring, format_keyring
from cacheserver.auth.minting import Mint
from cacheserver.auth.rules import parse_rules
from cacheserver.auth.tokens import read_unverified
from cacheserver.model.errors import ForbiddenError, UnauthorisedError, UnavailableError
from tests.auth.issuer import REPOSITORY_ID, LocalIssuer, github, gitlab, private_key
from tests.auth.signing import KEY, SECRET, bearer, hand_signed, plain_authority, segment

MAIN = "refs/heads/main"
PUSH = github("push", MAIN)
QUEUE = "refs/heads/gh-readonly-queue/main/pr-7-0a1b"
DISCOVERY = "/.well-known/openid-configuration"


class Exchange:
    def __init__(self, key_file, clock, issuer, *rules):
        self.clock, self.issuer, self.authenticator = clock, issuer, Authenticator(key_file, clock=clock)
        common = {"provider": "github", "issuer": issuer.url, "repository_id": int(REPOSITORY_ID)}
        self.mint = Mint(
            self.authenticator, {"torch": parse_rules([common | rule for rule in rules or [{}]])}
        )

    async def writes(self, claims, **signing):
        _, text = await self.mint.exchange("torch", self.issuer.id_token(claims, self.clock.now, **signing))
        grant = self.authenticator.check(bearer(text), None)
        assert (grant.project, grant.admin, grant.metrics) == ("torch", False, False)
        return list(grant.write_globs)


@pytest.fixture
def exchange(key_file, clock, issuer):
    return Exchange(key_file, clock, issuer)


async def test_what_a_github_job_writes(exchange):
    carry_the_default_branch = [
        *("pull_request_target", "pull_request", "pull_request_review", "issue_comment", "issues", "fork"),
        *("workflow_run", "check_suite", "repository_dispatch", "merge_group", "release", "dynamic", None),
    ]
    table = [
        *((event, MAIN, []) for event in carry_the_default_branch),
        *((event, MAIN, [MAIN]) for event in ("push", "schedule", "workflow_dispatch")),
        ("push", "refs/heads/fix/ü", ["refs/heads/fix/ü"]),
        ("push", "refs/tags/main", ["refs/tags/main"]),
        ("push", "refs/heads/refs/pull/7/merge", ["refs/heads/refs/pull/7/merge"]),
        ("release", "refs/tags/v1", ["refs/tags/v1"]),
        ("pull_request", "refs/pull/7/merge", ["refs/pull/7"]),
        ("merge_group", QUEUE, [QUEUE]),
        *(("push", ref, []) for ref in ("main", "refs/heads/*", "refs/pull/7/merge", "", None, [MAIN])),
    ]
    assert [(event, ref, await exchange.writes(github(event, ref))) for event, ref, _ in table] == table


async def test_what_a_gitlab_job_writes(key_file, clock, issuer):
    exchange = Exchange(key_file, clock, issuer, {"provider": "gitlab"})
    from_own = [f"refs/merge-requests/from/{REPOSITORY_ID}/main"]
    table = [
        *((gitlab(source, MAIN), [MAIN]) for source in ("push", "schedule", "web")),
        (gitlab("push", MAIN, job_project_id=None), [MAIN]),
        (gitlab("push", "refs/tags/main"), ["refs/tags/main"]),
        (gitlab("push", "refs/heads/fix", ref_protected="false"), []),
        (gitlab("push", MAIN, ref_protected=None), []),
        (gitlab("push", MAIN, project_id="99"), []),
        (gitlab("push", None, ref="main"), []),
        (gitlab("merge_request_event", MAIN), from_own),
        # A fork's main, run in the parent: since GitLab 18.2.2, and before it.
        (gitlab("merge_request_event", MAIN, project_id="99"), ["refs/merge-requests/from/99/main"]),
        (gitlab("merge_request_event", MAIN, job_project_id=None), from_own),
        *((gitlab(source, MAIN), []) for source in ("parent_pipeline", "pipeline", "trigger", "api")),
        (gitlab("external_pull_request_event", MAIN), []),
    ]
    assert [(claims, await exchange.writes(claims)) for claims, _ in table] == table
    with pytest.raises(ForbiddenError, match="repository id '99'"):
        await exchange.writes(gitlab("push", MAIN, project_id="99", job_project_id="99"))
    exchange = Exchange(key_file, clock, issuer, {"provider": "gitlab", "unprotected_refs": True})
    assert await exchange.writes(gitlab("push", "refs/heads/fix", ref_protected="false")) == [
        "refs/heads/fix"
    ]


async def test_rules_narrow_events_and_refs(key_file, clock, issuer):
    rules = {"events": ["push"], "write": ["main"]}, {"events": ["pull_request"]}
    exchange = Exchange(key_file, clock, issuer, *rules)
    assert await exchange.writes(PUSH) == [MAIN]
    assert await exchange.writes(github("push", "refs/heads/fix")) == []
    assert await exchange.writes(github("workflow_dispatch", MAIN)) == []
    assert await exchange.writes(github("pull_request", "refs/pull/7/merge")) == ["refs/pull/7"]


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"repository_id": "1"}, ForbiddenError, "repository id '1'"),
        ({"repository_id": None}, ForbiddenError, "repository id None"),
        ({"aud": "sts.example"}, ForbiddenError, "ask for 'cacheserver'"),
        ({"aud": "cacheserver2"}, ForbiddenError, "audience"),
        ({"aud": None}, ForbiddenError, "audience"),
        ({"iss": None}, ForbiddenError, "issuer"),
        ({"exp": 1_800_000_000 - 61}, UnauthorisedError, "expired"),
        ({"exp": None}, UnauthorisedError, "expired"),
        ({"exp": float("nan")}, UnauthorisedError, "expired"),
        ({"nbf": 1_800_000_000 + 61}, UnauthorisedError, "not valid yet"),
    ],
)
async def test_claims_that_do_not_match(exchange, changes, error, cause):
    with pytest.raises(error, match=cause):
        await exchange.writes(PUSH | changes)


async def test_an_audience_among_several_and_a_little_skew_are_accepted(exchange, clock):
    assert await exchange.writes(PUSH | {"aud": ["x", "cacheserver"], "nbf": clock.now + 30}) == [MAIN]


async def test_forged_id_tokens(exchange, issuer, clock):
    claims = issuer.claims(PUSH, clock.now)
    public = private_key("first").public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    header, _, signature = issuer.id_token(github("pull_request", "refs/pull/7/merge"), clock.now).split(".")
    for forged in (
        issuer.id_token(PUSH, clock.now, key="second", key_id="first"),
        issuer.id_token(PUSH, clock.now, key="second"),
        f"{header}.{segment(claims)}.{signature}",
        f"{segment({'alg': 'none', 'kid': 'first'})}.{segment(claims)}.",
        hand_signed({"alg": "HS256", "kid": "first"}, claims, public),
        f"{header}.{segment([claims])}.{signature}",
        f"{header}.{segment(b'[' * 5000)}.{signature}",
        "\ud800",
    ):
        with pytest.raises(UnauthorisedError):
            await exchange.mint.exchange("torch", forged)


async def test_an_issuer_that_no_rule_names_is_never_called(exchange, clock):
    with LocalIssuer() as other:
        with pytest.raises(ForbiddenError, match="has the issuer"):
            await exchange.mint.exchange("torch", other.id_token(PUSH, clock.now))
        assert other.requests == []


async def test_one_issuer_cannot_speak_for_another_issuers_repository(key_file, clock, issuer):
    with LocalIssuer() as other:
        exchange = Exchange(key_file, clock, issuer, {"repository_id": 1}, {"issuer": other.url})
        with pytest.raises(ForbiddenError, match="repository id"):
            await exchange.writes(PUSH)


async def test_a_job_token_lasts_the_job_and_can_be_revoked(exchange, issuer, clock, key_file):
    id_token = issuer.id_token(PUSH, clock.now)
    token, _ = await exchange.mint.exchange("torch", id_token)
    assert token.expires_at == clock.now + 6 * 3600
    key_file.write_bytes(SECRET + f"\nrevoked {token.id}".encode())
    exchange.authenticator.refresh()
    with pytest.raises(ForbiddenError, match="revoked"):
        await exchange.mint.exchange("torch", id_token)
    assert await exchange.writes(PUSH) == [MAIN]


async def test_job_tokens_move_to_a_new_key_once_other_replicas_have_it(exchange, issuer, clock, key_file):
    new = Key(bytes(range(32)), clock.now)
    key_file.write_bytes(format_keyring(Keyring((KEY, new))))
    exchange.authenticator.refresh()
    for expected in (KEY, new):
        _, text = await exchange.mint.exchange("torch", issuer.id_token(PUSH, clock.now))
        assert read_unverified(text)[1] == expected.id
        clock.now += ROLLOUT_SECONDS


async def test_signing_keys_are_fetched_once_and_refreshed(exchange, issuer, clock):
    await asyncio.gather(*(exchange.writes(PUSH) for _ in range(10)))
    for number in range(10):
        with pytest.raises(UnauthorisedError, match="publishes"):
            await exchange.writes(PUSH, key_id=f"unknown-{number}")
    assert issuer.requests == [DISCOVERY, "/keys"]

    issuer.published = ["first", "second"]
    clock.now += issuers.RETRY_SECONDS
    assert await exchange.writes(PUSH, key="second") == [MAIN]

    issuer.published = ["second"]
    clock.now += issuers.FRESH_SECONDS
    with pytest.raises(UnauthorisedError, match="publishes"):
        await exchange.writes(PUSH, key="first")
    assert len(issuer.requests) == 6


async def test_known_keys_outlast_an_outage_for_a_day(exchange, issuer, clock):
    await exchange.writes(PUSH)
    issuer.answers[DISCOVERY] = (500, b"")
    clock.now += issuers.STALE_SECONDS - 1
    assert await exchange.writes(PUSH) == [MAIN]
    clock.now += 1
    with pytest.raises(UnavailableError, match="answered 500"):
        await exchange.writes(PUSH)
    issuer.answers.clear()
    clock.now += issuers.RETRY_SECONDS
    assert await exchange.writes(PUSH) == [MAIN]


@pytest.mark.parametrize(
    ("path", "status", "body", "cause"),
    [
        (DISCOVERY, 302, b"", "answered 302"),
        (DISCOVERY, 200, b"<html>", "no JSON object"),
        (DISCOVERY, 200, b"[]", "no JSON object"),
        (DISCOVERY, 200, b'{"issuer": "other"}', "calls itself 'other'"),
        ("/keys", 200, b" " * (2 << 20), "more than 1 MiB"),
        ("/keys", 200, b'{"keys": [1, {"kty": "oct", "kid": "first", "k": "AA"}]}', "no RSA signing key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_broken_issuer_is_named(exchange, issuer, path, status, body, cause):
    issuer.answers[path] = (status, body)
    with pytest.raises(UnavailableError, match=cause):
        await exchange.writes(PUSH)


async def test_one_unusable_key_does_not_spoil_the_rest(exchange, issuer):
    listed = json.loads(issuer.answer("/keys")[1])["keys"]
    broken = {"kty": "RSA", "kid": "broken", "n": "", "e": ""}
    issuer.answers["/keys"] = (200, json.dumps({"keys": [broken, *listed]}).encode())
    assert await exchange.writes(PUSH) == [MAIN]


async def test_a_hanging_issuer_is_given_up_on(exchange, issuer, monkeypatch):
    monkeypatch.setattr(issuers, "FETCH_SECONDS", 0.05)
    issuer.delay = 2
    with pytest.raises(UnavailableError, match="no answer"):
        await exchange.writes(PUSH)


async def test_an_issuers_certificate_is_checked(key_file, clock):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with LocalIssuer(context) as issuer, pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        await Exchange(key_file, clock, issuer).writes(PUSH)


async def test_an_issuer_s_private_ca_may_be_as_plain_as_openssl_makes_it(
    key_file, clock, tmp_path, monkeypatch
):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority, certificate = plain_authority(tmp_path)
    context.load_cert_chain(certificate)
    (tmp_path / "ca.der").write_bytes(ssl.PEM_cert_to_DER_cert(authority.read_text()))
    with LocalIssuer(context) as issuer:
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        assert await Exchange(key_file, clock, issuer).writes(PUSH)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.der"))
        with pytest.raises(UnavailableError, match=r"SSL_CERT_FILE: .*ca.der holds no PEM certificate"):
            await Exchange(key_file, clock, issuer).writes(PUSH)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("repository_id = 1", "provider must be"),
        ('provider = "github"', "repository_id must be the number"),
        ('provider = "github"\nrepository_id = "pytorch/pytorch"', "not its name"),
        ('provider = "github"\nrepository_id = true', "repository_id must be"),
        *(
            (f'provider = "github"\nrepository_id = 1\n{line}', cause)
            for line, cause in (
                ("repo = 1", "unknown setting 'repo'"),
                ('issuer = "http://issuer.invalid"', "https://"),
                ('issuer = "issuer.invalid"', "https://"),
                ('events = ["pull_request_target"]', "'pull_request_target' cannot write"),
                ("events = 1", "list of texts"),
                ('write = ["a b"]', "bad ref glob"),
                ('audience = ""', "audience must be text"),
                ("unprotected_refs = true", "GitLab only"),
                ('ttl = "1y"', "between 1s and 7d"),
                ('ttl = "soon"', "not a duration"),
            )
        ),
    ],
)
def test_a_bad_rule_says_what_is_accepted(lines, cause):
    with pytest.raises(ValueError, match=cause):
        parse_rules(tomllib.loads(f"[[oidc]]\n{lines}")["oidc"])


def test_the_hosted_issuers_are_the_defaults():
    rules = parse_rules([{"provider": name, "repository_id": 1} for name in ("GitHub", "gitlab")])
    assert [rule.issuer for rule in rules] == [
        "https://token.actions.githubusercontent.com",
        "https://gitlab.com",
    ]

import os
import threading

import pytest

from cacheserver.auth import authenticator as gate_module
from cacheserver.auth.authenticator import Authenticator
from cacheserver.auth.grants import Grant, normalise_glob
from cacheserver.auth.keyring import parse_keyring
from cacheserver.auth.minting import Mint
from cacheserver.model.errors import ForbiddenError, SetupError, UnauthorisedError
from cacheserver.model.records import covers
from cacheserver.protocol.scopes import Scope, SpellingError
from tests.auth.signing import (
    ADMIN,
    HEADER,
    SECRET,
    basic,
    bearer,
    hand_signed,
    id_of,
    invalid_tokens,
    make_token,
)

NEW_SECRET = b"5e" * 8 + b"0123456789abcdef" * 3
PULL = "refs/pull/7"


@pytest.fixture
def authenticator(key_file, clock):
    return Authenticator(key_file, frozenset({"open"}), clock)


@pytest.mark.parametrize(
    ("glob", "writes", "does_not"),
    [
        ("main", ["refs/heads/main"], ["refs/heads/Main", "refs/heads/main2", "refs/heads/main/x"]),
        ("*", ["refs/heads/main", "refs/heads/a/b"], ["refs/pull/1", "refs/tags/v1"]),
        ("refs/*", ["refs/heads/main", "refs/pull/1", "refs/tags/v1"], []),
        ("release/*", ["refs/heads/release/2.4/rc"], ["refs/heads/release", "refs/heads/x/release/1"]),
        ("v1.*", ["refs/heads/v1.2"], ["refs/heads/v112", "refs/tags/v1.2"]),
        ("refs/pull/*", ["refs/pull/1"], ["refs/heads/refs/pull/1", "refs/heads/main"]),
        ("refs/pull/*/merge", ["refs/pull/1"], ["refs/heads/main"]),
        ("refs/pull/1/head", ["refs/pull/1"], ["refs/pull/12"]),
        ("fix/merge", ["refs/heads/fix/merge"], ["refs/heads/fix"]),
        ("*main", ["refs/heads/main"], ["refs/pull/1/main"]),
        ("c++(ü)|$", ["refs/heads/c++(ü)|$"], ["refs/heads/cü"]),
    ],
)
def test_globs(glob, writes, does_not):
    grant = Grant(project="torch", write_globs=(normalise_glob(glob),))
    assert [ref for ref in writes + does_not if grant.writes(Scope("torch", "12.4", ref))] == writes
    assert not grant.writes(Scope("torch2", "12.4", writes[0]))


@pytest.mark.parametrize("glob", ["", "mai?", "[a-z]*", "a b", "a/../*", "*/", "a~20b", "/*"])
def test_a_glob_that_could_match_no_ref_is_refused(glob):
    with pytest.raises(SpellingError, match="bad ref glob"):
        normalise_glob(glob)


def test_an_id_covers_itself_and_its_children():
    writers = ["0123456789ab", "0123456789ab.00000001", "0123456789ab.00000002", "0123456789ac", ""]
    assert [covers("0123456789ab", writer) for writer in writers] == [True, True, True, False, False]
    assert [covers("0123456789ab.00000001", writer) for writer in writers] == [
        False,
        True,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize("spell", [bearer, basic, lambda token: basic(token, ""), "bearer  {} ".format])
def test_a_token_works_as_bearer_and_as_password(authenticator, clock, spell):
    token = make_token("torch", "main", now=clock.now)
    grant = authenticator.check(spell(token), "torch")
    assert (grant.project, grant.writer, grant.admin, grant.metrics) == ("torch", id_of(token), False, False)
    assert [grant.reads(project) for project in ("torch", "open", "other")] == [True, True, False]


def test_the_model_of_the_invalid_tokens_is_valid(key_file):
    assert Authenticator(key_file).check(bearer(hand_signed(HEADER, ADMIN)), None).admin


@pytest.mark.parametrize("name", invalid_tokens())
def test_an_invalid_token_is_refused_even_where_none_is_needed(key_file, name):
    token = invalid_tokens()[name]
    with pytest.raises(UnauthorisedError) as refusal:
        Authenticator(key_file, frozenset({"open"})).check(bearer(token), "open")
    assert token[-20:] not in str(refusal.value)


@pytest.mark.parametrize(
    "header", ["Basic !!!", "Basic /w==", "Basic é", "Digest x", "Bearer \udcff.a.b", "x"]
)
def test_a_malformed_header_is_refused(authenticator, header):
    with pytest.raises(UnauthorisedError):
        authenticator.check(header, "torch")


@pytest.mark.parametrize("header", [None, "", "Bearer", "Bearer ", basic("")])
def test_without_a_token_only_an_anonymous_project_is_read(authenticator, header):
    grant = authenticator.check(header, "open")
    assert [grant.reads("open"), grant.reads("torch"), grant.metrics] == [True, False, False]
    assert not grant.writes(Scope("open", "cpu", PULL))
    for project in ("torch", None):
        with pytest.raises(UnauthorisedError, match="a token is needed"):
            authenticator.check(header, project)


def test_without_a_key_file_everyone_is_an_admin():
    assert Authenticator(None).check("Bearer left over", None) == Grant(admin=True, metrics=True)


def test_a_remembered_token_still_expires(authenticator, clock):
    header = bearer(make_token("torch", ttl=60, now=clock.now))
    clock.now += 59
    assert authenticator.check(header, "torch") is authenticator.check(header, "torch")
    clock.now += 1
    with pytest.raises(UnauthorisedError, match="expired at 2027-01-15 08:01:00 UTC"):
        authenticator.check(header, "torch")


def test_remembered_headers_are_bounded(authenticator, clock, monkeypatch):
    monkeypatch.setattr(gate_module, "_MAX_REMEMBERED_BYTES", 20_000)
    token = make_token("torch", now=clock.now)
    for user in range(200):
        assert authenticator.check(basic(token, user), "torch").reads("torch")
    assert len(authenticator._remembered) < 20


def test_keys_rotate_without_a_gap(authenticator, key_file, clock):
    old = bearer(make_token("torch", now=clock.now))
    new = bearer(make_token("torch", now=clock.now, key=parse_keyring(NEW_SECRET).keys[0]))
    key_file.write_bytes(SECRET + b"\n" + NEW_SECRET)
    assert authenticator.check(new, "torch").reads("torch")  # With no refresh in between.
    assert authenticator.check(old, "torch").reads("torch")
    key_file.write_bytes(NEW_SECRET)
    authenticator.refresh()
    assert authenticator.check(new, "torch").reads("torch")
    with pytest.raises(UnauthorisedError, match="retired"):
        authenticator.check(old, "torch")


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b""), lambda path: path.unlink()])
def test_a_bad_key_file_changes_nothing_and_is_reported_once(authenticator, key_file, clock, caplog, damage):
    damage(key_file)
    authenticator.refresh()
    authenticator.refresh()
    assert authenticator.check(bearer(make_token("torch", now=clock.now)), "torch").reads("torch")
    assert ["stay in use" in message for message in caplog.messages] == [True]
    with pytest.raises(SetupError, match=str(key_file)):
        Authenticator(key_file)


def test_a_key_from_a_pipe_is_read_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(SECRET,)).start()
    authenticator = Authenticator(tmp_path / "pipe")
    authenticator.refresh()
    assert authenticator.check(bearer(make_token("torch")), "torch").reads("torch")


def derive(authenticator, parent, ref=PULL, ttl=600, project="torch"):
    return Mint(authenticator, {}).derive(bearer(parent), project, ref, ttl)[1]


def test_a_derived_token_neither_outranks_nor_outlives_its_parent(authenticator, clock):
    child = derive(authenticator, make_token(role="admin", ttl=100, now=clock.now))
    grandchild = derive(authenticator, child, ttl=9999)
    assert authenticator.check(bearer(grandchild), None) == Grant(
        False, False, "torch", id_of(child), (PULL,), frozenset({"open"}), expires_at=int(clock.now) + 100
    )
    for wider in ({"ref": "refs/pull/8"}, {"ref": "refs/heads/main"}, {"project": "open"}):
        with pytest.raises(ForbiddenError):
            derive(authenticator, child, **wider)
    clock.now += 100
    with pytest.raises(UnauthorisedError, match="expired"):
        authenticator.check(bearer(grandchild), None)


def test_revoking_reaches_children_but_not_siblings_or_parents(authenticator, key_file, clock):
    parent, other = (make_token("torch", "refs/pull/*", now=clock.now) for _ in range(2))
    family = [parent, derive(authenticator, parent), derive(authenticator, parent), other]

    def valid(token):
        try:
            return authenticator.check(bearer(token), "torch").reads("torch")
        except UnauthorisedError as error:
            assert "is revoked" in str(error)
            return False

    for revoked, expected in ((family[1], [True, False, True, True]), (parent, [False, False, False, True])):
        key_file.write_bytes(SECRET + f"\nrevoked {id_of(revoked)}  # leaked".encode())
        authenticator.refresh()
        assert list(map(valid, family)) == expected


def test_a_child_ends_with_its_parents_key(authenticator, key_file, clock):
    key_file.write_bytes(SECRET + b"\n" + NEW_SECRET)
    authenticator.refresh()
    child = derive(authenticator, make_token("torch", PULL, now=clock.now))
    key_file.write_bytes(NEW_SECRET)
    authenticator.refresh()
    with pytest.raises(UnauthorisedError, match="retired"):
        authenticator.check(bearer(child), "torch")

import json

import pytest

from cacheserver.protocol.claims import BUSY, ENDED, FREE, LEASE_SECONDS, YOURS
from cacheserver.replica import claims as module
from cacheserver.replica.claims import Claims
from testbed.processes import new_token
from tests.bucket.fakes import Clock
from tests.bucket.replicas import PROJECTS

MAIN, PULL, OTHER = map(PROJECTS.chain_of_prefix, ("p/cpu/main", "p/cpu/refs/pull/1", "q/cpu/main"))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def claims(clock):
    return Claims(clock)


def test_a_claim_is_seen_along_the_chain_only(claims):
    assert [claims.take(chain, "a", str(job), "") for job, chain in enumerate((MAIN, PULL, OTHER))] == [
        YOURS,
        BUSY,
        YOURS,
    ]
    assert [claims.take(chain, "b", str(job), "") for job, chain in enumerate((PULL, MAIN))] == [YOURS, YOURS]
    claims.end(PULL, "b", "0", "")
    assert (claims.state(PULL, "b"), claims.state(MAIN, "b")) == (ENDED, BUSY)


def test_a_claim_lasts_while_it_is_renewed_and_only_its_holder_ends_it(claims, clock):
    for _ in range(600):
        assert (claims.take(MAIN, "a", "one", "w"), claims.take(MAIN, "a", "two", "w")) == (YOURS, BUSY)
        clock.now += 1
    claims.end(MAIN, "a", "two", "w")
    claims.end(MAIN, "a", "one", "another token")
    assert claims.state(MAIN, "a") == BUSY
    clock.now += LEASE_SECONDS
    assert claims.take(MAIN, "a", "two", "w") == YOURS
    claims.end(MAIN, "a", "two", "w")
    assert claims.take(MAIN, "a", "one", "w") == ENDED
    clock.now += 61
    assert claims.take(MAIN, "a", "one", "w") == YOURS


def test_a_token_and_those_derived_from_it_hold_a_bounded_number(claims, clock, monkeypatch):
    monkeypatch.setattr(module, "MAX_PER_TOKEN", 2)
    writers = "root", "root.1", "root.2", "other"
    assert [claims.take(MAIN, writer, "job", writer) for writer in writers] == [YOURS, YOURS, FREE, YOURS]
    clock.now += LEASE_SECONDS
    assert claims.take(MAIN, "more", "job", "root") == YOURS


def test_only_a_token_that_may_store_claims(start_server, tmp_path):
    reader, writer = (
        new_token(tmp_path / "key", "--project", "p", *more) for more in ([], ["--write", "main"])
    )
    server = start_server("--auth-key-file", tmp_path / "key")

    def post(token, **body):
        return server.request("POST", "/api/v1/claims/p/cpu/main", json.dumps(body), token=token)

    answers = [post(token, job=token[-9:], take=["a"]) for token in (reader, writer, reader)]
    assert [json.loads(each.body)["a"] for each in answers] == [FREE, YOURS, BUSY]
    assert post(None, job="j").status == 401
    assert [
        post(writer, **body).status for body in ({}, {"job": "j", "take": [1]}, {"job": "j", "end": "a"})
    ] == [400] * 3

"""A pipeline run's scope: who may write it, what it reads, and how long it lasts."""

import json
from types import SimpleNamespace

import pytest

from cacheserver.auth.grants import Grant
from cacheserver.model.records import version_at
from cacheserver.protocol.scopes import Scope, run_ref
from cacheserver.replica.reading import Reader
from cacheserver.settings.projects import Project, Projects
from testbed.entries import ccache_key
from tests.auth.issuer import REPOSITORY_ID, LocalIssuer, github, gitlab

MAIN, PULL = "refs/heads/main", "refs/pull/1"


@pytest.mark.parametrize(
    ("globs", "ref", "may"),
    [
        ([MAIN], run_ref("7", MAIN), True),
        ([MAIN], run_ref("7", PULL), False),
        (["refs/pull/*"], run_ref("7", MAIN), False),
        (["refs/pull/*"], run_ref("pull/1", MAIN), False),
        (["refs/pull/*"], "refs/runs/pull/1/heads/main", False),
        ([run_ref("7", MAIN)], run_ref("7", MAIN), True),
        ([run_ref("7", MAIN)], run_ref("8", MAIN), False),
        ([run_ref("7", MAIN)], MAIN, False),
        ([], run_ref("7", MAIN), False),
    ],
)
def test_a_stored_token_writes_the_runs_of_its_refs(globs, ref, may):
    assert Grant(project="app", write_globs=tuple(globs)).writes(Scope("app", "cpu", ref)) == may


def test_an_oidc_token_and_its_children_write_their_own_run_alone(start_server, tmp_path):
    with LocalIssuer() as issuer:
        rule = '[[projects.app.oidc]]\nprovider = "{}"\nrepository_id = {}\nissuer = "{}"\naudience = "{}"\n'
        rules = [rule.format(name, REPOSITORY_ID, issuer.url, name) for name in ("github", "gitlab")]
        (tmp_path / "config.toml").write_text("".join(rules))
        (tmp_path / "key").write_text("0123456789abcdef" * 4)
        server = start_server("--auth-key-file", tmp_path / "key", "--config", tmp_path / "config.toml")

        def post(path, token=None, **body):
            return server.request("POST", path, json.dumps({"project": "app", **body}), token=token)

        def exchange(claims):
            return json.loads(post("/api/v1/tokens/exchange", id_token=issuer.id_token(claims)).body)["token"]

        def writes(token):
            paths = [f"/cache/app/cpu/{run_ref(run, MAIN)}/{ccache_key(1)}" for run in ("7", "8")]
            return [server.put(path, b"entry", token=token).status == 201 for path in paths]

        token = exchange(github("push", MAIN, aud="github"))
        child = json.loads(post("/api/v1/tokens", token, ref=MAIN).body)["token"]
        assert writes(token) == writes(child) == [True, False]
        assert post("/api/v1/tokens", token, ref=run_ref("8", MAIN)).status == 403
        assert writes(exchange(gitlab("push", MAIN, aud="gitlab", pipeline_id="8"))) == [False, True]
        assert writes(exchange(github("push", MAIN, aud="github", run_id=None))) == [False, False]
        assert writes(exchange(github("pull_request_target", MAIN, aud="github"))) == [False, False]


def test_a_run_reads_only_itself_and_for_two_days():
    projects, now = Projects({}, Project()), 1e9
    chain = projects.chain_of_prefix(f"app/cpu,base=dev/{run_ref('7', MAIN)}")
    assert [scope.ref for scope in chain.scopes] == [run_ref("7", MAIN)]
    assert chain.long_lived == (False,)
    found = SimpleNamespace(record=SimpleNamespace(version=version_at(now)))
    store = SimpleNamespace(recall=None, is_empty=None)
    reader = Reader(store, None, None, None, None, lambda: now)
    now += 47 * 3600
    assert reader.locate(chain, (found,))
    now += 2 * 3600
    assert reader.locate(chain, (found,)) is None
    assert reader.locate(projects.chain_of_prefix("app/cpu/main"), (found,))

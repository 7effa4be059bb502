"""Traffic at chosen times, as the cache would report it."""

from cacheserver.model.records import Kind
from cacheserver.model.uses import Chain, Use
from cacheserver.protocol.scopes import Scope
from cacheserver.status.history import History
from cacheserver.status.jobs import read_job
from cacheserver.status.report import Query, build_report

NOON = 1_800_014_400  # A UTC noon.
MAIN = Scope("torch", "12.4", "refs/heads/main")


def pull(number, project="torch"):
    return Scope(project, "12.4", f"refs/pull/{number}")


def chain(scope):
    return Chain((scope,), (bytes(16),), ("own",), "branch", (scope.ref.startswith("refs/heads/"),))


def build(history, now, scope, hits=0, misses=0, compile_ms=1000, kind=Kind.RESULT):
    history.hits([Use(now, chain(scope), "ccache", "key", kind, bytes(32), 1, 1, compile_ms)] * hits)
    history.missed(now, chain(scope), "ccache", kind, misses)


def job(now=NOON, scope=MAIN, may_write=True, **body):
    return read_job(now, scope, body, may_write=may_write)


def open_history(folder, max_bytes=1 << 20):
    return History(folder / "history", folder / "jobs", max_bytes)


def report(history, now=NOON, storage=None, **query):
    return build_report(history.snapshot(), Query(**query), now, storage)


def figures(row):
    return row["hits"], row["misses"], row["seconds_saved"]

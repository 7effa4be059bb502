"""What each released version stored goes on opening. An archive here is never changed.

Each has a data directory and a bucket that hold what is in `entries`, after key 5 was deleted and
key 6 purged; a trace in which each entry was stored and hit; and a key file with a token for project p.
`history/` has the status page's files of each later format.
"""

import json
import zipfile
from pathlib import Path

import pytest

from cacheserver.remote.catch_up import follower
from cacheserver.status.page import Viewer, render_page
from testbed.builds import run
from testbed.entries import ac_key
from testbed.tools import SCRIPTS
from tests.bucket.fakes import Clock, FakeBucket, FakeStore
from tests.bucket.replicas import Stepped
from tests.status.events import open_history, report

GONE = [ac_key(5), ac_key(6)]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path / "stored")
    return tmp_path / "stored"


def files(folder):
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items()}


def test_the_data_directory_trace_and_token(stored, start_server):
    entries, token = files(stored / "entries"), (stored / "token").read_text().strip()
    (row,) = json.loads(
        run([SCRIPTS / "cacheserver", "tune", stored / "data", "--json", "--policy=lru", "--size=1G"])
    )
    assert row["requests"] > row["misses"] > 0
    server = start_server("--auth-key-file", stored / "key", name="stored")
    assert {key: server.get(f"/cache/p/cpu/main/{key}", token=token).body for key in entries} == entries
    assert [server.get(f"/cache/p/cpu/main/{key}", token=token).status for key in GONE] == [404, 404]
    assert (len(entries), "WARNING" in server.log, "ERROR" in server.log) == (4, False, False)


@pytest.mark.parametrize("by_checkpoint", [False, True])
async def test_the_bucket(stored, tmp_path, monkeypatch, by_checkpoint):
    monkeypatch.setattr(follower, "_WORTH_A_CHECKPOINT", 1 if by_checkpoint else 99)
    bucket, entries = FakeBucket(Clock()), files(stored / "entries")
    for name, data in files(stored / "bucket").items():
        bucket.land(name, data)
    replica = await Stepped(tmp_path / "new", FakeStore(bucket)).start()
    try:
        await replica.follow()
        assert any("/packs/" in name for _, name in replica.objects.requests) != by_checkpoint
        assert {key: await replica.get(key) for key in [*entries, *GONE]} == entries | dict.fromkeys(GONE)
    finally:
        await replica.kill()


@pytest.mark.parametrize(
    ("archive", "names", "lost"),
    [("0.1.0.zip", ["linux"], 0), ("history/2.zip", ["saved", "journalled"], 18)],
)
async def test_the_history_and_its_jobs(tmp_path, archive, names, lost):
    with zipfile.ZipFile(Path(__file__).parent / archive) as opened:
        opened.extractall(tmp_path)
    for _ in ("as it was stored", "as this version has saved it"):
        history = open_history(tmp_path / "data")
        jobs = [each.whole() for each in history.jobs.kept]
        found = report(history, jobs[0].ended_at)
        assert ([job.name for job in jobs], found["lost"]["seconds"]) == (names, lost)
        assert [(row["project"], row["ref"]) for row in found["scopes"]] == [("p", "refs/heads/main")]
        for job in jobs:
            page = render_page(report(history, job=job.id), Viewer("http://cache"))
            assert ("header version.h" in page and "slow.c" in page) == bool(lost)
        await history.save()
    assert not (tmp_path / "data/history.jobs").exists()

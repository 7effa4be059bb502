"""What each released version stored goes on opening. An archive here is never changed.

Each has a data directory and a bucket that hold what is in `entries`, after key 5 was deleted and
key 6 purged; a trace in which each entry was stored and hit; and a key file with a token for project p.
"""

import json
import zipfile
from pathlib import Path

import pytest

from cacheserver.remote import follower
from cacheserver.status.history import History
from cacheserver.status.jobs import restore_job
from testbed.builds import run
from testbed.entries import ac_key
from testbed.tools import SCRIPTS
from tests.bucket.fakes import Clock, FakeBucket, FakeStore
from tests.bucket.replicas import Stepped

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


def test_the_history_of_the_first_release(tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "0.1.0.zip") as archive:
        path = Path(archive.extract("data/history", tmp_path))
    table, (job,) = History(path, 1 << 20).snapshot()
    assert (list(table), job.name, job.hits) == ([("p", "cpu", "refs/heads/main")], "linux", 3)
    assert restore_job(job.as_mapping()) == job

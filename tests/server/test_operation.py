"""What an operator meets first: the data directory's modes, and the commands that call a server."""

import stat
import subprocess

import pytest

from testbed.entries import ac_key
from testbed.processes import free_port
from testbed.tools import SCRIPTS


def cacheserver(*arguments):
    return subprocess.run([SCRIPTS / "cacheserver", *arguments], capture_output=True, text=True)


def is_open(path):
    return bool(stat.S_IMODE(path.stat().st_mode) & 0o077)


def test_no_other_user_reads_the_data_directory_new_or_old(start_server):
    server = start_server(umask=0o022)
    for body in (b"small", bytes(2 << 20)):
        assert server.put(f"/{ac_key(len(body))}", body).status == 201
    server.request("POST", "/api/v1/jobs/p/cpu/main", b"{}")
    assert server.stop() == 0
    assert [path for path in (server.data, *server.data.rglob("*")) if is_open(path)] == []

    for foreign in ([], [server.data / "notes"]):
        for path in foreign:
            path.mkdir()
        for path in (server.data, *server.data.iterdir()):
            path.chmod(0o755)
        server.start().kill()
        still_open = [path for path in (*server.data.iterdir(), server.data) if is_open(path)]
        assert still_open == (foreign and [*foreign, server.data])


@pytest.fixture
def config(tmp_path):
    (tmp_path / "key").write_text("0123456789abcdef" * 4)
    port = free_port()
    (tmp_path / "server.toml").write_text(f'listen = "127.0.0.1:{port}"\nauth_key_file = "key"\n')
    return tmp_path / "server.toml", port


def test_purge_and_status_need_only_the_server_s_config_and_a_mistyped_project_fails(start_server, config):
    path, port = config
    server = start_server("--config", path, port=port)
    token = cacheserver("token", "--config", path, "--admin").stdout.strip()
    assert server.put(f"/cache/torch/cpu/main/{ac_key(0)}", b"x", token=token).status == 201
    assert "1 blob" in cacheserver("status", "--config", path).stdout
    assert "401" in cacheserver("status", "--config", path, "--server", server.url).stderr

    mistyped = cacheserver("purge", "--config", path, "--project", "troch")
    assert (mistyped.returncode, "project troch: did you mean torch?" in mistyped.stderr) == (1, True)
    assert (
        "Nothing matches"
        in cacheserver("purge", "--config", path, "--project", "torch", "--ref", "mian").stdout
    )
    assert "Purged 1 entry" in cacheserver("purge", "--config", path, "--project", "torch").stdout

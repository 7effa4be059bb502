import subprocess

import pytest

from cacheserver.model.errors import SetupError
from cacheserver.protocol.units import parse_duration, parse_size
from cacheserver.settings import sources
from testbed.tools import SCRIPTS

TOML = """
disk_size = "3 GiB"
memory-size = 1000
data_dir = "here"
[projects."Owner.Repo"]
default_branch = "master"
"""


def load(tmp_path, text, flags=None, environ=None):
    path = tmp_path / "config.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return sources.load(flags or {}, environ or {}, path)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("10G", 10 << 30),
        ("10 GiB", 10 << 30),
        ("10Gi", 10 << 30),
        ("500mb", 500_000_000),
        ("1.5k", 1536),
        ("7", 7),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


def test_durations():
    assert [parse_duration(text) for text in ("90", "2m", "1.5 h", "30 days")] == [90, 120, 5400, 2_592_000]


def test_a_flag_wins_over_a_variable_and_a_variable_over_the_file(tmp_path):
    environ = {"CACHESERVER_DISK_SIZE": "2G", "CACHESERVER_MEMORY_SIZE": ""}
    assert load(tmp_path, TOML, {"disk_size": "1G"}, environ).disk_size == 1 << 30
    assert load(tmp_path, TOML, {}, environ).disk_size == 2 << 30
    settings = load(tmp_path, TOML)
    assert (settings.disk_size, settings.memory_size, settings.data_dir) == (3 << 30, 1000, tmp_path / "here")
    assert settings.projects["owner.repo"].default_ref == "refs/heads/master"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert load(tmp_path, TOML.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, TOML)


@pytest.mark.parametrize(
    ("text", "flags", "environ", "message"),
    [
        ("", {"disk_size": "big"}, {}, "--disk-size: 'big' is not a size.*10 GiB"),
        ("", {"disk_size": "10"}, {}, "--disk-size: .*give a unit"),
        ("", {}, {"CACHESERVER_EVICTION": "mru"}, "CACHESERVER_EVICTION: .*one of .*lru"),
        ("", {"listen": "8080:host"}, {}, "--listen: .*HOST:PORT"),
        ("", {"s3_url": "bucket"}, {}, "--s3-url: .*s3://BUCKET"),
        ("", {"s3_url": "s3://b--usw2-az1--x-s3/p"}, {}, "--s3-url: .*directory bucket.*general purpose"),
        ("", {"s3_endpoint": "http://127.0.0.1:1"}, {}, "--s3-endpoint needs --s3-url"),
        ("s3_ttl = 'soon'", {}, {}, "s3_ttl in .*config.toml: .*30d"),
        ("disk_sise = 1", {}, {}, "did you mean disk_size"),
        ("disk_size = 10G", {}, {}, "is not TOML.*line 1"),
        ("[projects.a]\nanonymous_read = 'no'", {}, {}, "projects.a.anonymous_read: .*true or false"),
        ("[projects.a.b]\ndefault_branch = 'x'", {}, {}, r'\[projects."a.b"\]'),
    ],
)
def test_a_wrong_setting_names_itself_and_what_is_accepted(tmp_path, text, flags, environ, message):
    with pytest.raises(SetupError, match=message):
        load(tmp_path, text, flags, environ)


def test_a_misspelt_variable_is_pointed_out_and_those_of_kubernetes_are_not():
    environ = dict.fromkeys(["CACHESERVER_DISKSIZE", "CACHESERVER_PORT", "CACHESERVER_SERVICE_HOST"], "1")
    (hint,) = sources.misspelt_variables(environ)
    assert "did you mean CACHESERVER_DISK_SIZE" in hint


def test_the_command_reports_a_wrong_setting_in_one_line():
    done = subprocess.run(
        [SCRIPTS / "cacheserver", "serve", "--disk-size", "x"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)

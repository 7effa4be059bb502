import stat
import subprocess
import time

import pytest
from click.testing import CliRunner

from cacheserver.auth.authenticator import Authenticator
from cacheserver.auth.keyfile import read_keyring
from cacheserver.auth.tokens import read_unverified
from cacheserver.cli.token import command
from cacheserver.model.errors import SetupError
from testbed.tools import SCRIPTS
from tests.auth.signing import SECRET, bearer, id_of, make_token


@pytest.fixture
def run(key_file):
    def invoke(*arguments, **options):
        environment = {"CACHESERVER_AUTH_KEY_FILE": str(key_file)}
        return CliRunner(env=environment).invoke(command, list(map(str, arguments)), **options)

    return invoke


def test_the_installed_command_prints_the_token_alone(key_file):
    words = ["--project", "Torch", "--write", "main", "--write", "refs/pull/*/merge"]
    made = subprocess.run(
        [SCRIPTS / "cacheserver", "token", "--auth-key-file", key_file, *words],
        capture_output=True,
        text=True,
    )
    (token,) = made.stdout.splitlines()
    assert (made.returncode, made.stderr) == (0, "")
    grant = Authenticator(key_file).check(bearer(token), None)
    assert (grant.project, grant.write_globs) == ("torch", ("refs/heads/main", "refs/pull/*"))
    assert read_unverified(token)[0].expires_at == pytest.approx(time.time() + 90 * 86400, abs=300)


@pytest.mark.parametrize(
    ("words", "rights"),
    [
        (["--admin"], (True, True, True)),
        (["--metrics"], (False, True, False)),
        (["--project", "torch"], (False, False, True)),
    ],
)
def test_roles(run, key_file, words, rights):
    grant = Authenticator(key_file).check(bearer(run(*words).stdout), None)
    assert (grant.admin, grant.metrics, grant.reads("torch"), grant.write_globs) == (*rights, ())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "exactly one of"),
        (["--admin", "--project", "torch"], "exactly one of"),
        (["--admin", "--write", "main"], "--write goes with --project"),
        (["--project", "pytorch/pytorch"], "such as pytorch.pytorch"),
        (["--project", "torch", "--write", "a b"], "bad ref glob"),
        (["--admin", "--ttl", "soon"], "not a duration"),
        (["--admin", "--ttl", "0"], "more than 0s"),
        (["--admin", "--ttl", "9999y"], "at most 100y"),
        (["--project", "torch", *(f"--write=branch-{number}" for number in range(200))], "fewer --write"),
        (["--admin", "--auth-key-file", "no-such-file"], "token new-key"),
        (["--admin", "new-key"], "--admin is for making a token"),
        (["retire-keys"], "one key only"),
        (["revoke", "12345"], "give a token, or the id"),
        (["show", "junk"], "not a cacheserver token"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(run, key_file, words, cause):
    result = run(*words)
    assert (result.exit_code != 0, result.stdout) == (True, "")
    assert cause in (str(result.exception) if isinstance(result.exception, SetupError) else result.stderr)
    assert key_file.read_bytes() == SECRET + b"\n"


def test_the_servers_config_file_names_the_key_file_unless_a_flag_or_variable_does(run, key_file, tmp_path):
    (config := tmp_path / "server.toml").write_text('auth_key_file = "other"\n')
    no_variable = {"CACHESERVER_AUTH_KEY_FILE": None}
    assert run("new-key", "--config", config, env=no_variable).exit_code == 0
    for words, variables, signer in (
        (["--config", config], no_variable, tmp_path / "other"),
        ([], no_variable | {"CACHESERVER_CONFIG": str(config)}, tmp_path / "other"),
        (["--config", config], {}, key_file),
        (["--config", config, "--auth-key-file", key_file], no_variable, key_file),
    ):
        assert Authenticator(signer).check(bearer(run("--admin", *words, env=variables).stdout), None).admin
    assert "--auth-key-file" in run("--admin", env=no_variable).stderr


def test_a_new_key_file_is_private(run, tmp_path):
    for words in (
        ["new-key", "--auth-key-file", tmp_path / "a"],
        ["--auth-key-file", tmp_path / "b", "new-key"],
    ):
        assert run(*words).exit_code == 0
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in "ab"] == [0o600, 0o600]
    assert read_keyring(tmp_path / "a") != read_keyring(tmp_path / "b")


def test_rotation_from_a_plain_secret_keeps_the_mode_and_a_link(run, key_file, tmp_path):
    key_file.rename(tmp_path / "real")
    key_file.symlink_to(tmp_path / "real")
    key_file.chmod(0o640)
    old = run("--admin").stdout
    run("new-key")
    new = run("--admin").stdout
    assert [run("show", token).exit_code for token in (old, new)] == [0, 0]
    run("retire-keys")
    assert [run("show", token).exit_code for token in (old, new)] == [1, 0]
    assert (key_file.is_symlink(), stat.S_IMODE(key_file.stat().st_mode)) == (True, 0o640)


def test_show_and_revoke(run):
    first, second, third = (make_token("torch", "main") for _ in range(3))
    shown = run("show", input=f"{first}\r\n".encode("utf-16")).stdout
    assert f"id       {id_of(first)}\nreads    torch\nwrites   refs/heads/main\n" in shown
    assert shown.endswith("valid    yes\n")
    assert first not in shown + run("revoke", first).output
    run("revoke", id_of(second).upper())
    assert ["is revoked" in run("show", token).stdout for token in (first, second, third)] == [
        True,
        True,
        False,
    ]

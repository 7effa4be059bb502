import pytest

from cacheclient.context.checkout import find_checkout
from cacheclient.context.options import SETTINGS, flag, resolve, variable
from cacheclient.errors import UsageError
from cacheclient.server.credentials import take_credentials
from testbed.tools import ROOT


def test_the_manual_lists_exactly_the_declared_options():
    rows = [
        f"| `{f'{flag(name)} {setting.placeholder}'.strip()}` | `{variable(name)}` | {setting.help} |"
        for name, setting in SETTINGS.items()
    ]
    manual = (ROOT / "docs/wrapper.md").read_text().splitlines()
    assert [line for line in manual if line.startswith("| `--")] == rows


def test_a_flag_wins_over_a_variable_and_empty_is_unset():
    environ = {"CACHECLIENT_CUDA": "cu124", "CACHECLIENT_BASE": "dev", "CACHECLIENT_STRICT": "True "}
    options = resolve({"cuda": "12.6.1", "base": "", "branch": ""}, environ | {"CACHECLIENT_SHARE_HOST": "0"})
    assert (options.cuda, options.base, options.branch) == ("12.6", "refs/heads/dev", None)
    assert (options.strict, options.share_host) == (True, False)


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("server", "cache.example.com:8080", "such as https://"),
        ("server", "http://cache:port", "Port"),
        ("server", "https://me:hunter2@cache", "CACHECLIENT_TOKEN"),
        ("server", "http://cache:8080/cache/app/cpu/main", "--project"),
        ("tool", "distcc", "ccache or sccache"),
        ("cuda", "cu12", "major and minor"),
        ("base", "refs/tags/v1", "not a branch"),
        ("strict", "maybe", "true or false"),
        ("checkout", "/absent", "not a folder"),
        ("queue_size", "lots", "a size"),
    ],
)
def test_a_bad_value_names_its_source_and_the_right_form(name, text, advice):
    with pytest.raises(UsageError, match=f"^{variable(name)}: .*{advice}") as error:
        resolve({}, {variable(name): text})
    assert "hunter2" not in str(error.value)


def test_the_checkout_is_the_option_the_repository_the_workspace_or_the_working_folder(tmp_path, monkeypatch):
    for name in ("given", "repository/.git", "repository/build", "workspace", "temporary"):
        (tmp_path / name).mkdir(parents=True)
    github = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(tmp_path / "workspace")}

    def checkout(start, environ, **flags):
        monkeypatch.chdir(tmp_path / start)
        return find_checkout(resolve(flags, environ), environ).path.relative_to(tmp_path).as_posix()

    assert checkout("repository/build", github, checkout="../../given") == "given"
    assert checkout("repository/build", github) == "repository"
    assert checkout("temporary", github) == "workspace"
    assert checkout("temporary", github | {"GITHUB_WORKSPACE": "/absent"}) == "temporary"
    assert checkout("temporary", {}) == "temporary"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "token").write_bytes("a.b-c\r\n".encode(encoding))
    environ = {"CACHECLIENT_TOKEN": "other", "CACHECLIENT_ID_TOKEN": "x"}
    assert take_credentials(str(tmp_path / "token"), environ).token == "a.b-c"
    assert environ == {}


def test_unusable_tokens():
    assert take_credentials(None, {"CACHECLIENT_TOKEN": "$(cacheToken)"})[:] == ("",) * 5
    broken = take_credentials(None, {"CACHECLIENT_TOKEN": "secret\nX-Header: 1"})
    assert (broken.token, broken.problem) == (
        "",
        "CACHECLIENT_TOKEN must hold the token alone: one word of ASCII",
    )
    assert "No such file" in take_credentials("/absent/token", {}).problem

"""The wrapper's Windows-only paths, under Wine."""

import json

import pytest

from cacheclient.job.exports import render
from tests.windows.conftest import wine  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def test_a_batch_file_gets_the_exact_text(wine, tmp_path):  # noqa: F811
    texts = ["a b", "100%PATH% %1", "x & echo pwned > pwned", "^(a|b)<c>", "C:\\dir\\", "wow!"]
    variables = {f"V{number}": text for number, text in enumerate(texts)}
    (tmp_path / "exports.cmd").write_bytes(render("cmd", variables).encode())
    (tmp_path / "dump.py").write_text("import json, os; print(json.dumps(dict(os.environ)))")
    (tmp_path / "step.cmd").write_bytes(b"@call exports.cmd\r\n@python dump.py\r\n")
    got = json.loads(wine.run("cmd", "/c", "step.cmd", cwd=tmp_path).stdout)
    assert {name: got[name] for name in variables} == variables


def test_ccache_talks_through_named_pipes(wine, server, tmp_path):  # noqa: F811
    (tmp_path / "a.c").write_text(
        "const int a[] = {" + ",".join(str(n * n % 99991) for n in range(90000)) + "};\n"
    )
    (tmp_path / "build.cmd").write_bytes(
        b'@"%CLToolPath%\\cl.exe" /nologo /c a.c && ccache -k remote_storage\r\n'
    )
    command = ["cacheclient", "run", "--server", server.url, "--strict", "--report", "report.json", "--"]
    for hits in (0, 1):
        assert wine.run(*command, "build.cmd", cwd=tmp_path).stdout.startswith("crsh:cacheclient-")
        assert json.loads((tmp_path / "report.json").read_text())["hits"] == hits

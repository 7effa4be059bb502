import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from cacheclient.errors import UsageError
from cacheclient.job.exports import render
from cacheclient.job.summary import plain
from testbed.tools import TOOLS, missing

TEXTS = [
    "a b",
    "$(touch pwned)`touch pwned`;$HOME",
    'it\'s "so" \u2019; touch pwned \u201d',
    "100%PATH% %0A !PATH! ^&|<>()",
    "line\nEOF\nOTHER=1\r\n##vso[task.setvariable variable=OTHER;]1",
    "C:\\dir\\ \u00fc\U0001f600\\",
]
VARIABLES = {f"V{number}": text for number, text in enumerate(TEXTS)}


@pytest.mark.parametrize(
    ("format", "shell", "script"),
    [
        ("sh", "sh", 'eval "$(cat exports)"; "$PYTHON" dump.py'),
        ("powershell", "pwsh", "cat exports | Out-String | Invoke-Expression; & $env:PYTHON dump.py"),
    ],
)
def test_shells_get_the_exact_text(tmp_path, format, shell, script):
    program = shutil.which(shell, path=f"{TOOLS}/powershell/bin:{os.environ['PATH']}")
    if not program:
        missing(shell, "run `make tools` with micromamba on PATH")
    (tmp_path / "exports").write_bytes(render(format, VARIABLES | {"GONE": ""}).encode())
    (tmp_path / "dump.py").write_text("import json, os; print(json.dumps(dict(os.environ)))")
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), "PYTHON": sys.executable, "GONE": "1"}
    environment |= {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    got = json.loads(subprocess.check_output([program, "-c", script], cwd=tmp_path, env=environment))
    assert {name: got[name] for name in VARIABLES} == VARIABLES
    assert not got.get("GONE")
    assert not (tmp_path / "pwned").exists()


def test_github_reads_back_the_exact_text():
    blocks = re.findall(r"(\w+)<<(\w+)\n(.*?)\n\2\n", render("github", VARIABLES), re.DOTALL)
    assert {name: text for name, _, text in blocks} == VARIABLES


def test_azure_reads_back_the_exact_text():
    lines = [line.split(";]", 1) for line in render("azure", VARIABLES).splitlines()]
    assert {
        head.removeprefix("##vso[task.setvariable variable="): (
            text.replace("%0D", "\r").replace("%0A", "\n").replace("%AZP25", "%")
        )
        for head, text in lines
    } == VARIABLES


def test_cmd_escapes_with_and_without_delayed_expansion():
    assert render("cmd", {"A": '5% "x" & ^(y)'}) == '@set A=5%% ^"x^" ^& ^^^(y^)\r\n'
    assert render("cmd", {"A": "^!"}).splitlines() == [
        '@if not "!!"=="" set A=^^!',
        '@if "!!"=="" set A=^^^^^^!',
    ]


@pytest.mark.parametrize("format", ["cmd", "env-file"])
def test_a_line_break_is_refused_where_it_cannot_be_carried(format):
    with pytest.raises(UsageError, match="A holds a line break"):
        render(format, {"A": "x\nB=1"})


def test_messages_are_no_commands():
    assert plain("a\n::error::\x1b[2J ##vso[x] ##[y]") == "a ::error:: [2J ## vso[x] ## [y]"

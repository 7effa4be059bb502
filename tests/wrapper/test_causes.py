"""The summary says why a job missed."""

import json
import os
import random
import re
import zlib
from urllib.request import urlopen

import pytest

from cacheclient.agent.causes import baseline, explain
from cacheclient.agent.causes.noted import Notebook
from cacheclient.link.requests import Note
from testbed.processes import wait_for
from testbed.tools import tool

BUILD = 'for file; do ${CC:-cc} -I"$PWD/include" $FLAGS -c "$PWD/$file" || exit; done'


class Project:
    """Two sources with a shared header. Each job builds in a checkout of its own."""

    def __init__(self, runner):
        self.runner, self.root = runner, runner.directory
        self.files = {
            "include/version.h": "#define VERSION 1\n",
            "a.c": '#include "version.h"\nint a = VERSION;\n#ifdef NAME\nconst char *name = NAME;\n#endif\n',
            "b.c": '#include "version.h"\nint b = VERSION;\n',
        }

    def build(self, *options, **variables):
        self.runner.directory = self.root / os.urandom(4).hex()
        (self.runner.directory / "include").mkdir(parents=True)
        for name, text in self.files.items():
            (self.runner.directory / name).write_text(text)
            os.utime(self.runner.directory / name, (1, 1))
        sources = [name for name in self.files if name.endswith(".c")]
        self.report = self.runner.build(sources, *options, script=BUILD, **variables)
        assert sum(cause["files"] for cause in self.report["causes"]) == self.report["misses"]
        return {cause["text"]: cause["files"] for cause in self.report["causes"]}


@pytest.fixture
def app(runner):
    return Project(runner)


def test_the_jobs_page_shows_its_costs_against_its_base(app, shared_server):
    app.build("--server", shared_server.url)
    base = app.report["page"].rpartition("=")[2]
    app.files |= {"include/version.h": "#define VERSION 2\n", "time.c": "char t[] = __TIME__;\n"}
    app.build("--server", shared_server.url, "--branch", "refs/pull/1")
    with urlopen(app.report["page"]) as reply:
        sections = dict(re.findall(r'<section id="(\w+)">(.*?)</section>', reply.read().decode(), re.DOTALL))
    assert "include/version.h" in sections["causes"] and "__TIME__" in sections["plain"]
    assert "a.c" in sections["costliest"] and "b.c" in sections["costliest"] and base in sections["base"]


def test_a_header_that_is_only_asked_for_is_named_when_it_comes_or_goes(app):
    for name in "ab":
        app.files[f"{name}.c"] += f'#if __has_include("{name}.h")\nint has_{name};\n#endif\n'
    app.files["include/a.h"] = ""
    app.build()
    app.files["include/b.h"] = app.files.pop("include/a.h")
    assert app.build() == {"a.h has vanished": 1, "b.h has appeared": 1}


def test_edits(app, gateway):
    assert app.build() == {explain.FIRST.text: 2}
    gateway.requests.clear()
    assert app.build() == {}
    assert not gateway.seen("~meta/causes")
    app.files |= {"a.c": "int a;\n", "include/version.h": "#define VERSION 2\n", "c.c": "int c;\n"}
    summary = app.runner.temporary / "summary.md"
    causes = app.build("--branch", "refs/pull/1", GITHUB_STEP_SUMMARY=str(summary))
    assert causes == {"the source changed": 1, "include/version.h changed": 1, "new": 1}
    assert re.search(
        r"why 3 missed \(.* of compiling\)\n(.*\n)* +[\d.]+ s +1 file  include/version.h changed",
        app.report["stderr"],
    )
    assert "| 1 file | include/version.h changed |" in summary.read_text()
    assert f"]({app.report['page']})" in summary.read_text()
    reported = json.loads(gateway.seen("/api/v1/jobs/")[-1][2])["causes"]
    assert {(cause["kind"], cause["subject"]) for cause in reported} >= {("header", "include/version.h")}
    assert app.build()["include/version.h changed"] == 1  # The pull request's record is not main's.


def test_options_variables_and_compilers(app):
    app.build(FLAGS="-O1 -DLEVEL=1")
    assert app.build(FLAGS="-O2 -DLEVEL=1") == {"option -O has another value": 2}
    assert app.build(FLAGS="-O2 -DLEVEL=1 -fno-common") == {"option -fno-common was added": 2}
    assert app.build(FLAGS="-O2 -DLEVEL=1", CPATH="/usr/include") == {"variable CPATH was added": 2}
    assert app.build(FLAGS="-O2 -DLEVEL=1", CC=tool("clang-19").name) == {"another compiler or toolkit": 2}


def test_a_macro_that_changes_in_every_job_is_a_warning_and_its_value_stays_secret(app, gateway):
    for number in range(3):
        causes = app.build(FLAGS=f'-DBUILD_ID=4321{number} -DNAME="hunter2"')
        assert len(app.report["warnings"]) == (number == 2), causes
    assert causes == {"macro BUILD_ID has another value": 2}
    assert "in 2 jobs in a row, and 2 files missed for it. If it is a time stamp" in app.report["warnings"][0]
    assert app.build(FLAGS='-DBUILD_ID=43212 -DNAME="other"') == {"macro NAME has another value": 1}
    stored = baseline.decode(gateway.seen("~meta/causes")[-1][2])
    assert not re.search("hunter2|4321[012]", str(stored.profiles) + str(app.report["causes"]))
    assert {len(facts[name]) for facts in stored.profiles for name in facts if "macro" in name} == {2}


@pytest.mark.slow
def test_a_path_a_purge_an_outage_and_another_scope(app, shared_server, gateway, project):
    app.files["a.c"] += "const char *file = __FILE__;\n"
    app.build()
    assert app.build() == {"the path of the checkout differs, and results hold it": 1}
    app.files.pop("a.c")
    for line, _, _ in gateway.seen("PUT "):
        if "~meta" not in line:
            shared_server.request("DELETE", line.split()[1])
    assert app.build() == {explain.EVICTED.text: 1}
    gateway.set(500, only="pending=1")
    assert app.build("--prefetch-size", "0") == {explain.UNANSWERED.text: 1}
    gateway.set(None)
    assert app.build("--cuda", "12.6") == {
        "another scope: the earlier job of this name was built under cpu": 1
    }
    gateway.set(500)
    assert app.build() == {explain.UNREAD.text: 1}


def test_uncacheable_compiles_are_ranked_by_their_time(runner):
    (runner.directory / "slow.c").write_text(
        "#define A(n) n n n n n n n n n n\nvoid f(volatile int *p) { A(A(A(A(*p += 1;)))) }\n"
    )
    (runner.directory / "time.c").write_text("const char *now = __TIME__;\n")
    report = runner.build([], script="cc -c time.c && cc -c time.c && cc -O2 -save-temps -c slow.c")
    assert sorted(report["uncacheable"].values()) == [1, 2]
    assert report["uncacheable_seconds"].keys() == report["uncacheable"].keys()
    assert re.search(
        r"why 3 were uncacheable .*\n.* 1 file .*-save-temps.*\n.* 2 files .*__TIME__", report["stderr"]
    )
    wait_for(runner.is_clean, timeout=10)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"junk",
        *(
            zlib.compress(text)
            for text in (
                b"[]",
                b'{"files": [], "profiles": [' + b"{}," * 10**6 + b'{}], "headers": {}, "streaks": {}}',
                b"[" * 10**5,
                b'{"files": [[1, 1, "", "", 0]], "profiles": [], "headers": {}, "streaks": {}}',
            )
        ),
    ],
    ids=range(6),
)
def test_a_record_that_cannot_be_read_is_none(data):
    assert baseline.decode(data) is None


def test_the_record_of_ten_thousand_files_stays_small_and_one_header_gets_the_blame():
    def job(number):
        """A hundred sources change, and a header that all include."""
        draw, notebook = random.Random(number), Notebook()
        headers = [(0, f"{number:04x}", "version.h"), *((n, f"{n:04x}", f"h{n}.h") for n in range(1, 20_000))]
        for n in range(10_000):
            content, new = f"{n + number * (n < 100):04x}", [] if n else headers
            note = Note(
                f"src/{n}.cpp", content, draw.randbytes(3).hex(), "p", {"option -O": "00"}, new, [0, 1]
            )
            notebook.add(note, 1)
        return notebook

    stored = None
    for number in range(5):
        stored = baseline.updated(stored, job(number), {})
    assert len(baseline.encode(stored)) < 1 << 20
    (cause,) = explain.explain(job(5), baseline.decode(baseline.encode(stored)), had_trouble=False)
    assert (cause.text, cause.files) == ("version.h changed", 10_000)

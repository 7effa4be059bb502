import json
import re
import shlex
import sys
from random import Random

import pytest
from click.testing import CliRunner

from cacheserver.cli import main
from cacheserver.telemetry import events
from cacheserver.telemetry.trace import trace_files
from cacheserver.telemetry.traced_settings import TracedSettings
from cacheserver.tuning.study import DAY
from tests.eviction.traces import write_oracle
from tests.status.browser import chromium

MIB = 1 << 20


def tune(*arguments):
    return CliRunner().invoke(main, ["tune", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def month(recording):
    """100 entries of 100 KiB, all used every other day."""
    for day in range(0, 30, 2):
        for number in range(100):
            (recording.hit if day else recording.store)(f"key {number}", size=100 << 10, now=day * DAY)
    recording.writer.close()
    return recording.folder


def test_it_gives_flags_that_the_server_takes(month, start_server):
    result = tune(month.parent, "--s3")
    flags = re.search(r"^Use: cacheserver serve (.*)\n", result.stdout, re.MULTILINE)[1]
    assert flags == "--eviction payoff --disk-size 16MiB --s3-ttl 3d"
    assert all(
        word in result.stdout for word in ("unlimited", "s3fifo", "S3 lifetime", "S3 fetches", "$4.32")
    )
    assert start_server(*shlex.split(flags)).get("/readyz").status == 200


def ran_with(folder, size, policy="payoff", s3_ttl=None):
    TracedSettings(policy, size, 0.5, s3_ttl).write(folder)
    return folder


def test_it_leads_with_today_then_the_advice_and_its_worth_and_marks_both(month):
    lines = tune(ran_with(month, 4 * MIB, "lru"), "--policy", "lru").stdout.splitlines()
    assert lines[2:7] == [
        "Today: --eviction lru --disk-size 4MiB",
        "  0.00% hit rate, 0.417 compile hours lost",
        "Use: cacheserver serve --eviction lru --disk-size 16MiB",
        "  93.33% hit rate, 0.028 compile hours lost",
        "  It saves 23.3 min over the trace (93% of today's loss), and takes 12 MiB more disk.",
    ]
    marked = [(line.split()[0], line.split()[-1]) for line in lines if "<-" in line]
    assert marked == [("4", "today"), ("16", "advised")]


def test_a_server_leaves_its_settings_beside_its_trace(start_server):
    server = start_server("--disk-size", "5MB", "--eviction", "gdsf")
    server.put("/" + "a" * 40, b"x")
    server.stop()
    assert "Today: --eviction gdsf --disk-size 5000000\n" in tune(server.data).stdout


def test_without_settings_today_is_what_was_recorded(month):
    assert (
        "settings\n  93.33% hit rate, 0.028 compile hours lost\nUse:" in tune(month, "--policy", "lru").stdout
    )


@pytest.mark.parametrize(
    ("today", "options", "said"),
    [
        (
            12 * MIB,
            [],
            "--disk-size 12MiB\n  93.33% hit rate, 0.028 compile hours lost\n  That is today's setting",
        ),
        (1024 * MIB, [], "It takes 1008 MiB less disk."),
        (4 * MIB, ["--size", "8M"], "No recommendation"),
        (None, ["--size", "2M", "--size", "8M"], "No recommendation"),
    ],
)
def test_it_advises_no_size_that_gains_nothing(month, today, options, said):
    assert said in tune(ran_with(month, today, "lru") if today else month, "--policy", "lru", *options).stdout


def test_it_advises_no_size_that_the_server_refuses(tmp_path):
    trace = write_oracle(tmp_path / "t.oracleGeneral.bin", [(key % 10, 100) for key in range(2000)])
    assert "takes no --disk-size under 1 MiB" in tune(trace, "--size", "64K").stdout
    assert "--disk-size 1MiB\n" in tune(trace, "--size", "64K", "--size", "1M").stdout


def test_the_report_fits_a_phone_marks_both_and_keeps_each_policy_s_colour(month, tmp_path):
    colours = []
    with chromium() as browser:
        screen = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        for policies in (["lru"], ["gdsf", "lru"]):
            options = [f"--policy={name}" for name in policies]
            tune(ran_with(month, 4 * MIB, "lru", 30 * DAY), *options, "--report", tmp_path / "report.html")
            browser.get((tmp_path / "report.html").as_uri())
            first_chart = browser.find_element("css selector", "svg").get_attribute("outerHTML")
            colours.append(re.findall(r"stroke: (#\w+)", first_chart.partition("<!-- lru -->")[0])[-1])
        marks = [each.text for each in browser.find_elements("css selector", "td strong")]
        overflowing = (
            "return [...document.querySelectorAll('html, .table')].filter(e => e.scrollWidth > e.clientWidth)"
        )
        assert browser.execute_script(overflowing) == []
        drawn_width = float(re.search(r'viewBox="0 0 ([\d.]+)', first_chart)[1])
        assert (
            10 * browser.find_element("css selector", "svg").size["width"] / drawn_width >= 11
        )  # Pixels of text.
    assert marks == ["today", "advised", "today, advised"]  # A shorter lifetime would save no cent.
    assert "<!-- today -->" in first_chart and "<!-- advised -->" in first_chart
    assert colours[0] == colours[1]


def test_it_says_when_no_size_was_enough(month):
    assert "a larger disk would lose less" in tune(month, "--size", "4M", "--size", "8M").stdout


@pytest.mark.parametrize(("lifetime", "why"), [("1d", "more than 1d"), ("20d", "too short to judge")])
def test_it_sets_no_lifetime_that_the_trace_does_not_support(lifetime, why, month):
    result = tune(month, "--s3", "--policy", "lru", "--size", "16M", "--s3-ttl", lifetime)
    assert "--disk-size 16MiB\n" in result.stdout and why in result.stdout


def test_a_yardstick_is_never_recommended(month):
    assert "No recommendation" in tune(month, "--policy", "sieve").stdout


def test_json_has_a_row_for_each_policy_and_size_and_nothing_else(month):
    result = tune(trace_files(month)[0], "--json", "--policy", "lru", "--size", "1 GiB", "--size", "4mb")
    rows = json.loads(result.stdout)
    assert [(row["policy"], row["size_bytes"], row["requests"], row["misses"]) for row in rows] == [
        ("lru", 4_000_000, 1500, 1500),
        ("lru", 1 << 30, 1500, 100),
    ]
    assert rows[0]["compile_hours_lost"] == pytest.approx(1500 / 3600)
    assert "--disk-size 1GiB" in result.stderr


def test_json_has_the_lifetimes_that_are_asked_for(month):
    rows = json.loads(tune(month, "--json", "--policy", "lru", "--size", "1G", "--s3-ttl", "1d").stdout)
    assert (rows[1]["policy"], rows[1]["s3_ttl_seconds"], rows[1]["misses"]) == ("s3-ttl", DAY, 1500)


def test_the_report_stands_alone_and_a_name_stays_text(month, tmp_path):
    folder = month.rename(tmp_path / "<b>&'x")
    assert tune(folder, "--policy", "lru", "--report", tmp_path / "report.html").exit_code == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 5
    assert "--disk-size 16MiB" in page
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert not re.search(r'<script|<link|src=|href="[^#]|url\([^#]', page)


def test_a_report_that_cannot_be_made_is_refused_at_once(month, tmp_path, monkeypatch):
    assert "there is no folder" in tune(month, "--report", tmp_path / "no/report.html").stderr
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = tune(month, "--report", tmp_path / "report.html")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "pip install matplotlib" in result.stderr


def test_a_cut_trace_is_replayed_with_a_note(month):
    [path] = trace_files(month)
    path.write_bytes(path.read_bytes()[:-100])
    result = tune(path, "--policy", "lru")
    assert result.exit_code == 0
    assert "1,497 requests" in result.stdout
    assert "replayed up to the cut" in result.stdout


@pytest.mark.parametrize(("keys", "why"), [([0, 1] * 9, "18 of the 1,000"), (range(1500), "asked for twice")])
def test_a_short_trace_gets_figures_and_no_recommendation(keys, why, tmp_path):
    result = tune(write_oracle(tmp_path / "t.oracleGeneral.bin", [(key, 100) for key in keys]))
    assert "No recommendation" in result.stdout and why in result.stdout
    assert "--disk-size" not in result.stdout


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1.trace", b"", "is empty"),
        ("1.trace", events.HEADER, "is empty"),
        ("1.trace", events.MAGIC + b"\x02", "upgrade cacheserver"),
        ("access.log", b"GET / 200\n" * 500, "is not a trace"),
        ("t.oracleGeneral.bin", b"", "is empty"),
        ("t.oracleGeneral.bin", b"GET / 200\n" * 500, "not in the oracleGeneral format"),
        ("t.oracleGeneral.bin", Random(0).randbytes(24_000), "not in the oracleGeneral format"),
        ("t.oracleGeneral.bin.zst", b"\x28\xb5\x2f\xfd" + bytes(100), "zstd -d"),
        ("", None, "holds no trace"),
    ],
    ids=range(9),
)
def test_an_empty_or_foreign_trace_gets_a_message(name, content, message, tmp_path):
    if name:
        (tmp_path / name).write_bytes(content)
    result = tune(tmp_path / name)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("option", "value", "hint"),
    [
        ("--size", "big", "500MB"),
        ("--size", "0", "at least"),
        ("--policy", "arc", "gdsf"),
        ("--s3-ttl", "x", "30d"),
    ],
)
def test_a_wrong_option_names_what_is_accepted(option, value, hint, month):
    result = tune(month, option, value)
    assert result.exit_code == 2
    assert option in result.stderr and hint in result.stderr

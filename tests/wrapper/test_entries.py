"""The launcher's own entries: what is stored, what is counted, and what it costs."""

import pickle
import random
import re
import zlib
from pathlib import Path

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from cacheclient.agent.receipts import codec
from cacheclient.link import framing, zstd
from cacheclient.link.requests import Lookup
from testbed.processes import wait_for

HEADERS = {f"{'include/' * 4}header_{number}.h": f"int h{number};\n" for number in range(400)}


def write(runner, files):
    for name, text in files.items():
        (runner.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (runner.directory / name).write_text(text)


def test_equal_outputs_are_one_blob_and_the_server_counts_what_the_jobs_count(runner, server):
    """A comment changes the receipt and not the object."""
    reports = []
    for branch, comment in (("a", "one"), ("b", "two"), ("c", "three"), ("c", "three"), ("c", "four")):
        slow = "#define A(n) n n n n n n n n n n\nvoid f(volatile int *p) { A(A(A(*p += 1;))) }\n"
        write(runner, {"a.c": f'#include "embedding.h"\n{slow}', "embedding.h": f"// {comment}\n"})
        reports.append(runner.build(["a.c"], "--server", server.url, "--branch", branch))
    assert [report["hits"] for report in reports] == [0, 0, 0, 1, 0]
    image = (runner.directory / "a.o").read_bytes()
    blobs = [path.read_bytes() for path in (server.data / "blobs").rglob("*") if path.is_file()]
    assert [zstandard.decompress(blob) for blob in blobs if blob[:1] == b"("].count(image) == 1
    for metric, field in (("hits", "hits"), ("misses", "misses")):
        counted = server.metric(f"{metric}_total", tool="cacheclient", kind="result")
        assert counted == sum(report[field] for report in reports)
    saved = server.metric("compile_seconds_saved_total", tool="cacheclient")
    assert saved == sum(report["seconds_saved"] for report in reports) > 0


def test_time_saved_is_processor_time(runner):
    rests = 'case " $* " in *" -### "* | *" -E "*) ;; *) sleep 1.5 ;; esac'
    write(runner, {"gcc": f'#!/bin/sh\n{rests}\nexec /usr/bin/gcc "$@"\n'})
    (runner.directory / "gcc").chmod(0o755)
    script = '"$CMAKE_C_COMPILER_LAUNCHER" ./gcc -c "$1"'
    reports = [runner.build(runner.sources("one"), script=script) for _ in range(2)]
    assert reports[1]["hits"] == 1 and reports[1]["seconds_saved"] < 0.75


def test_receipts_that_list_the_same_headers_share_them(runner, gateway):
    includes = "".join(f'#include "{name}"\n' for name in HEADERS)
    sources = {f"s{number}.c": f"{includes}int s{number};\n" for number in range(12)}
    write(runner, HEADERS | sources)
    script = 'for file; do cc -MD -c "$file" || exit; done'
    runner.build(sources, script=script)
    sizes = [len(body) for _, _, body in gateway.seen("/~receipts/")]
    assert len(sizes) == 12 and sorted(sizes)[6] < max(sizes) / 2 and gateway.seen("/~piece/")
    for options in ([], ["--prefetch-size", "0", "--branch", "refs/pull/1"]):
        assert runner.build(sources, *options, script=script)["hits"] == 12
    assert "header_399.h" in (runner.directory / "s11.d").read_text()


@pytest.mark.parametrize("lost", ["~piece", "~result", "~receipts"])
@pytest.mark.parametrize("content", [None, b"damaged"])
def test_an_entry_that_is_gone_or_damaged_is_a_miss_and_is_stored_again(
    runner, gateway, shared_server, lost, content
):
    includes = "".join(f'#include "{name}"\n' for name in HEADERS)
    write(runner, HEADERS | {"a.c": includes, "b.c": includes})
    runner.build(["a.c", "b.c"])
    built = (runner.directory / "b.o").read_bytes()
    for line, _, _ in gateway.seen(f"/{lost}/"):
        shared_server.request("PUT" if content else "DELETE", line.split()[1], content)
    assert runner.build(["a.c", "b.c"])["misses"] >= 1 and (runner.directory / "b.o").read_bytes() == built
    assert runner.build(["a.c", "b.c"])["hits"] == 2


def test_no_process_holds_a_large_object(runner):
    (runner.directory / "blob").write_bytes(random.Random(0).randbytes(1 << 20) * 120)
    write(runner, {"a.c": '__asm__(".incbin \\"blob\\"");\n'})
    for kind in ("misses", "hits"):
        job = runner.start("--drain-timeout", "60s")
        if kind == "hits":  # On a busy machine a lookup may find that compiling is quicker.
            wait_for(lambda job=job: job.prefetched() == 2)
        job.compile(["a.c"])
        statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in runner.processes()]
        statuses += [path.read_text() for path in job.folder.glob("build/workers/*.process/status")]
        assert max(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in statuses) < 60_000
        assert job.stop()[kind] == 1
        assert (runner.directory / "a.o").stat().st_size > 120 << 20


@given(st.binary(max_size=100), st.integers(0, 8000))
def test_zstd_gives_back_what_it_was_given_and_no_frame_that_is_cut_short(piece, count):
    frame = b"".join(zstd.compress([piece * count, piece]))
    assert zstandard.ZstdDecompressor().decompressobj().decompress(frame) == piece * (count + 1)
    assert b"".join(map(bytes, zstd.decompress([frame[:7], frame[7:]]))) == piece * (count + 1)
    with pytest.raises(ValueError, match="damaged"):
        list(zstd.decompress([frame[:-1]]))


@given(st.lists(st.tuples(st.integers(0, 60), st.binary(min_size=1, max_size=30)), max_size=80))
def test_a_list_keeps_the_newest_receipt_of_each_identity_within_its_limit(added):
    stored = b""
    for identity, text in added:
        receipt = b"%040d" % identity + text
        stored = codec.merged(
            codec.encode([codec.pack(receipt, map(codec.Part, codec.cut(receipt)))]), stored
        )
    newest = {}
    for identity, text in reversed(added):
        newest.setdefault(identity, b"%040d" % identity + text)
    opened = [b"".join(part.text for part in codec.parts_of(item)) for item in codec.decode(stored)]
    assert opened == list(newest.values())[:32]


def test_a_receipt_that_inflates_without_end_is_none():
    assert codec.parts_of(codec.Item(b"", zlib.compress(bytes(codec.LARGEST_RECEIPT + 1)))) == []


def test_a_frame_holds_records_and_nothing_that_runs():
    assert framing.record_in(framing.frame(Lookup("cpu", "key"))[4:]) == Lookup("cpu", "key")
    for foreign in (print, Path("a"), framing.Connection):
        with pytest.raises(ConnectionError):
            framing.record_in(pickle.dumps(foreign))

import errno
import shutil
from pathlib import Path

import pytest

from cacheserver.telemetry import events
from cacheserver.telemetry.trace import TraceWriter, trace_files
from cacheserver.tuning.reader import TraceReader
from tests.eviction.traces import PULL, use


def sizes(folder):
    return [event[3] for event in TraceReader(folder)]


def write(writer, numbers):
    writer.hits([use("key", size=number) for number in numbers])
    writer.flush()


def test_the_format_stays_as_released_and_holds_no_name(recording):
    recording.hit("secret-key", PULL, cuda="12.4", base="refs/heads/release/1", position=2, tier="s3")
    recording.writer.close()
    data = trace_files(recording.folder)[0].read_bytes()
    assert data == bytes.fromhex(
        "6373747261636501 103e0068e5cf8b01 8489c343ed7f0901 85dbe15d75ef9308 00100000 e8030000 "
        "075f24dd 0631a095 28006469 f889ecc2"
    )
    assert not any(word in data for word in (b"secret", b"pull", b"project"))


@pytest.mark.parametrize("cap", [20 << 10, 100_000])
def test_the_cap_holds_across_restarts_and_the_newest_events_stay(cap, tmp_path):
    for start in range(0, 6000, 1500):
        writer = TraceWriter(tmp_path, cap)
        for first in range(start, start + 1500, 150):
            write(writer, range(first, first + 150))
            assert 4096 + sum(-(-path.stat().st_size // 4096) * 4096 for path in tmp_path.iterdir()) <= cap
    kept = sizes(tmp_path)
    assert kept == list(range(6000 - len(kept), 6000))
    assert len(kept) * events.EVENT_SIZE > cap / 2


def test_a_cap_too_small_for_anything_writes_nothing(tmp_path):
    write(TraceWriter(tmp_path, 5000), range(10))
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_a_gap_and_one_warning(tmp_path, monkeypatch, caplog):
    def full(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    write(TraceWriter(tmp_path, 20 << 10), [1, 2])
    writer = TraceWriter(tmp_path, 20 << 10)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        for _ in range(20):
            write(writer, [3])
    write(writer, [4])
    assert sizes(tmp_path) == [1, 2, 4]
    assert caplog.text.count("No space left") == 1


def test_recording_goes_on_when_the_folder_is_moved_away(recording):
    write(recording.writer, [1])
    shutil.rmtree(recording.folder)
    write(recording.writer, [2])
    assert sizes(recording.folder) == [2]


@pytest.mark.parametrize(
    "crash", [lambda data: data[:-5], lambda data: data[:-48] + bytes(4096), lambda data: data[:-1] + b"?"]
)
def test_a_file_is_read_up_to_a_cut_and_the_next_one_is_read_too(crash, tmp_path):
    write(TraceWriter(tmp_path, 1 << 20), [1, 2, 3])
    [path] = trace_files(tmp_path)
    path.write_bytes(crash(path.read_bytes()))
    write(TraceWriter(tmp_path, 1 << 20), [4])
    reader = TraceReader(tmp_path)
    assert [event[3] for event in reader] == [1, 2, 4]
    assert ["cut off or damaged after 2 events" in note for note in reader.notes] == [True]

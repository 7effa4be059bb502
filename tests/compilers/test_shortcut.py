"""Hits that start no tool: the agent guesses the entry, and the launcher checks it as any other."""

import base64
import json
import shutil

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from cacheclient.agent import guides
from cacheclient.agent.guides import Guides, Way
from cacheclient.launcher.shortcut import entries, label, zstd
from testbed.entries import noise, sccache_key
from testbed.gateway import Gateway
from testbed.jobs import ALL_TOOLS, BOTH_TOOLS, CCACHE, script, write
from testbed.tools import tool
from tests.compilers import plain

SOURCES = {
    "a.c": '#include "value.h"\n#warning kept\nint a = VALUE;\n',
    "b.c": "int b = 2;\n",
    "second/value.h": "#define VALUE 1\n",
}
COMPILE = ["gcc", "-Ifirst", "-Isecond", "-MD", "-c", "a.c"]


@pytest.fixture
def shared_server(shared_server):
    """The jobs here reach it through a gateway that notes their requests."""
    gateway = Gateway(shared_server.port)
    gateway.behind = shared_server
    yield gateway
    gateway.close()


class Spy:
    """Stands in for a tool, and notes when a compile starts it."""

    def __init__(self, folder, which):
        self._mark = folder / "started"
        body = f'case $1 in *cacheclient-record) : >{self._mark} ;; esac\nexec {tool(*which)} "$@"'
        self.path = script(folder / which[0], body)

    def way(self, job, command=COMPILE, **variables):
        """How a compile was served. It has left just what the plain compiler leaves."""
        self._mark.unlink(missing_ok=True)
        kind = plain.as_plain(job, command, job.checkout, **variables).kind
        return "shortcut" if kind == "hit" and not self._mark.exists() else kind


@pytest.fixture
def spy(which, tmp_path, checkout):
    write(checkout, SOURCES)
    return Spy(tmp_path / "spy", which)


def stored(gateway, part):
    """The path and the body of the last store whose path has `part` in it."""
    line, _, body = [request for request in gateway.seen("PUT ") if part in request[0]][-1]
    return line.split()[1], body


@pytest.mark.parametrize("which", ALL_TOOLS)
def test_a_pull_request_on_another_runner_hits_without_the_tool(start_job, spy, shared_server, tmp_path):
    first = start_job(spy.path)
    assert spy.way(first) == "miss"
    first.stop()
    _, guide = stored(shared_server, "guide-1")
    second = start_job(spy.path, branch="refs/pull/1", checkout=write(tmp_path / "other", SOURCES))
    assert spy.way(second) == "shortcut"
    assert second.stop()["hits"] == 1
    # The server hears of the manifest too, so that it does not evict what the tool's lookups need.
    used = [key for _, _, body in shared_server.seen("/used/") for key in json.loads(body)["hits"]]
    assert sorted(used) == sorted(guide.decode().split()[1:]) and not shared_server.lookups()[2:]


@pytest.mark.parametrize("which", BOTH_TOOLS)
def test_a_guess_that_does_not_fit_leaves_the_lookup_to_the_tool(start_job, spy, checkout):
    job = start_job(spy.path)
    assert [spy.way(job), spy.way(job)] == ["miss", "shortcut"]
    write(checkout, {"second/value.h": "#define VALUE 2\n"})
    assert [spy.way(job), spy.way(job)] == ["miss", "shortcut"]
    write(checkout, SOURCES)
    assert [spy.way(job), spy.way(job)] == ["hit", "shortcut"]
    write(checkout, {"first/value.h": "#define VALUE 3\n"})
    assert [spy.way(job), spy.way(job)] == ["miss", "shortcut"]
    shutil.rmtree(checkout / "first")
    assert spy.way(job) == "hit"
    assert (job.stop()["hits"], job.summary["misses"]) == (6, 3)


@pytest.mark.parametrize("which", [CCACHE])
def test_the_tools_variables_hold_for_a_guess(start_job, spy, tmp_path):
    job = start_job(spy.path)
    assert spy.way(job) == "miss"
    assert spy.way(job, CCACHE_NAMESPACE="other") == "miss"
    assert spy.way(job, CCACHE_RECACHE="1") == "miss"
    assert spy.way(job, CCACHE_LOGFILE=str(tmp_path / "log")) == "hit"
    assert spy.way(job) == "shortcut"


@pytest.mark.parametrize("which", BOTH_TOOLS)
def test_a_guide_that_lies_gives_no_wrong_object(start_job, spy, shared_server):
    commands = [COMPILE, ["gcc", "-c", "b.c"]]
    first = start_job(spy.path)
    assert [spy.way(first, command) for command in commands] == ["miss", "miss"]
    first.stop()
    path, guide = stored(shared_server, "guide-1")
    ways = guides.decode(guide, 2)
    swapped = dict(zip(ways, reversed(ways.values()), strict=True))
    assert shared_server.behind.put(path, guides.encode(swapped)).status < 300
    second = start_job(spy.path)
    assert [spy.way(second, command) for command in commands] == ["hit", "hit"]
    second.stop()
    assert guides.decode(stored(shared_server, "guide-1")[1], 2) == ways


@pytest.mark.parametrize("which", BOTH_TOOLS)
def test_no_damage_to_an_entry_passes_for_a_guess(start_job, spy, shared_server):
    job = start_job(spy.path)
    spy.way(job)
    job.stop()
    ((name, way),) = guides.decode(stored(shared_server, "guide-1")[1], 1).items()
    entry = stored(shared_server, way.result)[1]
    whole = entries.open_entry(entry)
    assert label.is_whole(name, *whole) and not label.is_whole(name[::-1], *whole)
    for place in range(len(entry)):
        for damaged in (entry[:place], entry[:place] + bytes([entry[place] ^ 4]) + entry[place + 1 :]):
            try:
                opened = entries.open_entry(damaged)
            except ValueError:
                continue
            assert opened == whole or not label.is_whole(name, *opened)


@pytest.mark.parametrize("which", [CCACHE])
def test_an_entry_that_is_too_large_to_guess_hits_through_the_tool(start_job, spy, checkout):
    text = base64.b64encode(noise(0, guides.LARGEST_ENTRY + 1000))
    write(checkout, {"a.c": b'char text[] = "%s";\n' % text})
    job = start_job(spy.path)
    assert [job.compile(*COMPILE).kind, spy.way(job)] == ["miss", "hit"]


@given(st.binary(max_size=100), st.integers(0, 5000))
def test_a_frame_of_any_size_is_decompressed(piece, count):
    frame = zstandard.compress(piece * count)
    assert b"".join(zstd.decompress(frame)) == piece * count
    with pytest.raises(ValueError, match="damaged"):
        list(zstd.decompress(frame[:-1]))


def test_a_guide_that_is_mostly_wrong_is_left_alone_until_the_tool_bears_it_out():
    ways = {str(number): Way(sccache_key(number)) for number in range(20)}
    known = Guides()
    known.add(ways)
    guessed = []
    for name in list(ways)[:15]:
        if way := known.best(name):
            guessed.append(name)
            known.was_wrong(name, way)
    assert len(guessed) == 8
    known.was_right("15", ways["15"])
    assert known.best("16") == ways["16"]


@given(st.binary(max_size=200))
def test_a_guide_that_cannot_be_read_names_no_key(data):
    known = Guides()
    known.add(ways := guides.decode(data + b"\nname ~meta/prefetch-1", 100))
    assert [known.best(name) for name in ways] == [None] * len(ways)

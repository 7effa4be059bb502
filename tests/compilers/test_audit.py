"""A seeded sample of `make audit`."""

import random

import pytest

from cacheclient.compile.inputs import searches
from testbed.jobs import write
from tests.compilers import programs
from tests.compilers.audit import Audit, Change


def verdicts(root, name, seed, size):
    draw = random.Random(seed)
    audit = Audit(root, programs.generate(name, draw, root / "work"))
    changes = audit.changes()
    return {change[:2]: audit.verdict(change) for change in draw.sample(changes, min(size, len(changes)))}


@pytest.mark.parametrize(("name", "size"), [("gcc", 80), ("clang", 40), ("clang-cl", 40), ("nvcc", 6)])
def test_no_change_to_a_path_that_the_compiler_touched_gives_a_stale_hit(tmp_path, name, size):
    found = verdicts(tmp_path, name, 1, size)
    assert [change for change, verdict in found.items() if verdict == "STALE"] == []
    assert "a miss" in found.values()


def test_an_include_folder_that_comes_to_lie_below_a_file_is_a_miss(tmp_path):
    write(tmp_path / "work", {"a.c": ""})
    audit = Audit(tmp_path, programs.command("gcc", ["-Iabsent/deeper"], "a.c"))
    path = tmp_path / "work/absent"
    assert audit.verdict(Change("create", str(path), path.touch)) == "a miss"


def test_the_headers_of_the_code_that_nvcc_writes_are_inputs(tmp_path):
    write(tmp_path / "work", {"a.cu": "", "include/unused": ""})
    audit = Audit(tmp_path, programs.command("nvcc", ["-Iinclude"], "a.cu"))
    changes = [
        each for each in audit.changes() if each.path.endswith(("runtime.h", "_macro.h", "_constants.h"))
    ]
    assert len(changes) >= 2 and {audit.verdict(change) for change in changes} == {"a miss"}


def test_a_receipt_that_forgets_where_the_compile_looked_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(searches, "survey", lambda *_: [])
    assert "STALE" in verdicts(tmp_path, "gcc", 1, 40).values()

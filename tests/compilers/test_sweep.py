"""A seeded sample of `make sweep`."""

import random

import pytest

from cacheclient.compile.compilers import base, toolchain
from tests.compilers.sweep import Sweep, listed


@pytest.mark.parametrize(("name", "size"), [("gcc", 40), ("clang", 20), ("clang-cl", 12), ("nvcc", 1)])
def test_options_touch_only_the_files_that_their_class_allows(tmp_path, name, size):
    sweep, options = Sweep(name, tmp_path), listed(name)
    random.Random(1).shuffle(options)
    cached = filter(sweep.is_cached, options)
    sample = [next(cached) for _ in range(size)]
    assert {option: faults for option in sample if (faults := sweep.faults(option))} == {}


def test_a_wrong_class_is_found(tmp_path, monkeypatch):
    sweep = Sweep("gcc", tmp_path)
    assert sweep.faults(("-fstack-usage",)) == sweep.faults(("-specs=./value",)) == []
    for module in (base, toolchain):
        monkeypatch.setattr(module, "refuse", lambda options, trusted: None)
    assert sweep.faults(("-fdump-tree-original",))[0].startswith("leaves ")
    assert sweep.faults(("-fbranch-probabilities",)) == [f"reads {tmp_path}/work/a.gcda"]

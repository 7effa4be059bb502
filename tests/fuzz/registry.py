import importlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

FINDINGS = Path(__file__).parent / "findings"


class Target(NamedTuple):
    run: Callable[[bytes], object]  # Gives something true if the parser accepted the input.
    seeds: tuple[bytes, ...]


_targets = {}


def target(*seeds):
    def register(run):
        _targets[run.__name__] = Target(run, seeds)
        return run

    return register


def load():
    for module in ("requests", "entries", "stored", "client"):
        importlib.import_module(f"tests.fuzz.{module}")
    return _targets

import pytest

from tests.fuzz import registry

TARGETS = registry.load()


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_accepted_and_survive_being_cut(name):
    """A seed that its parser refuses would leave the fuzzer outside the code that matters."""
    run, seeds = TARGETS[name]
    assert [bool(run(seed)) for seed in seeds] == [True] * len(seeds)
    for seed in seeds:
        for size in range(0, len(seed), 1 + len(seed) // 100):
            run(seed[:size])


@pytest.mark.parametrize(
    "path", sorted(registry.FINDINGS.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_what_fuzzing_found_stays_fixed(path):
    TARGETS[path.parent.name].run(path.read_bytes())

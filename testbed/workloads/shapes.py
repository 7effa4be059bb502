"""The workloads. Only sizes and compile times are measured; the habits of these teams are assumptions."""

from typing import NamedTuple


class Shape(NamedTuple):
    days: int
    files: int
    cuda_share: float
    variants: tuple[str, ...]
    pythons: int
    pulls_per_day: float
    pull_jobs: int  # How much of the matrix a pull request builds.
    merged: float  # The share of pull requests that are merged.
    main_hours: float  # The least time between two builds of main.
    release_days: float = 0  # Between two release branches.
    nightly: bool = False
    one_offs_per_day: float = 0  # Branches that are built once, with everything changed.
    merge_queue: bool = False
    manifests: bool = True  # ccache has them, and sccache does not.
    core_header: float = 0.04
    module_header: float = 0.25


CUDA = ("11.8", "12.4", "12.6", "12.8")

# The policies' constants were chosen on these, with seeds 1 and 2.
TUNED_ON = {
    "matrix": Shape(28, 60, 0.25, CUDA, 5, 5, 4, 0.7, 8, release_days=10, nightly=True),
    "team": Shape(90, 150, 0, ("cpu",), 1, 2, 1, 0.85, 0, release_days=30),
}
HELD_OUT = {
    "flood": Shape(
        30, 100, 0.25, CUDA[:2], 1, 4, 2, 0.7, 0, release_days=15, nightly=True, one_offs_per_day=8
    ),
    "queue": Shape(
        30, 200, 0.1, CUDA[:2], 1, 8, 2, 0.8, 0, release_days=7, merge_queue=True, manifests=False
    ),
}
SHAPES = TUNED_ON | HELD_OUT

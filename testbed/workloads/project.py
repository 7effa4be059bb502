"""A made-up code base whose files have the sizes and compile times of real ones, and changes to it."""

import csv
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

FILES_PER_MODULE = 10
JITTER = 0.3  # The deviation of the logarithm, so that no two files are the same.
OBJECT_CHANGES = 0.3  # How often a header's change shows in the object. Otherwise the blob is shared.


class File(NamedTuple):
    cuda: bool
    python: bool  # Whether it includes Python.h.
    compile_ms: int
    result_bytes: int
    manifest_bytes: int


class Version(NamedTuple):
    """Of one file. Changes add to these, so they commute, and a merge gives what the pull request built."""

    source: int = 0
    headers: int = 0
    code: int = 0


def apply(tree, change):
    return tuple(
        Version(*map(sum, zip(version, change[index], strict=True))) if index in change else version
        for index, version in enumerate(tree)
    )


class Project:
    def __init__(self, shape, random):
        self.shape, self.random = shape, random
        with Path(__file__).with_name("calibration.csv").open() as file:
            self._measured = list(csv.DictReader(file))
        self.files = [self._file(index < shape.files * shape.cuda_share) for index in range(shape.files)]
        random.shuffle(self.files)
        self.first_tree = (Version(),) * shape.files
        self._edited = list(accumulate(1 / rank for rank in range(1, shape.files + 1)))

    def _file(self, cuda):
        row = self.random.choice([row for row in self._measured if (row["language"] == "cuda") == cuda])
        figures = (int(row[name]) * self.random.lognormvariate(0, JITTER) for name in File._fields[2:])
        return File(cuda, not cuda and self.random.random() < 0.1, *map(round, figures))

    def change(self):
        """A few sources, and sometimes a module's header or one that everything includes."""
        random, count = self.random, self.shape.files
        sources = random.choices(range(count), cum_weights=self._edited, k=random.randint(1, 3))
        draw, step = random.random(), random.getrandbits(40)
        if draw < self.shape.core_header:
            including = range(count)
        elif draw < self.shape.core_header + self.shape.module_header:
            start = sources[0] // FILES_PER_MODULE * FILES_PER_MODULE
            including = range(start, min(start + FILES_PER_MODULE, count))
        else:
            including = ()
        change = {index: Version(0, step, step * (random.random() < OBJECT_CHANGES)) for index in including}
        return change | dict.fromkeys(sources, Version(step, step, step))

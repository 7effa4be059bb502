"""A team's weeks of work, as the builds that its CI runs."""

import heapq
from itertools import count
from typing import NamedTuple

from testbed.workloads.project import Version, apply

MAIN = "refs/heads/main"
HOUR, DAY = 3600, 86400
START = 1_736_121_600  # A Monday.
RELEASE_LIFE = 3  # A release branch gets fixes until this many more are cut.
BACKPORT_DAYS = 3


class Build(NamedTuple):
    time: float
    ref: str
    base: str | None
    tree: tuple
    whole_matrix: bool
    flags: str = "ci"


class History:
    """Each activity is a generator that yields the seconds until its next step."""

    def __init__(self, project):
        self.project, self.shape, self.random = project, project.shape, project.random
        self.trees = {MAIN: project.first_tree}
        self.now, self.numbers, self.agenda, self.built = START, count(1), [], []

    def builds(self):
        shape = self.shape
        self.start(self.build_main())
        self.start(self.arrivals(shape.pulls_per_day, lambda: self.pull_request(MAIN)))
        self.start(self.arrivals(shape.one_offs_per_day, self.one_off))
        if shape.release_days:
            self.start(self.cut_releases())
        if shape.nightly:
            self.start(self.nightlies())
        while self.now < START + shape.days * DAY:
            self.now, _, activity = heapq.heappop(self.agenda)
            if (delay := next(activity, None)) is not None:
                self.start(activity, delay)
        return self.built

    def start(self, activity, delay=0):
        heapq.heappush(self.agenda, (self.now + delay, next(self.numbers), activity))

    def build(self, *what):
        self.built.append(Build(self.now, *what))

    def arrivals(self, per_day, activity, days=float("inf")):
        end = self.now + days * DAY
        while per_day and self.now < end:
            yield self.random.expovariate(per_day / DAY)
            if (self.now - START) // DAY % 7 < 5 or self.random.random() < 0.2:
                self.start(activity())

    def build_main(self):
        tree = None
        while True:
            if tree is self.trees[MAIN]:
                yield 300
            else:
                tree = self.trees[MAIN]
                self.build(MAIN, None, tree, True)
                yield self.shape.main_hours * HOUR

    def pull_request(self, base):
        random, number = self.random, next(self.numbers)
        changes, parent = [], self.trees[base]
        while not changes or random.random() < 0.6:
            changes.append(self.project.change())
            if random.random() < 0.5:  # A rebase, or CI that builds the merge commit.
                parent = self.trees[base]
            self.build(f"refs/pull/{number}", base, _with(parent, changes), False)
            yield 3 * HOUR * random.lognormvariate(0, 1.5)
        if random.random() < self.shape.merged:
            tree = self.trees[base] = _with(self.trees[base], changes)
            if self.shape.merge_queue:
                self.build(f"refs/heads/gh-readonly-queue/main/pr-{number}", base, tree, True)
            if base != MAIN:
                self.build(base, None, tree, True)

    def one_off(self):
        step = self.random.getrandbits(40)
        tree = apply(self.trees[MAIN], dict.fromkeys(range(self.shape.files), Version(0, step, step)))
        self.build(f"refs/heads/try/{next(self.numbers)}", None, tree, False)
        yield 0

    def cut_releases(self):
        yield DAY
        for number in count(1):
            ref = f"refs/heads/release/{number}"
            self.trees[ref] = apply(self.trees[MAIN], self.project.change())
            self.build(ref, None, self.trees[ref], True)
            life = RELEASE_LIFE * self.shape.release_days
            self.start(self.arrivals(1 / BACKPORT_DAYS, lambda ref=ref: self.pull_request(ref), life))
            yield self.shape.release_days * DAY

    def nightlies(self):
        while True:
            self.build(MAIN, None, self.trees[MAIN], True, "nightly")
            yield DAY


def _with(tree, changes):
    for change in changes:
        tree = apply(tree, change)
    return tree

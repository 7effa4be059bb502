"""What each cause has cost over time, in all jobs, also those that are no longer listed. No I/O."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from cacheserver.protocol.scopes import Scope
from cacheserver.status.jobs import MAX_SOURCES, Cause, Job
from cacheserver.status.series import Counts, Series, total


class CauseKey(NamedTuple):
    scope: Scope
    is_uncacheable: bool
    kind: str
    subject: str


@dataclass(slots=True)
class CauseRow:
    latest: Cause  # As the last job worded it, with the sources of the last few.
    job_id: str  # Of that job.
    series: Series

    def copy(self) -> "CauseRow":
        return CauseRow(self.latest, self.job_id, self.series.copy())

    def absorb(self, other: "CauseRow") -> None:
        older, newer = sorted((self, other), key=lambda row: row.series.latest)
        sources = tuple(dict.fromkeys(newer.latest.sources + older.latest.sources))[:MAX_SOURCES]
        self.latest, self.job_id = replace(newer.latest, sources=sources), newer.job_id
        self.series.absorb(other.series)


CauseTable = dict[CauseKey, CauseRow]


def add_causes(table: CauseTable, job: Job) -> None:
    for is_uncacheable, causes in ((False, job.causes), (True, job.plain)):
        for cause in causes:
            row = CauseRow(cause, job.id, Series(long_lived=False))
            row.series.add(
                job.ended_at, Counts(lost_ms=round(cause.seconds * 1000), jobs=1, files=cause.files)
            )
            _add(table, CauseKey(job.scope, is_uncacheable, cause.kind, cause.subject), row)


def shrink_causes(table: CauseTable, limit: int, now: float) -> None:
    """Takes rows from the projects that have the most, and first those that cost least for their age.

    A row of one ref is added to the same cause's row for all other refs, and such a row is dropped.
    """

    def worth(key: CauseKey) -> float:
        series = table[key].series
        idle_hours = max(now - series.latest, 0) / 3600
        return (total(series.steps["30d"].values()).lost_ms + 1) / (idle_hours + 1)

    while len(table) > limit:
        ((project, rows),) = Counter(key.scope.project for key in table).most_common(1)
        keys = sorted((key for key in table if key.scope.project == project), key=worth)
        for key in keys[: rows // 8 + 1]:
            if key.scope.ref:
                _add(table, key._replace(scope=key.scope._replace(ref="")), table.pop(key))
            else:
                del table[key]


def _add(table: CauseTable, key: CauseKey, row: CauseRow) -> None:
    if key in table:
        table[key].absorb(row)
    else:
        table[key] = row

"""All that the status page adds up over time, and its stored form. No I/O."""

from dataclasses import dataclass, field

from cacheserver.protocol.scopes import Scope
from cacheserver.status import stored
from cacheserver.status.causes import CauseKey, CauseRow, CauseTable, add_causes, shrink_causes
from cacheserver.status.jobs import Job
from cacheserver.status.series import Counts, Series, merge_idle_rows

MAX_SCOPES = 500
MAX_CAUSES = 1000

_HEADER = b"CSHIST\x03"


@dataclass
class Totals:
    scopes: dict[Scope, Series] = field(default_factory=dict)
    causes: CauseTable = field(default_factory=dict)

    def copy(self) -> "Totals":
        return Totals(
            {scope: series.copy() for scope, series in self.scopes.items()},
            {key: row.copy() for key, row in self.causes.items()},
        )

    def add(self, now: float, scope: Scope, long_lived: bool, counts: Counts) -> None:
        self.scopes.setdefault(scope, Series(long_lived)).add(now, counts)
        merge_idle_rows(self.scopes, MAX_SCOPES)

    def add_job(self, job: Job, long_lived: bool) -> None:
        counts = Counts(lost_ms=sum(round(cause.seconds * 1000) for cause in job.causes))
        if job.write_only:
            counts = counts._replace(write_only=job.misses)
        else:
            saved_ms = round(job.host_seconds_saved * 1000)
            counts = counts._replace(
                host_hits=job.host_hits, host_misses=job.host_misses, host_saved_ms=saved_ms
            )
        if any(counts):
            self.add(job.ended_at, job.scope, long_lived, counts)
        add_causes(self.causes, job)
        shrink_causes(self.causes, MAX_CAUSES, job.ended_at)


@dataclass
class _Stored:
    scopes: list[tuple[Scope, Series]]
    causes: list[tuple[CauseKey, CauseRow]]


def encode(totals: Totals, max_bytes: int) -> bytes:
    """Gives up detail, in `totals` itself, until it fits. Empty if nothing does."""
    scopes, causes = totals.scopes, totals.causes
    while len(data := stored.encode(_HEADER, _Stored([*scopes.items()], [*causes.items()]))) > max_bytes:
        if len(scopes) <= 1 and not causes:
            return b""
        now = max((row.series.latest for row in causes.values()), default=0)
        merge_idle_rows(scopes, max(1, len(scopes) * 2 // 3))
        shrink_causes(causes, len(causes) // 2, now)
    return data


def decode(data: bytes) -> Totals:
    """Raises ValueError."""
    found = stored.decode(_HEADER, data, _Stored)
    return Totals(dict(found.scopes), dict(found.causes))

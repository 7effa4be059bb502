"""Turns a study into the flags to use, and the reasons."""

from typing import NamedTuple

from cacheserver.eviction.evictor import DEFAULT_POLICY, POLICIES
from cacheserver.protocol.units import format_duration, format_size
from cacheserver.settings.server import MIN_DISK_SIZE
from cacheserver.tuning.study import DAY, Row, Study

MIN_REQUESTS = 1000
CLOSE_ENOUGH = 0.02

_WEEK = 7 * DAY


class Advice(NamedTuple):
    reasons: list[str]
    disk: Row | None = None  # None if the trace cannot support any advice. It may be today's.
    bucket: Row | None = None  # None leaves the lifetime as it is.


def advise(study: Study) -> Advice:
    workload, bound = study.workload, study.unlimited.outcome
    offered = [row for row in study.all_disks if row.policy in POLICIES]
    if workload.requests < MIN_REQUESTS:
        why = f"The trace is too short: it has {workload.requests:,} of the {MIN_REQUESTS:,} requests needed"
        return Advice([f"{why}. A week of traffic is best."])
    if bound.misses == bound.requests:
        return Advice(["The trace is too short: nothing in it is asked for twice."])
    if not any(row.policy in POLICIES for row in study.disks):
        return Advice([f"None of these policies is a setting; those are {', '.join(POLICIES)}."])
    if not (offered := [row for row in offered if row.size >= MIN_DISK_SIZE]):
        return Advice([f"The server takes no --disk-size under {format_size(MIN_DISK_SIZE)}."])
    if all(row.outcome.misses + row.fetches >= row.outcome.requests for row in offered):
        return Advice(
            ["No size tried keeps anything until it is needed again: a larger disk would lose less."]
        )

    size, size_reason = _size(study, offered)
    policy, policy_reason = _policy(study, [row for row in offered if row.size <= size], size)
    disk = next(row for row in offered if (row.policy, row.size) == (policy, size))
    reasons, bucket = [size_reason, policy_reason], None
    if study.buckets:
        bucket, lifetime_reason = _lifetime(study)
        reasons.append(lifetime_reason)
    if workload.seconds < _WEEK:
        reasons.append(
            f"The trace covers only {format_duration(workload.seconds)}, and misses what is used weekly. "
            "Take the size as a lower bound, and do not shrink a disk on this evidence."
        )
    return Advice(reasons, disk, bucket if study.backed else None)


def flags(disk: Row, bucket: Row | None) -> str:
    lifetime = f" --s3-ttl {_duration_flag(bucket.lifetime)}" if bucket else ""
    return f"--eviction {disk.policy} --disk-size {_size_flag(disk.size)}{lifetime}"


def _gains(study: Study, row: Row, over: Row) -> bool:
    """Whether it saves enough time, or enough traffic to S3, to be worth a change."""
    if over.fetches - row.fetches > CLOSE_ENOUGH * len(study.workload.times):
        return True
    return study.loss(over) > study.loss(row) * (1 + CLOSE_ENOUGH)


def _close(study: Study, row: Row) -> bool:
    if row.fetches > CLOSE_ENOUGH * len(study.workload.times):
        return False
    return study.loss(row) <= study.loss(study.unlimited) * (1 + CLOSE_ENOUGH)


def _size(study: Study, rows: list[Row]) -> tuple[int, str]:
    if enough := [row for row in rows if _close(study, row)]:
        best, aim = enough[0], f"loses within {CLOSE_ENOUGH:.0%} of what an unlimited disk loses"
        if study.backed:
            aim += f", with at most {CLOSE_ENOUGH:.0%} of the traffic going to S3"
        reason = f"{format_size(best.size)} is the smallest size tried that {aim}."
    else:
        least = min(rows, key=study.loss)
        best = next(row for row in rows if not _gains(study, least, over=row))
        reason = f"{format_size(best.size)} is as good as any size tried, and a larger disk would lose less."
    if not (current := study.current):
        return best.size, reason
    here = min((row for row in rows if row.size == current.size), key=study.loss)
    if best.size > current.size and not any(_gains(study, row, over=here) for row in rows):
        return current.size, f"No size tried does clearly better than today's {format_size(current.size)}."
    if best.size > current.size and not _gains(study, best, over=here):
        best = next(row for row in rows if _gains(study, row, over=here))
        reason = f"{format_size(best.size)} is the smallest size tried that does clearly better than today's."
    if best.size < current.size and study.workload.seconds < _WEEK:
        return current.size, f"Today's size stays. {reason}"
    return best.size, reason


def _policy(study: Study, rows: list[Row], size: int) -> tuple[str, str]:
    """The best at this size. Among equals, the one that does best when traffic outgrows the disk."""
    here = {row.policy: row for row in rows if row.size == size}
    least = min(map(study.loss, here.values()))
    close = [name for name, row in here.items() if _close(study, row)]
    equals = close or [name for name, row in here.items() if study.loss(row) <= least * (1 + CLOSE_ENOUGH)]
    nearest = sorted({row.size for row in rows})[-3:]
    totals = {
        name: sum(study.loss(row) for row in rows if row.policy == name and row.size in nearest)
        for name in equals
    }
    best = min(totals, key=totals.__getitem__)
    if len(here) == 1:
        return best, f"{best} is the only setting that was tried."
    kept = here.get(study.current.policy) if study.current else None
    if kept and not any(_gains(study, row, over=kept) for row in here.values()):
        return kept.policy, f"No policy does clearly better than {kept.policy} at that size."
    if len(equals) == 1:
        return best, f"{best} loses the least at that size."
    if DEFAULT_POLICY in totals and totals[DEFAULT_POLICY] <= totals[best] * (1 + CLOSE_ENOUGH):
        return DEFAULT_POLICY, f"{DEFAULT_POLICY} is the default, and no other policy does clearly better."
    return best, f"{best} loses the least at that size and those below, so it leaves most room to grow."


def _lifetime(study: Study) -> tuple[Row | None, str]:
    # An entry must have had time to expire and be wanted again.
    judged = [row for row in study.buckets if 2 * row.lifetime <= study.workload.seconds]
    if not (enough := [row for row in judged if _close(study, row)]):
        if not judged:
            return None, "The trace is too short to judge an S3 lifetime: leave --s3-ttl as it is."
        longest = _duration_flag(max(row.lifetime for row in judged))
        return (
            None,
            f"With S3, a lifetime of more than {longest} would lose less: that is the longest judged.",
        )
    row = min(enough, key=lambda row: row.lifetime)
    current = study.current_bucket
    is_no_dearer = current and current.monthly_cost <= row.monthly_cost * (1 + CLOSE_ENOUGH)
    if current and is_no_dearer and not _gains(study, row, over=current):
        return current, "No S3 lifetime tried loses or costs clearly less than today's."
    flag = f"--s3-ttl {_duration_flag(row.lifetime)}"
    return row, (
        f"With S3, {flag} is the shortest lifetime tried that is within {CLOSE_ENOUGH:.0%} of keeping "
        f"everything. The bucket settles near {format_size(row.size)}, at ${row.monthly_cost:,.2f} a month."
    )


def _size_flag(size: int) -> str:
    units = (("TiB", 40), ("GiB", 30), ("MiB", 20))
    return next((f"{size >> shift}{unit}" for unit, shift in units if not size % (1 << shift)), str(size))


def _duration_flag(seconds: float) -> str:
    return f"{seconds // DAY:.0f}d" if not seconds % DAY else f"{seconds:.0f}s"

"""Turns a study into the flags to use, and the reasons."""

from typing import NamedTuple

from cacheserver.eviction.evictor import DEFAULT_POLICY, POLICIES
from cacheserver.protocol.units import format_duration, format_size
from cacheserver.tuning.study import DAY, Row, Study

MIN_REQUESTS = 1000
CLOSE_ENOUGH = 0.02


class Advice(NamedTuple):
    flags: str  # Empty if the trace cannot support any.
    reasons: list[str]


def advise(study: Study) -> Advice:
    workload, bound = study.workload, study.unlimited.outcome
    offered = [row for row in study.disks if row.policy in POLICIES]
    if workload.requests < MIN_REQUESTS:
        why = f"The trace is too short: it has {workload.requests:,} of the {MIN_REQUESTS:,} requests needed"
        return Advice("", [f"{why}. A week of traffic is best."])
    if bound.misses == bound.requests:
        return Advice("", ["The trace is too short: nothing in it is asked for twice."])
    if not offered:
        return Advice("", [f"None of these policies is a setting; those are {', '.join(POLICIES)}."])

    size, size_reason = _size(study, offered)
    policy, policy_reason = _policy(study, [row for row in offered if row.size <= size], size)
    flags, reasons = f"--eviction {policy} --disk-size {_size_flag(size)}", [size_reason, policy_reason]
    if study.buckets:
        lifetime_flag, lifetime_reason = _lifetime(study)
        flags += lifetime_flag * study.backed
        reasons.append(lifetime_reason)
    if workload.seconds < 7 * DAY:
        reasons.append(
            f"The trace covers only {format_duration(workload.seconds)}, and misses what is used weekly. "
            "Take the size as a lower bound, and do not shrink a disk on this evidence."
        )
    return Advice(flags, reasons)


def _close(study: Study, row: Row) -> bool:
    if row.fetches > CLOSE_ENOUGH * len(study.workload.times):
        return False
    return study.loss(row) <= study.loss(study.unlimited) * (1 + CLOSE_ENOUGH)


def _size(study: Study, rows: list[Row]) -> tuple[int, str]:
    if enough := [row.size for row in rows if _close(study, row)]:
        aim = f"loses within {CLOSE_ENOUGH:.0%} of what an unlimited disk loses"
        if study.backed:
            aim += f", with at most {CLOSE_ENOUGH:.0%} of the traffic going to S3"
        return min(enough), f"{format_size(min(enough))} is the smallest size tried that {aim}."
    best = min(rows, key=lambda row: (study.loss(row), row.size))
    return best.size, f"{format_size(best.size)} is the best size tried, and a larger disk would lose less."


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
    if len(equals) == 1:
        return best, f"{best} loses the least at that size."
    if DEFAULT_POLICY in totals and totals[DEFAULT_POLICY] <= totals[best] * (1 + CLOSE_ENOUGH):
        return DEFAULT_POLICY, f"{DEFAULT_POLICY} is the default, and no other policy does clearly better."
    return best, f"{best} loses the least at that size and those below, so it leaves most room to grow."


def _lifetime(study: Study) -> tuple[str, str]:
    # An entry must have had time to expire and be wanted again.
    judged = [row for row in study.buckets if 2 * row.lifetime <= study.workload.seconds]
    if not (enough := [row for row in judged if _close(study, row)]):
        if not judged:
            return "", "The trace is too short to judge an S3 lifetime: leave --s3-ttl as it is."
        longest = _duration_flag(max(row.lifetime for row in judged))
        return "", f"With S3, a lifetime of more than {longest} would lose less: that is the longest judged."
    row = min(enough, key=lambda row: row.lifetime)
    flag = f"--s3-ttl {_duration_flag(row.lifetime)}"
    return f" {flag}", (
        f"With S3, {flag} is the shortest lifetime tried that is within {CLOSE_ENOUGH:.0%} of keeping "
        f"everything. The bucket settles near {format_size(row.size)}, at ${row.monthly_cost:,.2f} a month."
    )


def _size_flag(size: int) -> str:
    units = (("TiB", 40), ("GiB", 30), ("MiB", 20))
    return next((f"{size >> shift}{unit}" for unit, shift in units if not size % (1 << shift)), str(size))


def _duration_flag(seconds: float) -> str:
    return f"{seconds // DAY:.0f}d" if not seconds % DAY else f"{seconds:.0f}s"

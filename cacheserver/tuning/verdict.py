"""What the tuner leads with: how the server does today, what to set, and what that is worth."""

from typing import NamedTuple

from cacheserver.protocol.units import format_duration, format_size
from cacheserver.tuning.advice import Advice, flags
from cacheserver.tuning.study import Row, Study
from cacheserver.tuning.tables import HOUR_MS


class Side(NamedTuple):
    setting: str
    figures: str


class Verdict(NamedTuple):
    today: Side | None  # None for a trace that is not a server's.
    advised: Side | None
    worth: str


def verdict(study: Study, advice: Advice) -> Verdict:
    today = _today(study)
    if not advice.disk:
        return Verdict(today, None, "")
    advised = Side(f"cacheserver serve {flags(advice.disk, advice.bucket)}", _figures_of(study, advice.disk))
    return Verdict(today, advised, _worth(study, advice.disk, advice.bucket) if today else "")


def _today(study: Study) -> Side | None:
    workload = study.workload
    if study.current:
        return Side(flags(study.current, study.current_bucket), _figures_of(study, study.current))
    if not workload.from_server:
        return None
    figures = _figures(study, workload.stores + workload.unstored, workload.stored_ms)
    return Side("as recorded; the trace does not say with which settings", figures)


def _figures_of(study: Study, row: Row) -> str:
    figures = _figures(study, row.outcome.misses, row.outcome.compile_ms)
    if study.backed:
        figures += f", {row.fetches:,} fetches from S3 in {format_duration(row.fetch_ms / 1000)}"
    return figures


def _figures(study: Study, misses: int, lost_ms: float) -> str:
    lost = (
        f"{lost_ms / HOUR_MS:,.3f} compile hours lost" if study.workload.has_times else f"{misses:,} misses"
    )
    return f"{1 - misses / study.unlimited.outcome.requests:.2%} hit rate, {lost}"


def _worth(study: Study, disk: Row, bucket: Row | None) -> str:
    workload, current, changes = study.workload, study.current, []
    if disk == current and bucket in (None, study.current_bucket):
        return "That is today's setting: no change that was tried is worth making."
    recorded = workload.stored_ms if workload.has_times else workload.stores + workload.unstored
    before = study.loss(current) if current else recorded
    if saved := before - study.loss(disk):
        share = f" ({abs(saved) / before:.0%} of today's loss)" if before else ""
        changes.append(f"{'saves' if saved > 0 else 'costs'} {_amount(study, saved)} over the trace{share}")
    if current and (freed := current.size - disk.size):
        changes.append(f"takes {format_size(abs(freed))} {'less' if freed > 0 else 'more'} disk")
    if bucket and study.current_bucket and bucket != study.current_bucket:
        cheaper = study.current_bucket.monthly_cost - bucket.monthly_cost
        changes.append(f"costs ${abs(cheaper):,.2f} {'less' if cheaper >= 0 else 'more'} a month in S3")
        if avoided := study.loss(study.current_bucket) - study.loss(bucket):
            changes.append(f"loses {_amount(study, avoided)} {'less' if avoided > 0 else 'more'} to expiry")
    return f"It {', and '.join(changes)}." if changes else "It loses as much as the recorded server did."


def _amount(study: Study, loss: float) -> str:
    if not study.workload.has_times:
        return f"{abs(loss):,.0f} misses"
    return f"{abs(loss) / HOUR_MS:,.1f} hours" if abs(loss) > HOUR_MS else format_duration(abs(loss) / 1000)

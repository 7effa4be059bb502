"""A study as one page that needs no other file. Needs the `plot` extra."""

import io
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from cacheserver.eviction.evictor import POLICIES
from cacheserver.protocol.units import format_duration, format_size
from cacheserver.tuning import tables
from cacheserver.tuning.advice import Advice
from cacheserver.tuning.study import Row, Study

_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def page(name: str, study: Study, advice: Advice, notes: list[str]) -> str:
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    return template.render(
        name=name,
        summary=tables.summary(study),
        notes=notes,
        advice=advice,
        charts=_charts(study),
        tables=tables.tables(study),
    )


def _charts(study: Study) -> dict[str, str]:
    loss = ("Compile hours lost", "compile_hours_lost") if study.workload.has_times else ("Misses", "misses")
    measures = [loss, ("Hit rate", "hit_rate"), ("Byte hit rate", "byte_hit_rate")]
    if study.backed:
        measures = [("Hours spent fetching from S3", "s3_fetch_hours"), ("Fetches from S3", "s3_fetches")]
    charts = {
        f"{title}, by disk size": _chart(study, study.disks, "size_bytes", field, format_size)
        for title, field in measures
    }
    if study.buckets:
        for title, field in (loss, ("Dollars a month", "monthly_cost_usd")):
            chart = _chart(study, study.buckets, "s3_ttl_seconds", field, format_duration)
            charts[f"{title}, by S3 lifetime"] = chart
    return charts


def _chart(study: Study, rows: list[Row], x: str, y: str, label: Callable[[float], str]) -> str:
    points = [tables.figures(study, row) for row in rows]
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for policy, marker in zip(dict.fromkeys(row.policy for row in rows), cycle("osD^vx")):
        line = sorted((point[x], point[y]) for point in points if point["policy"] == policy)
        faint = policy not in POLICIES and rows is study.disks
        axes.plot(*zip(*line, strict=True), label=policy, marker=marker, ms=4, alpha=0.4 if faint else 1)
    if (bound := tables.figures(study, study.unlimited).get(y)) is not None:
        axes.axhline(bound, color="black", linestyle="--", linewidth=1, label="unlimited")
    ticks = sorted({point[x] for point in points})
    axes.set_xscale("log")
    axes.set_xticks(ticks, [label(tick) for tick in ticks])
    axes.minorticks_off()
    if y.endswith("rate"):
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:.1%}")
    else:
        axes.set_ylim(0, max(point[y] for point in points) * 1.08 or 1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.legend(frameon=False)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata=_NO_METADATA)
    return "<svg" + svg.getvalue().partition("<svg")[2]

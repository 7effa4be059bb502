"""A study as one page that needs no other file. Needs the `plot` extra."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cacheserver.protocol.units import format_duration, format_size
from cacheserver.tuning import tables
from cacheserver.tuning.advice import Advice
from cacheserver.tuning.reference_policies import REFERENCE_POLICIES
from cacheserver.tuning.study import Row, Study
from cacheserver.tuning.verdict import verdict

_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# A policy looks the same in every report. The colours can be told apart with any kind of colour blindness.
_LOOKS = {
    "payoff": ("#0072b2", "o"),
    "gdsf": ("#d55e00", "s"),
    "lru": ("#009e73", "D"),
    "fifo": ("#cc79a7", "^"),
    "sieve": ("#e69f00", "v"),
    "s3fifo": ("#56b4e9", "x"),
}
_OTHER_LOOK = "#555555", "o"
_MARKERS = {"today": ("s", 15), "advised": ("o", 11)}


def page(name: str, study: Study, advice: Advice, notes: list[str]) -> str:
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    return template.render(
        name=name,
        summary=tables.summary(study),
        notes=notes,
        verdict=verdict(study, advice),
        reasons=advice.reasons,
        charts=_charts(study, advice),
        tables=tables.tables(study, advice),
    )


def _charts(study: Study, advice: Advice) -> dict[str, str]:
    loss = ("Compile hours lost", "compile_hours_lost") if study.workload.has_times else ("Misses", "misses")
    measures = [loss, ("Hit rate", "hit_rate"), ("Byte hit rate", "byte_hit_rate")]
    if study.backed:
        measures = [("Hours spent fetching from S3", "s3_fetch_hours"), ("Fetches from S3", "s3_fetches")]
    charts = {
        f"{title}, by disk size": _chart(study, advice, study.all_disks, "size_bytes", field, format_size)
        for title, field in measures
    }
    if study.all_buckets:
        for title, field in (loss, ("Dollars a month", "monthly_cost_usd")):
            chart = _chart(study, advice, study.all_buckets, "s3_ttl_seconds", field, format_duration)
            charts[f"{title}, by S3 lifetime"] = chart
    return charts


def _chart(
    study: Study, advice: Advice, rows: list[Row], x: str, y: str, label: Callable[[float], str]
) -> str:
    points = [tables.figures(study, row) for row in rows]
    figure = Figure(figsize=(4.2, 3.6), layout="constrained")  # Its text is legible at a phone's width.
    axes = figure.subplots()
    for policy in dict.fromkeys(row.policy for row in rows):
        line = sorted((point[x], point[y]) for point in points if point["policy"] == policy)
        (colour, marker), alpha = _LOOKS.get(policy, _OTHER_LOOK), 0.45 if policy in REFERENCE_POLICIES else 1
        axes.plot(*zip(*line, strict=True), label=policy, color=colour, marker=marker, ms=4, alpha=alpha)
    for name, (marker, size) in _MARKERS.items():
        for row, point in zip(rows, points, strict=True):
            if tables.marks(study, advice, row)[name]:
                ring: dict[str, Any] = {
                    "marker": marker,
                    "ms": size,
                    "mfc": "none",
                    "mec": "black",
                    "mew": 1.5,
                }
                axes.add_line(Line2D([point[x]], [point[y]], linestyle="", label=name, clip_on=False, **ring))
    if (bound := tables.figures(study, study.unlimited).get(y)) is not None:
        axes.axhline(bound, color="black", linestyle="--", linewidth=1, label="unlimited")
    ticks = sorted({point[x] for point in points})
    axes.set_xscale("log")
    axes.set_xticks(ticks, [label(tick) for tick in ticks], rotation=40, ha="right", rotation_mode="anchor")
    axes.minorticks_off()
    if y.endswith("rate"):
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:.1%}")
    else:
        axes.set_ylim(0, max(point[y] for point in points) * 1.08 or 1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, labelspacing=0.7)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata=_NO_METADATA)
    return "<svg" + svg.getvalue().partition("<svg")[2]

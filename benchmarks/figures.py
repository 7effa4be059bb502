"""Figures beside their targets, as a table and as a plot."""

import os
import platform
import re
from pathlib import Path
from typing import NamedTuple

RESULTS = Path(__file__).parent / "results"


class Figure(NamedTuple):
    work: str
    value: float
    unit: str
    beside: str = ""
    peer: float | None = None
    measure: str = "value"  # What the target bounds: "value", "cost" (ours / peer), "gain" or "extra".
    target: float | None = None

    @property
    def result(self) -> float:
        if self.peer is None or self.measure == "value":
            return self.value
        if self.measure == "extra":
            return self.value - self.peer
        is_rate = self.unit.endswith("/s")
        return self.peer / self.value if self.measure == "gain" and not is_rate else self.value / self.peer

    @property
    def is_met(self) -> bool:
        if self.target is None:
            return True
        return self.result >= self.target if self.measure == "gain" else self.result <= self.target

    def cells(self) -> list[str]:
        forms = {
            "value": f"{{}} {self.unit}",
            "cost": "{}×",
            "gain": "{}× faster",
            "extra": f"{{}} {self.unit} more",
        }
        form, bound = forms[self.measure], "≥" if self.measure == "gain" else "≤"
        result = form.format(_number(self.result))
        if self.measure == "gain" and self.result < 1:
            result = f"{_number(1 / self.result)}× slower"
        return [
            self.work,
            f"{_number(self.value)} {self.unit}".strip(),
            "" if self.peer is None else f"{self.beside}: {_number(self.peer)} {self.unit}",
            "" if self.measure == "value" else result,
            "" if self.target is None else f"{bound} {form.format(f'{self.target:g}').strip()}",
            "" if self.target is None else "met" if self.is_met else "**missed**",
        ]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}"


def report(name: str, figures: list[Figure]) -> None:
    rows = [
        ["Work", "cacheserver", "Beside", "Result", "Target", ""],
        ["---"] * 6,
        *map(Figure.cells, figures),
    ]
    text = "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{machine()}\n"
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.md").write_text(text)
    print(f"\n{text}\nWritten to {RESULTS / name}.md")


def plot(name: str, figures: list[Figure]) -> None:
    """Each bar is our cost as a multiple of the peer's, so shorter is better in every row."""
    from matplotlib.figure import Figure as Canvas

    rows = [each for each in reversed(figures) if each.peer]
    costs = [each.peer / each.value if each.unit.endswith("/s") else each.value / each.peer for each in rows]
    axes = (canvas := Canvas(figsize=(11, 1 + 0.3 * len(rows)), layout="constrained")).subplots()
    colours = ["#2b7a4b" if cost <= 1 else "#8794a1" for cost in costs]
    bars = axes.barh([f"{each.work} / {each.beside}" for each in rows], costs, color=colours)
    axes.bar_label(bars, [f"{cost:.2f}" for cost in costs], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("time or CPU, as a multiple of the peer's (shorter is better)")
    axes.tick_params(labelsize=8)
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    canvas.savefig(RESULTS / f"{name}.png", dpi=110)
    print(f"Written to {RESULTS / name}.png")

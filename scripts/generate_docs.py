"""Writes the tables of settings and metrics into their pages: `make docs`."""

import re
from pathlib import Path

from prometheus_client.metrics import MetricWrapperBase

from cacheserver.settings.server import DECLARATIONS
from cacheserver.settings.sources import flag
from cacheserver.telemetry.metrics import Metrics

DOCS = Path(__file__).resolve().parents[1] / "docs"


def settings_rows() -> list[tuple[str, ...]]:
    rows = [("Flag", "Default", "Meaning"), ("---",) * 3]
    for name, (_, default, metavar, text) in DECLARATIONS.items():
        rows.append(
            (f"`{flag(name)}{f' {metavar}' if metavar else ''}`", f"`{default}`" if default else "", text)
        )
    return rows


def metrics_rows() -> list[tuple[str, ...]]:
    rows = [("Name, after `cacheserver_`", "Type", "Labels", "Meaning"), ("---",) * 4]
    for metric in vars(Metrics()).values():
        if isinstance(metric, MetricWrapperBase):
            (family,) = metric.describe()
            name = family.name.removeprefix("cacheserver_") + "_total" * (family.type == "counter")
            rows.append((f"`{name}`", family.type, ", ".join(metric._labelnames), family.documentation))
    return rows


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    wanted = {}
    for path, rows in ((DOCS / "settings.md", settings_rows()), (DOCS / "monitoring.md", metrics_rows())):
        before, after = re.split(
            r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)", path.read_text(), maxsplit=1
        )
        wanted[path] = before + "".join(f"| {' | '.join(row)} |\n" for row in rows) + after
    return wanted


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content)

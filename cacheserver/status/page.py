"""A report, as one HTML page that runs no script and loads nothing."""

import base64
import hashlib
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2

from cacheserver.protocol.units import format_percent
from cacheserver.status import wording
from cacheserver.status.paste import paste_blocks
from cacheserver.status.report import Report
from cacheserver.status.series import PERIODS

_FOLDER = Path(__file__).parent / "templates"
_STYLE = (_FOLDER / "page.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()

CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


NOBODY = "none"  # In place of a token's id.


class Viewer(NamedTuple):
    url: str  # The server's, as this viewer reaches it.
    token_id: str | None = None  # None if the server has no tokens.
    projects: list[str] | None = None  # Those that the viewer may see. None: all of them, also at once.


def render_page(report: Report, viewer: Viewer) -> str:
    def link(**changes: object) -> str:
        query = report["query"] | {"page": None} | changes
        return "?" + urlencode({name: value for name, value in query.items() if value})

    def clock(at: float) -> str:
        return time.strftime("%b %d" if report["step"] >= 86400 else "%H:%M", time.gmtime(at))

    if report["query"]["job"] and report["jobs"]:
        return (
            _templates()
            .get_template("job.html")
            .render(report, job=report["jobs"][0], viewer=viewer, link=link)
        )
    paste = paste_blocks(
        viewer.url,
        project=report["query"]["project"],
        branch=report["default_branch"],
        tokens=report["tokens"],
    )
    template = _templates().get_template("page.html")
    return template.render(report, report=report, viewer=viewer, link=link, clock=clock, paste=paste)


def render_error(status: int, text: str, viewer: Viewer) -> str:
    return _templates().get_template("error.html").render(status=status, text=text, viewer=viewer)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"wording": wording, "periods": PERIODS, "style": _STYLE, "nobody": NOBODY}
    environment.filters |= {
        "ago": wording.ago,
        "counted": wording.count,
        "duration": wording.duration,
        "name": wording.name,
        "percent": format_percent,
    }
    return environment

"""A report, as one HTML page that runs no script and loads nothing."""

import base64
import hashlib
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2

from cacheserver.auth.grants import Grant
from cacheserver.protocol.units import format_percent
from cacheserver.status import wording
from cacheserver.status.paste import paste_blocks
from cacheserver.status.report import DEFAULT_PERIOD, Report
from cacheserver.status.series import PERIODS

_FOLDER = Path(__file__).parent / "templates"
_STYLE = (_FOLDER / "page.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()

CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


class Viewer(NamedTuple):
    url: str  # The server's, as this viewer reaches it.
    has_tokens: bool = False
    grant: Grant | None = None  # Of the token in use.
    can_sign_out: bool = False
    projects: list[str] | None = None  # Those that the viewer may see. None: all of them, also at once.
    root: str = "./"  # The status page, from the address that was asked for.


def render_page(report: Report, viewer: Viewer) -> str:
    query = report["query"]

    def link(**changes: object) -> str:
        return "?" + urlencode(
            {name: value for name, value in (query | {"page": None} | changes).items() if value}
        )

    def job_link(job_id: str) -> str:
        """The job's page leads back to the same period."""
        period = {} if query["period"] == DEFAULT_PERIOD else {"period": query["period"]}
        return "?" + urlencode({"job": job_id, **period})

    def clock(at: float) -> str:
        return time.strftime("%b %d" if report["step"] >= 86400 else "%H:%M", time.gmtime(at))

    common = {"viewer": viewer, "link": link, "job_link": job_link, "back": link()}
    if query["job"] and report["jobs"]:
        return _render("job.html", **report, **common, job=report["jobs"][0])
    paste = paste_blocks(
        viewer.url, project=query["project"], branch=report["default_branch"], tokens=report["tokens"]
    )
    return _render("page.html", **report, **common, report=report, clock=clock, paste=paste)


def render_error(viewer: Viewer, query: str, status: int, text: str) -> str:
    """`query` is that of the page that was asked for, to which signing in leads back."""
    return _render("error.html", viewer=viewer, back=query and f"?{query}", status=status, text=text)


def render_sign_in(viewer: Viewer, query: str, problem: str) -> str:
    return _render("sign_in.html", viewer=viewer, back=query and f"?{query}", problem=problem)


def _render(template: str, /, **values: object) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"wording": wording, "periods": PERIODS, "style": _STYLE}
    environment.filters |= {
        "ago": wording.ago,
        "counted": wording.count,
        "duration": wording.duration,
        "name": wording.name,
        "percent": format_percent,
        "sentence": wording.as_sentence,
    }
    return environment

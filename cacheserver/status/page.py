"""A report, as one HTML page that runs no script and loads nothing."""

import base64
import hashlib
import time
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

import jinja2

from cacheserver.status import wording
from cacheserver.status.paste import paste_blocks
from cacheserver.status.report import Report
from cacheserver.status.series import PERIODS

_FOLDER = Path(__file__).parent / "templates"
_STYLE = (_FOLDER / "page.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()

CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def render_page(report: Report, url: str) -> str:
    def link(**changes: str | None) -> str:
        return "?" + urlencode({name: value for name, value in (report["query"] | changes).items() if value})

    def clock(at: float) -> str:
        return time.strftime("%b %d" if report["step"] >= 86400 else "%H:%M", time.gmtime(at))

    paste = paste_blocks(url, project=report["query"]["project"], tokens=report["tokens"])
    return _template().render(report, report=report, link=link, clock=clock, paste=paste)


@cache
def _template() -> jinja2.Template:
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
        "percent": wording.percent,
    }
    return environment.get_template("page.html")

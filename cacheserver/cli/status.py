"""`cacheserver status`: the status page, in a terminal."""

import json
import sys
from urllib.parse import urlencode

import click

from cacheserver.cli.api import Api, api_options
from cacheserver.status.report import DEFAULT_PERIOD
from cacheserver.status.series import PERIODS
from cacheserver.status.text import render_text


@click.command("status")
@api_options
@click.option("--period", type=click.Choice(list(PERIODS)), default=DEFAULT_PERIOD, show_default=True)
@click.option("--project", help="Only this project.")
@click.option("--cuda", help="Only this CUDA version.")
@click.option("--ref", help="Only this branch or ref.")
@click.option("--name", help="Only jobs with this in their name.")
@click.option("--page", help="Which twenty jobs to list; 1 has the newest.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")
def command(api: Api, as_json: bool, **query: str | None) -> None:
    """Show a replica's hit rate, recent jobs and storage."""
    given = {name: value for name, value in query.items() if value}
    report = api.call("GET", "/api/v1/status?" + urlencode(given, errors="replace"))
    text = json.dumps(report, indent=2) if as_json else render_text(report, api.url)
    # A pipe on Windows has no block characters.
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "replace").decode(encoding))

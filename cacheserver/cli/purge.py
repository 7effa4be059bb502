"""`cacheserver purge`."""

import json
from typing import Any

import click

from cacheserver.cli.api import Api, api_options
from cacheserver.model.errors import SetupError
from cacheserver.protocol.units import format_size

_SHOWN = 20


@click.command("purge")
@api_options
@click.option("--project", required=True, help="The project. Alone, it purges all of it.")
@click.option("--cuda", help="Only this CUDA version.")
@click.option("--ref", help="Only this branch or ref.")
@click.option("--key", help="Only this key.")
@click.option("--writer", help="Only what the token with this id, or one derived from it, wrote.")
@click.option("--dry-run", is_flag=True, help="List what would go, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the answer, with up to 1,000 entries, as JSON.")
def command(api: Api, as_json: bool, **rule: str | bool | None) -> None:
    """Remove entries from every replica, for good. Needs an admin token."""
    purged = api.call("POST", "/api/v1/purge", rule)
    if as_json:
        click.echo(json.dumps(purged, indent=2))
    if purged["unknown_project"]:
        hint = f": did you mean {' or '.join(purged['similar_projects'])}?" * bool(purged["similar_projects"])
        raise SetupError(f"{api.url} has no entry of project {rule['project']}{hint}")
    if not as_json:
        _describe(purged, bool(rule["dry_run"]))


def _describe(purged: dict[str, Any], dry_run: bool) -> None:
    if dry_run:
        for entry in purged["sample"][:_SHOWN]:
            click.echo("  ".join(entry[name] for name in ("cuda", "ref", "key", "writer")).rstrip())
        if purged["records"] > _SHOWN:
            click.echo(f"and {purged['records'] - _SHOWN:,} more")
    entries = f"{purged['records']:,} {'entry' if purged['records'] == 1 else 'entries'}"
    click.echo(f"{'Would purge' if dry_run else 'Purged'} {entries} ({format_size(purged['bytes'])}).")
    if purged["partial"]:
        click.echo("The replica is still reading the bucket, so there may be more than it has counted.")
    elif not purged["records"]:
        click.echo("Nothing matches. To see what the project has, give only --project and --dry-run.")

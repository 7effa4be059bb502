"""`cacheserver serve`."""

import logging
import os
import socket

import click

from cacheserver.cli.options import settings_options
from cacheserver.protocol.scopes import BRANCH_PREFIX
from cacheserver.settings import sources
from cacheserver.settings.server import Settings
from cacheserver.status.paste import paste_lines, remark
from cacheserver.telemetry import logs


@click.command("serve")
@settings_options()
def command(settings: Settings) -> None:
    """Run the server.

    Each setting is also a variable (CACHESERVER_DISK_SIZE) and a TOML key (disk_size), in that order
    of precedence.
    """
    from cacheserver.web.service import serve

    def announce(url: str) -> None:
        if settings.log_format == "text":
            host = socket.gethostname()
            url = settings.public_url or url.replace("//0.0.0.0:", f"//{host}:").replace("[::]", host)
            branch = settings.default_branch.removeprefix(BRANCH_PREFIX)
            lines = paste_lines(url, project=None, branch=branch, tokens=bool(settings.auth_key_file))
            click.echo(f"\n{lines}\n\n{remark(f'Status page: {url}/')}\n")

    logs.configure(settings.log_format, settings.log_level)
    if hints := list(sources.misspelt_variables(os.environ)):
        logging.getLogger(__name__).warning("%s", " ".join(hints))
    serve(settings, announce)

"""The `cacheserver` command. Each subcommand is a module of this package, imported when it is run."""

import importlib
from typing import Any

import click

from cacheserver import __version__
from cacheserver.model.errors import SetupError

_COMMANDS = ["serve", "status", "token", "tune", "purge", "verify"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, message="cacheserver %(version)s")
def main() -> None:
    """A compile cache server."""

"""What the commands share: flags made from the settings' declaration, and the look of progress bars."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from cacheserver.settings import sources
from cacheserver.settings.server import DECLARATIONS

Command = Callable[..., None]


def settings_options(names: Iterable[str] = DECLARATIONS) -> Callable[[Command], Command]:
    """The command gets `settings`. Those without a flag here still come from variables and the file."""

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def run(config: Path | None, **values: Any) -> None:
            flags = {name: values.pop(name) for name in names}
            function(settings=sources.load(flags, os.environ, config), **values)

        command: Command = run
        for name in reversed(list(names)):
            _, default, metavar, text = DECLARATIONS[name]
            if metavar:
                text += f"  [default: {default}]" if default else ""
                command = click.option(sources.flag(name), metavar=metavar, help=text)(command)
            else:
                switch = f"{sources.flag(name)}/{sources.flag('no_' + name)}"
                command = click.option(switch, default=None, help=text)(command)
        return click.option(
            "--config",
            type=click.Path(path_type=Path),
            envvar="CACHESERVER_CONFIG",
            metavar="FILE",
            help="A TOML file with settings and [projects.NAME] tables.",
        )(command)

    return decorate


def bar_options() -> dict[str, Any]:
    """For tqdm: no bar for a quick job, and few lines in a log."""
    return {"leave": False, "delay": 1, "mininterval": 0.1 if sys.stderr.isatty() else 10}

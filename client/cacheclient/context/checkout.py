"""The root of a job's sources."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cacheclient.context.ci import read_facts
from cacheclient.context.options import Options
from cacheclient.context.repository import repository_around


class Checkout(NamedTuple):
    path: Path
    is_known: bool
    """False when it is only a guess, such as a folder above the real one."""

    def spellings(self, environ: Mapping[str, str]) -> list[str]:
        """Its real path, and the one with symbolic links that the user's shell may know it by.

        There is none for a root folder, which holds the system's headers too.
        """
        real = os.path.realpath(self.path)
        if real == os.path.dirname(real):
            return []
        start = Path(environ.get("PWD") or os.getcwd())
        others = [self.path, start, *start.parents]
        same = [str(other) for other in others if other.is_absolute() and os.path.realpath(other) == real]
        return list(dict.fromkeys([real, *same]))[:2]


def find_checkout(options: Options, environ: Mapping[str, str]) -> Checkout:
    """--checkout, else the repository around the working folder, else the CI system's workspace."""
    if known := options.checkout or repository_around(os.getcwd()):
        return Checkout(Path(known), is_known=True)
    workspace = os.path.expanduser(read_facts(environ).workspace)
    # A container can have the CI system's variables without its folders.
    return Checkout(
        Path(os.path.realpath(workspace)) if os.path.isdir(workspace) else Path.cwd(), is_known=False
    )

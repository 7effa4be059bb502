"""The root of a job's sources."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from cacheclient.context.ci import read_facts
from cacheclient.context.options import Options


def find_checkout(options: Options, environ: Mapping[str, str]) -> Path:
    """--checkout, else the repository around the working folder, else the CI system's workspace."""
    if options.checkout:
        return Path(options.checkout)
    here = Path.cwd()
    if repository := _repository_around(here):
        return repository
    workspace = os.path.expanduser(read_facts(environ).workspace)
    # A container can have the CI system's variables without its folders.
    return Path(os.path.realpath(workspace)) if os.path.isdir(workspace) else here


def _repository_around(folder: Path) -> Path | None:
    """For a submodule, the repository that holds it."""
    tops = [top for top in (folder, *folder.parents) if os.path.exists(top / ".git")]
    while len(tops) > 1 and (tops[0] / ".git").is_file() and (tops[1] / ".gitmodules").exists():
        del tops[0]
    return tops[0] if tops else None

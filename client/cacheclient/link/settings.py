"""What a job tells its launchers, through files in the job's `build` folder."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

JOB_VARIABLE = "CACHECLIENT_BUILD"
"""Names the folder. `cacheclient-launch` knows this name, and that of the next file."""
SCRIPT = "launcher.py" if os.name == "nt" else "launcher.sh"
"""The launcher's side of a worker."""
BYPASS = "bypass"
"""While this file exists, every compile runs plainly."""
SETTINGS = "launcher.json"
EMPTY_SOURCE = "empty.c"
SCRATCH = "calls"
IDENTITIES = "identities"
SCCACHE_STARTED = "sccache-started"

DIRECT_CALL = "cacheclient"
"""The value of SCCACHE_RECACHE in a job. It keeps a call that goes round the launcher from hitting."""


class Settings(NamedTuple):
    folder: str
    checkouts: Sequence[str] = ()
    """The ways to spell the checkout. The first has no symbolic link in it."""
    is_checkout_known: bool = True
    """False when that is only the folder where the job started, which may hold the real checkout."""
    portable_paths: bool = False
    trusted_options: Sequence[str] = ()
    rewrite_debug: bool = False
    home: str = ""
    """The user's folder for what outlasts the job: shims, and notes on precompiled headers."""
    step_shims: str = ""
    """The folder with the shims for cicc and ptxas."""
    agent: str | int = 0
    """The address of the agent's private socket."""
    secret: str = ""
    host_scope: str = "cpu"
    """The CUDA version in the scope of what nvcc does not compile."""
    nvcc_scope: str = ""
    """The same for nvcc. When it is empty, each nvcc names its own."""
    tool_paths: Mapping[str, str] = {}
    """The stock tools that lead to the agent, by name."""
    sccache_variables: Mapping[str, str] = {}
    """The whole environment of the job's sccache daemon."""
    trusts_tool: bool = False
    job: str = ""
    """The job's name and ref."""
    verify_share: float = 0
    slots: int = 0
    """With `--share-work`, how many compiles run at once,"""
    open_calls: int = 0
    """and how many calls the build may keep open."""

    @property
    def notes_folder(self) -> str:
        return os.path.join(self.home or self.folder, "precompiled")

    def is_bypassed(self) -> bool:
        return os.access(os.path.join(self.folder, BYPASS), os.F_OK)

    def save(self) -> None:
        with open(os.path.join(self.folder, SETTINGS), "w") as file:
            json.dump(self._asdict(), file)


def load(folder: str) -> Settings | None:
    """None when `folder` is not that of a running job."""
    try:
        with open(os.path.join(folder, SETTINGS)) as file:
            return Settings(**json.load(file))._replace(folder=folder)
    except (OSError, ValueError, TypeError):
        return None

"""What a job tells its launchers, and what they tell it, through files in the job's `build` folder."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import NamedTuple

JOB_VARIABLE = "CACHECLIENT_BUILD"
"""Names the folder. `cacheclient-launch` knows this name, and those of the next two files."""
SHELL_SETTINGS = "launcher.sh"
BYPASS = "bypass"
"""While this file exists, every compile runs plainly."""
SETTINGS = "launcher.json"
EVENTS = "events"
COMPILES, PROFILES, HEADERS, PLAIN = "compiles", "profiles", "headers", "plain"
"""The files of `notes`."""
EMPTY_SOURCE = "empty.c"
SCRATCH = "calls"
IDENTITIES = "identities"
SCCACHE_STARTED = "sccache-started"

DIRECT_CALL = "cacheclient"
"""The value of SCCACHE_RECACHE in a job. It keeps a call that goes round the launcher from hitting."""


class Settings(NamedTuple):
    folder: str
    tool: str
    tool_path: str
    variables: dict[str, dict[str, str]]
    """The tool's environment for each of the routes `host` and `cuda`."""
    checkouts: list[str]
    """The ways to spell the checkout. The first has no symbolic link in it."""
    exact_paths: bool
    trusted_options: list[str]
    rewrite_debug: bool
    agent_port: int = 0
    secret: str = ""
    cuda_versions: dict[str, str] = {}  # noqa: RUF012 - never changed
    """For each of the two routes, the name of its chain at the agent."""
    sccache_path: str = ""
    """For Rust, whose route is `rust`. It is "" when the job has no sccache."""
    job: str = ""
    """The job's name and ref."""
    verify_share: float = 0
    notes_folder: str = ""
    """Where the notes on precompiled headers are kept."""
    open_calls: int = 0
    """With `--share-work`, how many calls the build may keep open. Each asks the agent for its turn."""

    def save(self) -> None:
        with open(os.path.join(self.folder, SETTINGS), "w") as file:
            json.dump(self._asdict(), file)


def load(folder: str) -> Settings | None:
    """None when `folder` is not that of a running job of this version."""
    try:
        with open(os.path.join(folder, SETTINGS)) as file:
            return Settings(**json.load(file))._replace(folder=folder)
    except (OSError, ValueError, TypeError):
        return None


class Event(NamedTuple):
    """One line of the job's events, from which the summary is counted."""

    kind: str
    text: str

    def line(self) -> str:
        return f"{self.kind}\t{' '.join(self.text.split())}\n"

    def note(self, folder: str) -> None:
        """One short append is atomic. A count is not worth a failed compile."""
        with suppress(OSError), open(os.path.join(folder, EVENTS), "ab", buffering=0) as file:
            file.write(self.line().encode(errors="replace"))

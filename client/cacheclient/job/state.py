"""The state of a job, by which a later `stop` finds and ends it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cacheclient.agent.folders import JOB_VARIABLE, read_state, states, write_state
from cacheclient.context.ci import read_facts
from cacheclient.context.options import Options
from cacheclient.context.origin import Origin


class Job(NamedTuple):
    """All that `stop` needs. It is stored in the job's folder, and holds no token."""

    options: Options
    origin: Origin
    started: float
    step_key: str  # The same for a later step of this CI job, or a later command in this directory.
    folder: Path | None = None
    cuda: str = "cpu"
    checkout: str = ""
    named_by_path: Sequence[str] = ()  # The variables whose compilers no shim stands for.
    address: str | int = 0  # Of the agent's private socket. 0: there is no agent, and `faults` says why.
    port: int = 0
    pid: int = 0
    secret: str = ""
    faults: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def save(self) -> None:
        if self.folder:
            records = {"options": self.options._asdict(), "origin": self.origin._asdict()}
            write_state(self.folder, {**self._asdict(), **records, "folder": None})


def load_job(folder: Path) -> Job | None:
    if (state := read_state(folder)) is None:
        return None
    options, origin = Options(**state["options"]), Origin(**state["origin"])
    return Job(**state)._replace(options=options, origin=origin, folder=folder)


def find_started(environ: Mapping[str, str]) -> list[Path]:
    """The folders of the jobs that a `stop` here may mean."""
    if environ.get(JOB_VARIABLE):
        return [Path(environ[JOB_VARIABLE])]
    return [folder for folder, state in states() if state["step_key"] == step_key(environ)]


def step_key(environ: Mapping[str, str]) -> str:
    return read_facts(environ).job_id or os.getcwd()

"""The record of a job, by which a later `stop` finds and ends it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cacheclient.agent.folders import JOB_VARIABLE, read_record, records, write_record
from cacheclient.agent.messages import from_json, to_json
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
    tool: str = ""
    cuda: str = "cpu"
    port: int = 0  # 0: there is no agent, and `faults` says why.
    pid: int = 0
    secret: str = ""
    faults: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def save(self) -> None:
        if self.folder:
            write_record(self.folder, to_json(self._replace(folder=None)))


def load_job(folder: Path) -> Job | None:
    if (record := read_record(folder)) is None:
        return None
    options, origin = from_json(Options, record["options"]), from_json(Origin, record["origin"])
    return from_json(Job, record)._replace(options=options, origin=origin, folder=folder)


def find_started(environ: Mapping[str, str]) -> list[Path]:
    """The folders of the jobs that a `stop` here may mean."""
    if environ.get(JOB_VARIABLE):
        return [Path(environ[JOB_VARIABLE])]
    return [folder for folder, record in records() if record["step_key"] == step_key(environ)]


def step_key(environ: Mapping[str, str]) -> str:
    return read_facts(environ).job_id or os.getcwd()

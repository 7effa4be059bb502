"""What each command does. They return the exit status."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence

from cacheclient.agent.folders import JOB_VARIABLE
from cacheclient.context.options import SETTINGS, Options, variable
from cacheclient.context.origin import find_origin
from cacheclient.errors import AgentError, UsageError
from cacheclient.job import control, exports, parallelism, vcpkg
from cacheclient.job.agent_process import AgentProcess
from cacheclient.job.child import run_command
from cacheclient.job.lifetime import start_job, stop_job, uncached
from cacheclient.job.state import Job, find_started, load_job
from cacheclient.job.summary import publish, say
from cacheclient.server.credentials import SECRET_VARIABLES, Credentials, take_credentials

_INTERRUPTED_DRAIN = 2.0  # CI systems kill a cancelled job a few seconds after they have signalled it.


def run(
    agent: AgentProcess | AgentError, options: Options, credentials: Credentials, command: Sequence[str]
) -> int:
    job, variables = start_job(agent, options, credentials, os.environ, command)
    ending = run_command(
        parallelism.with_jobs(command, variables) if job.port else command, with_variables(variables)
    )
    if ending.interrupted and (options.drain_timeout is None or options.drain_timeout > _INTERRUPTED_DRAIN):
        options = options._replace(drain_timeout=_INTERRUPTED_DRAIN)
    failed = _finish(job, options, credentials)
    return ending.status or failed


def start(agent: AgentProcess | AgentError, options: Options, credentials: Credentials, format: str) -> int:
    job, variables = start_job(agent, options, credentials, os.environ)
    fault = job.faults[0] if job.faults else None
    if options.strict and not fault:
        try:
            fault = control.check(job).fault
        except AgentError as error:
            fault = str(error)
    if options.strict and fault:
        stop_job(job, credentials, 0)
        say(f"error: {fault} (--strict)")
        return 1
    if format in exports.SHELLS:
        variables.update(dict.fromkeys(SECRET_VARIABLES, ""))
    try:
        exports.export(format, variables, os.environ, job.secret)
    except (UsageError, OSError):
        stop_job(job, credentials, 0)
        raise
    if job.port:
        say(f"started for {job.origin.project}/{job.cuda}/{job.origin.ref}")
    else:
        say(f"warning: {fault}" if job.folder is None else f"started without a cache: {fault}")
    return 0


def stop(options: Options, credentials: Credentials, format: str | None) -> int:
    jobs = [job for folder in find_started(os.environ) if (job := load_job(folder))]
    if len(jobs) > 1:
        folders = ", ".join(str(job.folder) for job in jobs)
        raise UsageError(f"several jobs were started here: set {JOB_VARIABLE} to one of {folders}")
    if jobs:
        given = {
            name: value for name, value in options._asdict().items() if value != Options._field_defaults[name]
        }
        options = jobs[0].options._replace(**given)
        if options.token_file:
            credentials = take_credentials(options.token_file, os.environ)
        status = _finish(jobs[0], options, credentials)
    else:
        say("warning: there is no job to stop: none was started here, or it has ended")
        status = int(options.strict)
    if format:
        exports.export(format, uncached(os.environ), os.environ)
    elif vcpkg.without_agent(os.environ) and (os.environ.get("VCPKG_ROOT") or shutil.which("vcpkg")):
        say(
            "note: VCPKG_BINARY_SOURCES still names this job, which an older vcpkg fails on: "
            'to go on in this shell, use eval "$(cacheclient stop --format sh)"'
        )
    return status


def env(options: Options, format: str) -> int:
    """The settings that hold anywhere, with the scope spelled out. Files and tokens stay on this machine."""
    origin = find_origin(options, os.environ)
    found = options._replace(
        project=origin.project,
        branch=origin.ref,
        base=origin.base,
        job_name=origin.job_name or None,
        read_only=origin.read_only,
        run_id=origin.run_id or None,
    )
    variables = {
        variable(name): "true" if value is True else str(value)
        for name, value in found._asdict().items()
        if value != Options._field_defaults[name] and SETTINGS[name].placeholder not in ("FILE", "DIR")
    }
    exports.export(format, variables, os.environ)
    for note in origin.notes:
        say(f"note: {note}")
    return 0


def with_variables(variables: dict[str, str]) -> dict[str, str]:
    """This process's environment with a job's variables, of which the empty ones are cleared."""
    merged = dict(os.environ)
    merged.update((name.upper() if os.name == "nt" else name, text) for name, text in variables.items())
    return {name: text for name, text in merged.items() if text or name not in variables}


def _finish(job: Job, options: Options, credentials: Credentials) -> int:
    summary = stop_job(job, credentials, options.drain_timeout)
    publish(summary, options.report, os.environ)
    if options.strict and summary.fault:
        say("error: the cache had a fault (--strict)")
        return 1
    return 0

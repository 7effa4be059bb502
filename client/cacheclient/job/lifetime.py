"""A job from start to stop. A fault on the way leaves a build that runs uncached, and a warning."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cacheclient import build
from cacheclient.agent.folders import JOB_VARIABLE, erase, stop_daemons
from cacheclient.agent.messages import Finish, JobReport, Setup, Status
from cacheclient.context import processes
from cacheclient.context.checkout import find_checkout
from cacheclient.context.options import Options
from cacheclient.context.origin import find_origin
from cacheclient.errors import AgentError
from cacheclient.job import control
from cacheclient.job.agent_process import AgentProcess
from cacheclient.job.record import Job, step_key
from cacheclient.job.summary import Summary, summarise
from cacheclient.server.credentials import Credentials


def start_job(
    agent: AgentProcess | AgentError,
    options: Options,
    credentials: Credentials,
    environ: Mapping[str, str],
    command: Sequence[str] = (),
) -> tuple[Job, dict[str, str]]:
    """The job, and the variables that its build needs."""
    job = Job(options, find_origin(options, environ), time.time(), "" if command else step_key(environ))
    try:
        if isinstance(agent, AgentError):
            raise agent
        job = job._replace(folder=agent.folder)
        if not options.server:
            raise AgentError("no server is set, so nothing is cached: give --server or CACHECLIENT_SERVER")
        job, variables = _connect(agent, job, credentials, environ, command)
    except Exception as error:  # Even a defect of the wrapper must cost only the cache.
        if isinstance(agent, AgentProcess):
            agent.kill()
        job, variables = job._replace(faults=[_described(error)]), build.passthrough(environ)
    with suppress(OSError):
        job.save()
    return job, {**variables, JOB_VARIABLE: str(job.folder or "")}


def _connect(
    agent: AgentProcess,
    job: Job,
    credentials: Credentials,
    environ: Mapping[str, str],
    command: Sequence[str],
) -> tuple[Job, dict[str, str]]:
    options = job.options
    tool = build.find_tool(options.tool, environ)
    if tool is None:
        raise build.ToolError("neither ccache nor sccache is on PATH, so nothing is cached: install one")
    cuda = options.cuda or build.cuda_version(environ, command) or "cpu"
    host = "cpu" if options.share_host else cuda
    secret = os.urandom(24).hex()
    kind = repr((str(tool), os.name, job.origin.job_name, [os.path.basename(word) for word in command]))
    setup = Setup(
        options,
        job.origin,
        credentials,
        secret,
        tool.name,
        tool.storage_helper,
        kind=f"{zlib.crc32(kind.encode()):08x}",
        cuda_versions=[cuda] if host == cuda else [cuda, host],
    )
    ready = agent.configure(setup)
    remotes = {
        version: build.Remote(addresses.urls[0], tuple(addresses.urls), tuple(addresses.helpers))
        for version, addresses in ready.addresses.items()
    }
    plan = build.Plan(
        tool,
        agent.folder,
        secret,
        find_checkout(options, environ),
        remotes[cuda],
        remotes[host],
        rewrite_debug=not options.keep_pdb,
        wrap_compilers=not options.no_wrap_compilers,
        command=tuple(command),
        exact_paths=options.exact_paths,
        trusted_options=tuple(options.trust_options.split()),
    )
    started = build.start(plan, environ)
    job = job._replace(tool=str(tool), cuda=cuda, port=ready.port, pid=ready.pid, secret=secret)
    faults = [credentials.problem] if credentials.problem else []
    return job._replace(faults=faults, warnings=started.warnings), started.environment


def stop_job(job: Job, drain_timeout: float) -> Summary:
    """Leaves nothing of the job behind."""
    tally, seconds = build.Tally(), time.time() - job.started
    status: Status | None = None
    try:
        if job.folder and job.port:
            tally = build.tally(job.folder)
            status = control.finish(job, Finish(drain_timeout, _report(job, tally, seconds)))
    except Exception as error:
        job = job._replace(faults=[_described(error)])
        _kill_agent(job)
    finally:
        if job.folder:
            stop_daemons(job.folder)
            if status:
                control.dismiss(job)
            else:
                erase(job.folder)
    return summarise(job, tally, status, seconds)


def _report(job: Job, tally: build.Tally, seconds: float) -> JobReport | None:
    if not tally.calls:
        return None
    return JobReport(
        name=job.origin.job_name,
        tool=job.tool.split()[0],
        hits=sum(tally.hits.values()),
        misses=sum(tally.misses.values()),
        uncacheable=sum(tally.uncacheable.values()),
        errors=sum(tally.errors.values()),
        seconds=seconds,
    )


def _described(error: Exception) -> str:
    expected = isinstance(error, (AgentError, build.ToolError, OSError))
    return str(error) if expected else f"cacheclient has a defect, and the cache was not used: {error!r}"


def _kill_agent(job: Job) -> None:
    if control.listens(job):  # Otherwise it has gone, and its id may be another process's by now.
        processes.kill(job.pid)

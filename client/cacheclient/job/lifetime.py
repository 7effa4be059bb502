"""A job from start to stop. A fault on the way leaves a build that runs uncached, and a warning."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cacheclient import build
from cacheclient.agent import folders
from cacheclient.agent.causes.noted import uncacheable_seconds
from cacheclient.agent.folders import JOB_VARIABLE
from cacheclient.agent.messages import Cause, Finish, JobReport, Setup, Status
from cacheclient.context import processes
from cacheclient.context.checkout import find_checkout
from cacheclient.context.options import Options
from cacheclient.context.origin import find_origin
from cacheclient.errors import AgentError
from cacheclient.job import control, exports, parallelism, vcpkg
from cacheclient.job.agent_process import AgentProcess
from cacheclient.job.record import Job, load_job, step_key
from cacheclient.job.scope import find_scopes
from cacheclient.job.summary import Summary, summarise
from cacheclient.server.credentials import Credentials

_LONGEST_DRAIN = 60.0
_JOB_PROCESSES = ("runner.worker", "agent.worker", "buildkite-agent")  # Each is one job's process.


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
        gate = build.Gate(agent.folder)
        try:
            job, variables = _connect(agent, gate, job, credentials, environ, command)
        finally:
            gate.open()
    except Exception as error:  # Even a defect of the wrapper must cost only the cache.
        if isinstance(agent, AgentProcess):
            agent.kill()
        job, variables = job._replace(faults=[_described(error)]), uncached(environ)
    with suppress(OSError):
        job.save()
    return job, {**variables, JOB_VARIABLE: str(job.folder or "")}


def uncached(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables for a build outside a job."""
    return {
        **build.passthrough(environ),
        **vcpkg.without_agent(environ),
        **parallelism.lowered(environ),
        JOB_VARIABLE: "",
    }


def _connect(
    agent: AgentProcess,
    gate: build.Gate,
    job: Job,
    credentials: Credentials,
    environ: Mapping[str, str],
    command: Sequence[str],
) -> tuple[Job, dict[str, str]]:
    options = job.options
    tool = build.find_tool(options.tool, environ)
    if tool is None:
        raise build.ToolError("neither ccache nor sccache is on PATH, so nothing is cached: install one")
    for_rust = build.find_tool_for_rust(tool, environ)
    checkout = find_checkout(options, environ)
    scopes = find_scopes(options, environ, command, checkout)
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
        cuda_versions=list(dict.fromkeys([scopes.job, scopes.cuda, scopes.host])),
        owner=os.getpid() if command else _job_process(environ),
        is_detached=not command,
        former_cuda=scopes.former,
        tool_version=str(tool),
    )
    ready = agent.configure(setup)
    remotes = {
        version: build.Remote(version, addresses.urls[0], tuple(addresses.urls), tuple(addresses.helpers))
        for version, addresses in ready.addresses.items()
    }
    plan = build.Plan(
        tool,
        agent.folder,
        ready.port,
        secret,
        checkout,
        remotes[scopes.cuda],
        remotes[scopes.host],
        for_rust,
        rewrite_debug=not options.keep_pdb,
        wrap_compilers=not options.no_wrap_compilers,
        command=tuple(command),
        shared_calls=parallelism.level(options.slots) if options.share_work else 0,
        exact_paths=options.exact_paths,
        job=f"{job.origin.job_name or 'a job'} on {job.origin.ref}",
        verify_share=options.verify,
        trusted_options=tuple(options.trust_options.split()),
    )
    started = build.start(plan, gate, environ)
    job = job._replace(tool=str(tool), cuda=scopes.job, port=ready.port, pid=ready.pid, secret=secret)
    faults = [credentials.problem] if credentials.problem else []
    variables = {**started.environment, **vcpkg.with_agent(ready.packages_url, environ)}
    variables.update(parallelism.raised(options, environ))
    return job._replace(faults=faults, warnings=started.warnings), variables


def _job_process(environ: Mapping[str, str]) -> int:
    """The process that ends when this CI job does, or 0."""
    if exports.ci_format(environ) or environ.get("BUILDKITE"):
        for parent in processes.ancestors(os.getpid()):
            if parent.name.lower().replace(".exe", "") in _JOB_PROCESSES:
                return parent.pid
    return 0


def stop_job(job: Job, credentials: Credentials, drain_timeout: float | None) -> Summary:
    """Leaves nothing of the job behind. With no timeout, uploads get the time that the job can afford."""
    tally, seconds = build.Tally(), time.time() - job.started
    status: Status | None = None
    plain_seconds: dict[str, float] = {}
    try:
        if job.folder and job.port:
            tally = build.tally(job.folder)
            plain_seconds = uncacheable_seconds(job.folder / "build")
            request = Finish(
                _LONGEST_DRAIN if drain_timeout is None else drain_timeout,
                insists=drain_timeout is not None or job.options.write_only,
                report=_report(job, tally, plain_seconds, seconds),
            )
            try:
                status = control.finish(job, request)
            except AgentError as error:
                job = job._replace(faults=[str(error)])
                job = _with_last_agent(job, credentials)
                status = control.finish(job, request)
    except Exception as error:
        job = job._replace(faults=[*job.faults, _described(error)])
    finally:
        if job.folder:
            folders.stop_daemons(job.folder)
            if status:
                control.dismiss(job)
            else:
                _kill_agent(job)
                folders.erase(job.folder)
    return summarise(job, tally, status, seconds, plain_seconds)


def _with_last_agent(job: Job, credentials: Credentials) -> Job:
    """Starts an agent that only sends the queue which the job's own has left.

    GitLab's Docker executor, for one, ends every process between `script` and `after_script`.
    """
    assert job.folder
    latest = load_job(job.folder) or job
    folders.update_record(job.folder, port=0)  # So that no keeper starts another.
    _kill_agent(latest)
    options = job.options._replace(prefetch_size=0)
    tool = job.tool.split()[0]
    setup = Setup(options, job.origin, credentials, job.secret, tool, False, "", [job.cuda], os.getpid())
    ready = AgentProcess(job.folder).configure(setup)
    return job._replace(port=ready.port, pid=ready.pid)


def _report(
    job: Job, tally: build.Tally, plain_seconds: dict[str, float], seconds: float
) -> JobReport | None:
    if not tally.calls:
        return None
    return JobReport(
        name=job.origin.job_name,
        tool=job.tool.split()[0],
        hits=sum(tally.hits.values()),
        misses=sum(tally.misses.values()),
        uncacheable=sum(tally.uncacheable.values()),
        plain=[
            Cause("uncacheable", reason, "", files, plain_seconds.get(reason, 0))
            for reason, files in tally.uncacheable.most_common(20)
        ],
        wrong_hits=sum(tally.wrong.values()),
        errors=sum(tally.errors.values()),
        seconds=seconds,
    )


def _described(error: Exception) -> str:
    expected = isinstance(error, (AgentError, build.ToolError, OSError))
    return str(error) if expected else f"cacheclient has a defect, and the cache was not used: {error!r}"


def _kill_agent(job: Job) -> None:
    if folders.listens(job.port):  # Otherwise it has gone, and its id may be another process's by now.
        processes.kill(job.pid)

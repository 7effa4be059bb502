"""A job from start to stop. A fault on the way leaves a build that runs uncached, and a warning."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cacheclient import build
from cacheclient.agent import folders
from cacheclient.agent.folders import JOB_VARIABLE
from cacheclient.agent.messages import Cause, Finish, JobReport, Scopes, Setup, Status
from cacheclient.build.variables import named_by_path
from cacheclient.context import processes
from cacheclient.context.checkout import find_checkout
from cacheclient.context.options import Options
from cacheclient.context.origin import find_origin
from cacheclient.errors import AgentError
from cacheclient.job import control, exports, parallelism, unseen, vcpkg
from cacheclient.job.agent_process import AgentProcess
from cacheclient.job.scope import find_scopes
from cacheclient.job.state import Job, load_job, step_key
from cacheclient.job.summary import Summary, summarise, wrong_hits
from cacheclient.link.settings import Settings
from cacheclient.server.credentials import Credentials

_NAMED_SOURCES = 10
_LONGEST_DRAIN = 60.0
_JOB_PROCESSES = ("runner.worker", "agent.worker", "buildkite-agent")  # Each is one job's process.


def start_job(
    agent: AgentProcess | AgentError,
    options: Options,
    credentials: Credentials,
    environ: Mapping[str, str],
    command: Sequence[str] = (),
    *,
    is_counted: bool = True,
) -> tuple[Job, dict[str, str]]:
    """The job, and the variables that its build needs."""
    job = Job(options, find_origin(options, environ), time.time(), "" if command else step_key(environ))
    try:
        if isinstance(agent, AgentError):
            raise agent
        job = job._replace(folder=agent.folder)
        if not options.server:
            raise AgentError("no server is set, so nothing is cached: give --server or CACHECLIENT_SERVER")
        workers = build.Workers(agent.folder)
        try:
            job, variables = _connect(agent, workers, job, credentials, environ, command, is_counted)
        finally:
            workers.open()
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
    workers: build.Workers,
    job: Job,
    credentials: Credentials,
    environ: Mapping[str, str],
    command: Sequence[str],
    is_counted: bool,
) -> tuple[Job, dict[str, str]]:
    options = job.options
    tools = build.find_tools(options.tool, environ, is_trusted=options.trust_tool)
    checkout = find_checkout(options, environ)
    scopes = find_scopes(options, environ, command, checkout.path)
    secret = os.urandom(24).hex()
    kind = ascii((os.name, job.origin.job_name, [os.path.basename(word) for word in command]))
    setup = Setup(
        options,
        job.origin,
        credentials,
        secret,
        scopes,
        owner=os.getpid() if command else _job_process(environ),
        kind=f"{zlib.crc32(kind.encode()):08x}",
        storage_helper=any(tool.storage_helper for tool in tools.found),
        is_detached=not command,
        is_counted=is_counted,
    )
    ready = agent.configure(setup)
    settings = Settings(
        folder=str(agent.folder / "build"),
        checkouts=checkout.spellings(environ),
        is_checkout_known=checkout.is_known,
        portable_paths=options.portable_paths,
        trusted_options=options.trust_options.split(),
        rewrite_debug=not options.keep_pdb,
        agent=ready.address,
        secret=secret,
        host_scope=scopes.host,
        nvcc_scope=options.cuda or "",
        trusts_tool=options.trust_tool and bool(tools.found),
        job=f"{job.origin.job_name or 'a job'} on {job.origin.ref}",
        verify_share=options.verify,
        slots=options.slots if options.share_work else 0,
        open_calls=parallelism.level(options.slots) if options.share_work else 0,
    )
    plan = build.Plan(
        settings,
        tools.found,
        ready.urls,
        ready.helpers,
        not options.no_wrap_compilers,
        command,
        scopes.job != "cpu",
    )
    started = build.start(plan, workers, environ)
    job = job._replace(
        cuda=scopes.job,
        checkout=str(checkout.path),
        named_by_path=named_by_path(environ),
        address=ready.address,
        port=ready.port,
        pid=ready.pid,
        secret=secret,
        faults=[credentials.problem] if credentials.problem else [],
        warnings=[*tools.problems, *started.warnings],
    )
    variables = {**started.environment, **vcpkg.with_agent(ready.packages_url, environ)}
    return job, {**variables, **parallelism.raised(options, environ)}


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
    objects = 0
    try:
        if job.folder and job.port:
            tally = build.tally(job.folder)
            objects = unseen.new_objects(job.checkout, job.started, min(0.05 + seconds / 100, 0.5))
            request = Finish(
                _LONGEST_DRAIN if drain_timeout is None else drain_timeout,
                insists=drain_timeout is not None or job.options.write_only,
                report=_report(job, tally, seconds),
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
    return summarise(job, tally, status, seconds, max(objects - tally.calls, 0))


def _with_last_agent(job: Job, credentials: Credentials) -> Job:
    """Starts an agent that only sends the queue which the job's own has left.

    GitLab's Docker executor, for one, ends every process between `script` and `after_script`.
    """
    assert job.folder
    latest = load_job(job.folder) or job
    folders.update_state(job.folder, port=0)  # So that no watchdog starts another.
    _kill_agent(latest)
    options = job.options._replace(prefetch_size=0)
    setup = Setup(options, job.origin, credentials, job.secret, Scopes(job.cuda, job.cuda), os.getpid())
    ready = AgentProcess(job.folder).configure(setup)
    return job._replace(address=ready.address, port=ready.port, pid=ready.pid)


def _report(job: Job, tally: build.Tally, seconds: float) -> JobReport | None:
    if not tally.calls:
        return None
    plain = []
    for reason, files in tally.uncacheable.most_common(20):
        costliest = sorted(tally.plain.get(reason, ()), key=lambda event: -event.seconds)
        sources = list(dict.fromkeys(event.source for event in costliest if event.source))[:_NAMED_SOURCES]
        plain.append(
            Cause("uncacheable", reason, reason, files, tally.plain_seconds(reason), sources=sources)
        )
    device, objects = tally.reuse("cicc", "ptxas"), tally.reuse("clang")
    return JobReport(
        name=job.origin.job_name,
        hits=sum(tally.hits.values()),
        misses=sum(tally.misses.values()),
        uncacheable=sum(tally.uncacheable.values()),
        plain=plain,
        device_reused=device.steps,
        device_seconds_saved=device.seconds_saved,
        objects_reused=objects.steps,
        object_seconds_saved=objects.seconds_saved,
        wrong_hits=sum(tally.wrong.values()),
        wrong=wrong_hits(tally),
        errors=sum(tally.errors.values()),
        seconds=seconds,
    )


def _described(error: Exception) -> str:
    expected = isinstance(error, (AgentError, build.ToolError, OSError))
    return str(error) if expected else f"cacheclient has a defect, and the cache was not used: {error!r}"


def _kill_agent(job: Job) -> None:
    if folders.listens(job.port):  # Otherwise it has gone, and its id may be another process's by now.
        processes.kill(job.pid)

"""A job from start to stop. A fault on the way leaves a build that runs uncached, and a warning."""

import os
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cacheclient import build
from cacheclient.agent.folders import JOB_VARIABLE, erase, read_record, records, stop_daemons, write_record
from cacheclient.context.ci import read_facts
from cacheclient.context.options import Options
from cacheclient.context.origin import Origin, find_origin
from cacheclient.errors import AgentError
from cacheclient.job import agent_process
from cacheclient.job.summary import Summary, summarise
from cacheclient.server.credentials import Credentials

_CONTROL_TIMEOUT = 4.0  # Beyond the drain.
_EXIT_TIMEOUT = 0.5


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
            nested = {"options": self.options._asdict(), "origin": self.origin._asdict(), "folder": None}
            write_record(self.folder, self._asdict() | nested)

    def command(self, name: str, body: object = None, timeout: float = _CONTROL_TIMEOUT) -> Any:
        assert self.folder
        return agent_process.command(self.folder, self.port, self.secret, name, body, timeout)


def load_job(folder: Path) -> Job | None:
    if (record := read_record(folder)) is None:
        return None
    nested = {"options": Options(**record["options"]), "origin": Origin(**record["origin"]), "folder": folder}
    record.update(nested)
    return Job(**record)


def find_started(environ: Mapping[str, str]) -> list[Path]:
    """The folders of the jobs that a `stop` here may mean."""
    if environ.get(JOB_VARIABLE):
        return [Path(environ[JOB_VARIABLE])]
    return [folder for folder, record in records() if record["step_key"] == step_key(environ)]


def step_key(environ: Mapping[str, str]) -> str:
    return read_facts(environ).job_id or os.getcwd()


def start_job(
    launch: agent_process.Launch | AgentError,
    options: Options,
    credentials: Credentials,
    environ: Mapping[str, str],
    command: Sequence[str] = (),
) -> tuple[Job, dict[str, str]]:
    """The job, and the variables that its build needs."""
    job = Job(options, find_origin(options, environ), time.time(), "" if command else step_key(environ))
    try:
        if isinstance(launch, AgentError):
            raise launch
        job = job._replace(folder=launch.folder)
        if not options.server:
            raise AgentError("no server is set, so nothing is cached: give --server or CACHECLIENT_SERVER")
        job, variables = _connect(launch, job, credentials, environ, command)
    except Exception as error:  # Even a defect of the wrapper must cost only the cache.
        if isinstance(launch, agent_process.Launch):
            launch.kill()
        job, variables = job._replace(faults=[_described(error)]), build.passthrough(environ)
    with suppress(OSError):
        job.save()
    return job, variables | {JOB_VARIABLE: str(job.folder or "")}


def _connect(
    launch: agent_process.Launch,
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
    ready = launch.configure(
        {
            "folder": str(launch.folder),
            "helper_folder": str(launch.folder) if tool.storage_helper else None,
            "options": options._asdict(),
            "origin": job.origin._asdict(),
            "credentials": credentials._asdict(),
            "secret": secret,
            "tool": tool.name,
            "kind": f"{zlib.crc32(kind.encode()):08x}",
            "scopes": list(dict.fromkeys((cuda, host))),
        }
    )
    remotes = {
        name: build.Remote(remote["urls"][0], tuple(remote["urls"]), tuple(remote["helpers"]))
        for name, remote in ready["remotes"].items()
    }
    plan = build.Plan(
        tool,
        launch.folder,
        secret,
        _checkout(),
        remotes[cuda],
        remotes[host],
        rewrite_debug=not options.keep_pdb,
        wrap_compilers=not options.no_wrap_compilers,
        command=tuple(command),
        exact_paths=options.exact_paths,
        trusted_options=tuple(options.trust_options.split()),
    )
    started = build.start(plan, environ)
    job = job._replace(tool=str(tool), cuda=cuda, port=ready["port"], pid=ready["pid"], secret=secret)
    faults = [credentials.problem] if credentials.problem else []
    return job._replace(faults=faults, warnings=started.warnings), started.environment


def _checkout() -> Path:
    """The repository around the working directory; for a submodule, the one that holds it."""
    here = Path.cwd()
    tops = [folder for folder in (here, *here.parents) if (folder / ".git").exists()]
    while len(tops) > 1 and (tops[0] / ".git").is_file() and (tops[1] / ".gitmodules").exists():
        del tops[0]
    return tops[0] if tops else here


def stop_job(job: Job, drain_timeout: float) -> Summary:
    """Leaves nothing of the job behind."""
    tally, state, seconds = build.Tally(), None, time.time() - job.started
    try:
        if job.folder and job.port:
            tally = build.tally(job.folder)
            counts = {
                name: sum(getattr(tally, name).values())
                for name in ("hits", "misses", "uncacheable", "errors")
            }
            report = {"name": job.origin.job_name, "tool": job.tool.split()[0], "seconds": seconds, **counts}
            request = {"timeout": drain_timeout, "job": report if tally.calls else None}
            job.command("ping", timeout=2)
            state = job.command("finish", request, drain_timeout + _CONTROL_TIMEOUT)
    except Exception as error:
        job = job._replace(faults=[_described(error)])
        _kill_agent(job)
    finally:
        if job.folder:
            stop_daemons(job.folder)
            if state:
                # The agent erases the folder, and never replies. A large queue's files may take it longer.
                with suppress(AgentError):
                    job.command("exit", timeout=_EXIT_TIMEOUT)
            else:
                erase(job.folder)
    return summarise(job, tally, state, seconds)


def _described(error: Exception) -> str:
    expected = isinstance(error, AgentError | build.ToolError | OSError)
    return str(error) if expected else f"cacheclient has a defect, and the cache was not used: {error!r}"


def _kill_agent(job: Job) -> None:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(job.pid)
        if str(job.folder) in process.cmdline():  # The id may be another process's by now.
            process.kill()

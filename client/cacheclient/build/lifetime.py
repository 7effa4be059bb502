"""Starts and stops the compiler side of a job. All of its state is in the job's `build` folder."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cacheclient.build import ccache, sccache, shims, variables, workers
from cacheclient.build.home import find_home
from cacheclient.build.plan import Plan, Started, ToolError
from cacheclient.compile.names import DEVICE_STEPS, WINDOWS
from cacheclient.link import events, settings
from cacheclient.link.settings import DIRECT_CALL, JOB_VARIABLE


def start(plan: Plan, pool: workers.Workers, environ: Mapping[str, str]) -> Started:
    """Raises ToolError, and leaves nothing running, when the launcher cannot be set up."""
    home, folder = find_home(environ), Path(plan.settings.folder)
    environment = {**variables.for_cmake(home.launcher), JOB_VARIABLE: str(folder)}
    own = plan.settings._replace(
        home=str(home.folder), tool_paths={tool.name: str(tool.path) for tool in plan.tools}
    )
    try:
        for name in (settings.SCRATCH, settings.IDENTITIES, events.FOLDER):
            (folder / name).mkdir()
        for suffix in ("", "pp"):
            (folder / (settings.EMPTY_SOURCE + suffix)).touch()
        environment.update(ccache.configure(plan, home.launcher))
        for tool in plan.tools:
            if tool.name == "sccache":
                daemon = sccache.configure(plan, tool, environ)
                environment.update(daemon.for_the_build)
                own = own._replace(sccache_variables=daemon.variables)
        with suppress(OSError):
            steps = [name + ".exe" * WINDOWS for name in DEVICE_STEPS]
            own = own._replace(step_shims=str(shims.shim_folder(home, steps, purpose="steps")))
        own.save()
        (folder / settings.SCRIPT).write_bytes(workers.script(own))
    except (OSError, ToolError) as error:
        stop(folder.parent)
        raise ToolError(f"the launcher could not be set up, so nothing is cached: {error}") from None
    pool.open()
    environment.setdefault("SCCACHE_RECACHE", "" if own.trusts_tool else DIRECT_CALL)
    warnings = []
    try:
        environment.update(variables.for_builds(home, plan, environ))
    except OSError as error:
        warnings.append(f"only CMake's launcher variables are set, since no shim can be made: {error}")
    pool.wait_until_ready()
    return Started(environment, tuple(warnings))


def passthrough(environ: Mapping[str, str]) -> dict[str, str]:
    """Launchers and shims that run the plain compiler, and an end to what led into a job's folder."""
    environment = {JOB_VARIABLE: "", **variables.after_the_job(environ)}
    home = None
    with suppress(ToolError, OSError):
        home = find_home(environ)
        environment.update(variables.for_cmake(home.launcher))
        environment.update(variables.for_named_compilers(home, environ))
    if folder := environ.get(JOB_VARIABLE):
        if environ.get("CCACHE_CONFIGPATH", "").startswith(folder):
            environment["CCACHE_CONFIGPATH"] = ""
        if environ.get("SCCACHE_RECACHE") == DIRECT_CALL:
            environment["SCCACHE_RECACHE"] = ""
        if environ.get("SCCACHE_CONF", "").startswith(folder):
            environment["SCCACHE_CONF"] = ""
            # Some CI systems can only empty a variable, and sccache cannot listen on an empty path.
            if "SCCACHE_SERVER_UDS" in environ and home:
                environment["SCCACHE_SERVER_UDS"] = str(home.folder / "sccache.sock")
    return environment


def stop(job_folder: Path) -> None:
    folder = job_folder / "build"
    # From here on every launcher compiles plainly, and none starts a daemon again.
    for name in (settings.SCRIPT, settings.SETTINGS):
        with suppress(OSError):
            (folder / name).unlink()
    workers.stop(folder)
    sccache.stop(folder)

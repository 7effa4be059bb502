"""Starts, counts and stops the compiler side of a job. All of its state is in the job's `build` folder."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cacheclient.build import ccache, gate, msbuild, sccache, shims, variables
from cacheclient.build.plan import Plan, Setup, Started, Tally, ToolError
from cacheclient.launcher import settings
from cacheclient.launcher.names import WINDOWS
from cacheclient.launcher.settings import DIRECT_CALL, JOB_VARIABLE, Settings

_FIRST_RELEASES_SETTINGS = "settings.sh"
# The tools get these from the job's environment, and nothing else.
_FOR_TOOLS = (
    *("PATH", "HOME", "LD_LIBRARY_PATH", "TMPDIR"),
    *("TMP", "TEMP", "SYSTEMROOT", "COMSPEC", "USERPROFILE", "LOCALAPPDATA", "APPDATA"),
    *("SCCACHE_LOG", "SCCACHE_ERROR_LOG", "SCCACHE_CACHE_ZSTD_LEVEL"),
)
# A build that puts sccache before a shim holds a slot of the daemon's, so a second call could wait for ever.
_INSIDE_SCCACHE = (
    '{ read -r _cc_line <"/proc/$PPID/comm"; } 2>/dev/null && [ "$_cc_line" = sccache ] && return\n'
)


def start(plan: Plan, pool: gate.Gate, environ: Mapping[str, str]) -> Started:
    """Raises ToolError, and leaves nothing running, when the tool cannot be set up."""
    launcher, folder, for_rust = shims.launcher_path(), plan.folder / "build", plan.for_rust
    try:
        (folder / settings.SCRATCH).mkdir()
        (folder / settings.IDENTITIES).mkdir()
        (folder / settings.EMPTY_SOURCE).touch()
        setup = _set_up(plan, folder, environ)
        _write_settings(plan, folder, launcher, setup, environ)
        pool.open()
        if for_rust:
            sccache.start(plan, folder, for_rust, setup)
        environment = {**setup.direct, **ccache.hand_direct_calls_over(folder, launcher)}
    except (OSError, ToolError) as error:
        stop(plan.folder)
        raise ToolError(f"{plan.tool} could not be set up, so nothing is cached: {error}") from None
    environment.update(variables.for_cmake(launcher), **{JOB_VARIABLE: str(folder)})
    if for_rust and (plan.wrap_compilers or "RUSTC_WRAPPER" in environ):
        environment.update(variables.for_cargo(launcher, environ))
    warnings = []
    try:
        environment.update(_shim_variables(environ, plan))
    except OSError as error:
        warnings.append(f"only CMake's launcher variables are set, not CC and the like: {error}")
    pool.wait_until_ready()
    return Started(environment, tuple(warnings))


def passthrough(environ: Mapping[str, str]) -> dict[str, str]:
    """Launchers and shims that run the plain compiler, and an end to what led into a job's folder."""
    environment = {JOB_VARIABLE: ""}
    with suppress(ToolError, OSError):
        environment.update(variables.for_cmake(shims.launcher_path()))
        environment.update(_shim_variables(environ, None))
    if folder := environ.get(JOB_VARIABLE):
        if environ.get("CCACHE_CONFIGPATH", "").startswith(folder):
            environment["CCACHE_CONFIGPATH"] = ""
        if environ.get("SCCACHE_RECACHE") == DIRECT_CALL:
            environment["SCCACHE_RECACHE"] = ""
        if environ.get("SCCACHE_CONF", "").startswith(folder):
            environment["SCCACHE_CONF"] = ""
            environment.update({} if WINDOWS else variables.without_sccache_shim(environ))
            # Some CI systems can only empty a variable, and sccache cannot listen on an empty path.
            if "SCCACHE_SERVER_UDS" in environ and (home := shims.find_home(environ)):
                environment["SCCACHE_SERVER_UDS"] = str(home / "sccache.sock")
    return environment


def tally(job_folder: Path) -> Tally:
    folder, counts = job_folder / "build", Tally()
    sent: Counter[str] = Counter()
    tied: Counter[str] = Counter()
    kinds = {"hit": counts.hits, "miss": counts.misses, "uncacheable": counts.uncacheable}
    kinds.update(error=counts.errors, verify=counts.verified, wrong=counts.wrong, sent=sent, tied=tied)
    with suppress(FileNotFoundError):
        for line in (folder / settings.EVENTS).read_text("utf-8", errors="replace").splitlines():
            kind, _, text = line.partition("\t")
            if kind in kinds:  # A full disk can cut a line short.
                kinds[kind][text] += 1
    counts.tied = tied
    ccache.count(folder, counts)
    sccache.count(folder, counts, sum(sent.values()))
    return counts


def stop(job_folder: Path) -> None:
    folder = job_folder / "build"
    # From here on every launcher compiles plainly, and none starts a daemon again.
    for name in (settings.SHELL_SETTINGS, settings.SETTINGS, _FIRST_RELEASES_SETTINGS):
        with suppress(OSError):
            (folder / name).unlink()
    gate.stop(folder)
    sccache.stop(folder)


def _shim_variables(environ: Mapping[str, str], plan: Plan | None) -> dict[str, str]:
    home = shims.find_home(environ)
    if home is None:
        raise OSError("there is no folder for shims; set XDG_CACHE_HOME to a writable path without spaces")
    wrap = plan is not None and plan.wrap_compilers
    found = variables.for_named_compilers(home, environ, wrap=wrap)
    if plan and wrap:
        found.update(variables.for_compilers(home, environ, plan.command))
        found.update(msbuild.for_nvcc(home, environ, plan.command) if WINDOWS else {})
    # Windows spells the variable Path, and what a CI system makes of a second spelling is not defined.
    if plan and plan.tool.name == "sccache" and (plan.command or not WINDOWS):
        found.update(variables.for_sccache_shim(home, environ))
    return found


def _set_up(plan: Plan, folder: Path, environ: Mapping[str, str]) -> Setup:
    setup = ccache.start(plan, folder) if plan.tool.name == "ccache" else sccache.configure(plan, folder)
    routes = dict(setup.routes)
    if plan.for_rust:
        for_rust = setup if plan.for_rust == plan.tool else sccache.configure(plan, folder)
        routes["rust"] = for_rust.routes["host"]
    basics = {name: environ[name] for name in _FOR_TOOLS if name in environ}
    return Setup({route: {**basics, **own} for route, own in routes.items()}, setup.direct)


def _write_settings(
    plan: Plan, folder: Path, launcher: Path, setup: Setup, environ: Mapping[str, str]
) -> None:
    Settings(
        folder=str(folder),
        tool=plan.tool.name,
        tool_path=str(plan.tool.path),
        variables=setup.routes,
        checkouts=_spellings(plan.checkout, environ),
        agent_port=plan.agent_port,
        secret=plan.secret,
        cuda_versions={route: each.cuda_version for route, each in plan.routes.items()},
        open_calls=plan.shared_calls,
        exact_paths=plan.exact_paths,
        trusted_options=list(plan.trusted_options),
        rewrite_debug=plan.rewrite_debug,
        job=plan.job,
        verify_share=plan.verify_share,
        sccache_path=str(plan.for_rust.path) if plan.for_rust else "",
        notes_folder=str((shims.find_home(environ) or folder) / "precompiled"),
    ).save()
    script = f"_cc_python={shlex.quote(gate.PYTHON[0])} _cc_main={shlex.quote(gate.PYTHON[-1])}\n"
    script += _INSIDE_SCCACHE if plan.tool.name == "sccache" else ""
    script += (shims.LAUNCHER_FOLDER / "gate/converse.sh").read_text()
    (folder / settings.SHELL_SETTINGS).write_bytes(os.fsencode(script))
    # The first release's launcher, which a build folder may still name, runs this before all else.
    (folder / _FIRST_RELEASES_SETTINGS).write_bytes(
        os.fsencode(f'exec {shlex.quote(str(launcher))} "$0" "$@"\n')
    )


def _spellings(checkout: Path, environ: Mapping[str, str]) -> list[str]:
    """The checkout's real path, and the one with symbolic links that the user's shell may know it by.

    There is none for a root folder, which holds the system's headers too.
    """
    real = os.path.realpath(checkout)
    if real == os.path.dirname(real):
        return []
    start = Path(environ.get("PWD") or os.getcwd())
    others = [checkout, start, *start.parents]
    same = [str(other) for other in others if other.is_absolute() and os.path.realpath(other) == real]
    return list(dict.fromkeys([real, *same]))[:2]

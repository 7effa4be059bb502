"""Starts, counts and stops the compiler side of a job. All of its state is in the job's `build` folder."""

import marshal
import os
import re
import shlex
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cacheclient.build import ccache, sccache, shims, variables
from cacheclient.build.plan import Plan, Setup, Started, Tally, ToolError
from cacheclient.launcher.call import EMPTY_SOURCE, EVENTS, JOB_VARIABLE, SETTINGS, SETTINGS_VERSION

_SHELL_SETTINGS = "settings.sh"


def start(plan: Plan, environ: Mapping[str, str]) -> Started:
    """Raises ToolError, and leaves nothing running, when the tool cannot be set up."""
    launcher, folder = shims.launcher_path(), plan.folder / "build"
    try:
        folder.mkdir(mode=0o700)
        (folder / "calls").mkdir()
        (folder / "identities").mkdir()
        (folder / EMPTY_SOURCE).touch()
        if plan.tool.name == "ccache":
            setup = ccache.start(plan, folder, launcher, environ)
        else:
            setup = sccache.start(plan, folder, environ)
        _write_settings(plan, folder, launcher, setup)
    except (OSError, ToolError) as error:
        stop(plan.folder)
        raise ToolError(f"{plan.tool} could not be set up, so nothing is cached: {error}") from None
    environment = setup.direct | variables.for_cmake(launcher) | {JOB_VARIABLE: str(folder)}
    try:
        return Started(environment | _shim_variables(environ, plan))
    except OSError as error:
        return Started(
            environment, (f"only CMake's launcher variables are set, not CC and the like: {error}",)
        )


def passthrough(environ: Mapping[str, str]) -> dict[str, str]:
    """Launchers and shims that run the plain compiler, and an end to what led into a job's folder."""
    environment = {JOB_VARIABLE: ""}
    with suppress(ToolError, OSError):
        environment |= variables.for_cmake(shims.launcher_path())
        environment |= _shim_variables(environ, None)
    if folder := environ.get(JOB_VARIABLE):
        if environ.get("CCACHE_CONFIGPATH", "").startswith(folder):
            environment["CCACHE_CONFIGPATH"] = ""
        if environ.get("SCCACHE_CONF", "").startswith(folder):
            environment["SCCACHE_CONF"] = ""
            # Some CI systems can only empty a variable, and sccache cannot listen on an empty path.
            if "SCCACHE_SERVER_UDS" in environ and (home := shims.find_home(environ)):
                environment["SCCACHE_SERVER_UDS"] = str(home / "sccache.sock")
    return environment


def tally(job_folder: Path) -> Tally:
    folder, counts = job_folder / "build", Tally()
    sent: Counter[str] = Counter()
    warnings: Counter[str] = Counter()
    kinds = {"hit": counts.hits, "miss": counts.misses, "uncacheable": counts.uncacheable}
    kinds |= {"error": counts.errors, "sent": sent, "warning": warnings}
    with suppress(FileNotFoundError):
        for line in (folder / EVENTS).read_text("utf-8", errors="replace").splitlines():
            kind, _, text = line.partition("\t")
            if kind in kinds:  # A full disk can cut a line short.
                kinds[kind][text] += 1
    counts.warnings += warnings
    ccache.count(folder, counts)
    sccache.count(folder, counts, sent.total())
    return counts


def stop(job_folder: Path) -> None:
    folder = job_folder / "build"
    for name in (_SHELL_SETTINGS, SETTINGS):  # From here on no launcher starts a daemon again.
        with suppress(OSError):
            (folder / name).unlink()
    sccache.stop(folder)


def _shim_variables(environ: Mapping[str, str], plan: Plan | None) -> dict[str, str]:
    home = shims.find_home(environ)
    if home is None:
        raise OSError("there is no folder for shims; set XDG_CACHE_HOME to a writable path without spaces")
    wrap = plan is not None and plan.wrap_compilers
    named = variables.for_named_compilers(home, environ, msbuild=wrap)
    return named | variables.for_compilers(home, environ, plan.command) if plan and wrap else named


def _write_settings(plan: Plan, folder: Path, launcher: Path, setup: Setup) -> None:
    settings = {
        "version": SETTINGS_VERSION,
        "tool": plan.tool.name,
        "tool_path": str(plan.tool.path),
        "tool_version": plan.tool.version,
        "launcher": str(launcher),
        "checkout": plan.base,
        "rewrite_debug": plan.rewrite_debug,
        "variables": setup.routes,
    }
    (folder / SETTINGS).write_bytes(marshal.dumps(settings))

    # The shell's counterpart of `Call.tool_environ`.
    host = {
        name: value for name, value in setup.routes["host"].items() if re.fullmatch(r"\w+", name, re.ASCII)
    }
    removed = " ".join(name for name, value in host.items() if value is None)
    assigned = " ".join(f"{name}={shlex.quote(value)}" for name, value in host.items() if value is not None)
    if plan.tool.name == "ccache":
        identity = 'export CCACHE_COMPILERCHECK="string:$_cc_identity"'
    else:
        buster = "SCCACHE_C_CUSTOM_CACHE_BUSTER"
        identity = f'note sent host\n    export {buster}="${{{buster}-}}$_cc_identity"'
    script = f"""\
_cc_tool={shlex.quote(str(plan.tool.path))}
_cc_python={shlex.quote(sys.executable)}
_cc_main={shlex.quote(str(shims.LAUNCHER_FOLDER / "__main__.py"))}
configure() {{
    unset {removed}
    export {assigned}
    {identity}
}}
"""
    (folder / _SHELL_SETTINGS).write_bytes(os.fsencode(script))

"""ccache: its configuration for one job, and the faults in its statistics."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote

from cacheclient.build.plan import Plan, Remote, Setup, Tally
from cacheclient.launcher.names import WINDOWS

_LOG = "ccache.log"
_ERRORS = {
    "remote_storage_error": "the agent did not answer",
    "remote_storage_timeout": "the agent timed out",
    "internal_error": "internal error",
    "bad_output_file": "an output could not be written",
    "missing_cache_file": "an entry was missing",
}
_REFUSALS = ("bad_", "could_not_", "no_input", "modified_", "unsupported_", "compiler_")


def start(plan: Plan, folder: Path) -> Setup:
    # Locking and rewriting its counter files is a tenth of a hit, and `stats = false` would silence the log
    # too. ccache skips them when their folder cannot exist.
    local = str(folder / "ccache") if WINDOWS else os.devnull
    routes = {}
    for route, remote in plan.routes.items():
        settings = {
            "remote_storage": _remote_storage(plan, remote),
            "remote_only": "true",  # A local cache knows no scopes.
            "temporary_dir": str(folder / "ccache" / "tmp"),
            "stats_log": str(folder / _LOG),
            "hash_dir": "false",
            "depend_mode": "true",
            "inode_cache": "false",
            # The launcher checks all of these itself.
            "sloppiness": "include_file_ctime,include_file_mtime,locale,time_macros",
        }
        routes[route] = {"CCACHE_CONFIGPATH": _write(folder / f"{route}.conf", settings), "CCACHE_DIR": local}
    return Setup(routes, {})


def hand_direct_calls_over(folder: Path, launcher: Path) -> dict[str, str]:
    """The variables with which `ccache COMPILER` caches nothing by itself, and calls the launcher."""
    settings = {"disable": "true"}
    if not any(sign in str(launcher) for sign in " $"):  # ccache would split or expand the path.
        settings["prefix_command"] = str(launcher)
    return {"CCACHE_CONFIGPATH": _write(folder / "direct.conf", settings)}


def count(folder: Path, tally: Tally) -> None:
    """The log has a line for each counter that a call has moved."""
    if (folder / _LOG).exists():
        counters = (folder / _LOG).read_text(errors="replace").splitlines()
        faults = [name for name in counters if name in _ERRORS or name.startswith(_REFUSALS)]
        tally.errors.update(_ERRORS.get(name, f"ccache refused an entry ({name})") for name in faults)


def _remote_storage(plan: Plan, remote: Remote) -> str:
    """One backend for each scope, so that ccache tries each scope's manifest. The agent bounds all waits."""
    if plan.tool.storage_helper and remote.helper_endpoints:
        urls = [
            f"crsh:{quote(name)}|data-timeout=60s|request-timeout=600s" for name in remote.helper_endpoints
        ]
    else:
        attributes = f"|bearer-token={quote(plan.secret)}|connect-timeout=2000|operation-timeout=60000"
        # A helper named ccache-storage-http on PATH would take over, and outlive the job.
        attributes += "|helper=_builtin_" if plan.tool.storage_helper else ""
        urls = [url + attributes for url in remote.scope_urls]
    return " ".join(url + ("|read-only" if rank else "") for rank, url in enumerate(urls))


def _write(path: Path, settings: dict[str, str]) -> str:
    """ccache expands variables in paths."""
    lines = [f"{key} = {value.replace('$', '$$')}\n" for key, value in settings.items()]
    path.write_bytes(os.fsencode("".join(lines)))
    return str(path)

"""ccache: its configuration for one job, and its statistics."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote

from cacheclient.build.plan import Plan, Tool
from cacheclient.build.tools import Statistics

_LOG = "ccache.log"
_HITS, _MISS = ("direct_cache_hit", "preprocessed_cache_hit"), "cache_miss"
_ERRORS = {
    "remote_storage_error": "the agent did not answer ccache",
    "remote_storage_timeout": "ccache gave up on the agent",
    "internal_error": "ccache had an internal error",
}


def configure(plan: Plan, launcher: Path) -> dict[str, str]:
    """The build's variables. Unless it is trusted, ccache caches nothing, and calls the launcher."""
    folder = Path(plan.settings.folder)
    trusted = next((tool for tool in plan.tools if tool.name == "ccache" and plan.settings.trusts_tool), None)
    if trusted:
        settings = {
            "remote_storage": _remote_storage(plan, trusted),
            "remote_only": "true",  # A local cache knows no scopes.
            "cache_dir": str(folder / "ccache"),
            "stats_log": str(folder / _LOG),
            "compiler_check": "content",  # A freshly unpacked compiler has a new date.
        }
    else:
        settings = {"disable": "true"}
        if not any(sign in str(launcher) for sign in " $"):  # ccache would split or expand the path.
            settings["prefix_command"] = str(launcher)
    lines = [f"{key} = {value.replace('$', '$$')}\n" for key, value in settings.items()]
    (folder / "ccache.conf").write_bytes(os.fsencode("".join(lines)))
    return {"CCACHE_CONFIGPATH": str(folder / "ccache.conf")}


def statistics(folder: Path) -> Statistics:
    """The log has a line for each counter that a call has moved."""
    found = Statistics.empty()
    for name in (folder / _LOG).read_text(errors="replace").splitlines() if (folder / _LOG).exists() else ():
        found.hits["ccache"] += name in _HITS
        found.misses["ccache"] += name == _MISS
        found.errors.update([_ERRORS[name]] if name in _ERRORS else [])
    return found


def _remote_storage(plan: Plan, tool: Tool) -> str:
    """One backend for each scope, so that ccache tries each scope's manifest. The agent bounds all waits."""
    if plan.helper_endpoints:
        urls = [f"crsh:{quote(name)}|data-timeout=60s|request-timeout=600s" for name in plan.helper_endpoints]
    else:
        attributes = f"|bearer-token={plan.settings.secret}|connect-timeout=2000|operation-timeout=60000"
        # A helper named ccache-storage-http on PATH would take over, and outlive the job.
        attributes += "|helper=_builtin_" if tool.storage_helper else ""
        urls = [url + attributes for url in plan.urls]
    return " ".join(url + ("|read-only" if position else "") for position, url in enumerate(urls))

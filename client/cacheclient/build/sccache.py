"""sccache: a daemon for each of the job's chains, and their statistics.

A daemon keeps the endpoint that it started with, so none is shared between jobs. A compile starts a daemon
that has died again, from the same configuration file.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from cacheclient.build.plan import Plan, Setup, Tally, Tool, ToolError
from cacheclient.build.tools import output_of
from cacheclient.context import processes
from cacheclient.launcher.names import WINDOWS
from cacheclient.launcher.settings import DIRECT_CALL, SCCACHE_STARTED

_DAEMONS = "daemons.json"
_LONGEST_SOCKET_PATH = 100
# Far longer than any compile. It ends a daemon whose job has lost both its agent and its `stop`.
_IDLE_SECONDS = 6 * 3600
_ERRORS = {
    "cache_timeouts": "the agent timed out",
    "cache_read_errors": "an entry could not be read",
    "cache_write_errors": "an entry could not be stored",
}
_DIRECT = "a call of sccache that goes round the launcher, as one by its path does"


def configure(plan: Plan, folder: Path) -> Setup:
    host = _configure(plan, folder, "host")
    cuda = host if plan.cuda == plan.host else _configure(plan, folder, "cuda")
    exported = ("SCCACHE_CONF", "SCCACHE_SERVER_UDS", "SCCACHE_SERVER_PORT")
    direct = {name: host[name] for name in exported if name in host}
    return Setup({"host": host, "cuda": cuda}, {**direct, "SCCACHE_RECACHE": DIRECT_CALL})


def start(plan: Plan, folder: Path, tool: Tool, setup: Setup) -> None:
    """In a job whose tool is ccache, the first call of rustc starts the daemon."""
    routes = [variables for variables in setup.routes.values() if "SCCACHE_CONF" in variables]
    daemons = list({variables["SCCACHE_CONF"]: variables for variables in routes}.values())
    record = {"tool": str(tool.path), "daemons": daemons, "is_the_jobs_tool": tool == plan.tool}
    (folder / _DAEMONS).write_text(json.dumps(record))
    for variables in daemons if tool == plan.tool else []:
        output_of([str(tool.path), "--start-server"], variables)


def count(folder: Path, tally: Tally, sent: int) -> None:
    """`sent` is how many calls the launcher has made. It counts their hits and misses itself."""
    tool, daemons = _daemons(folder)
    received = 0
    for variables in daemons:
        try:
            text = output_of([tool, "--show-stats", "--stats-format=json"], variables)
            statistics: dict[str, Any] = json.loads(text)["stats"]
            for counts, name in ((tally.hits, "cache_hits"), (tally.misses, "cache_misses")):
                counts += Counter(Rust=statistics[name]["counts"].get("Rust", 0))
            tally.errors += Counter({cause: statistics.get(name, 0) for name, cause in _ERRORS.items()})
            received += statistics["compile_requests"]
        except (ToolError, ValueError, KeyError):
            tally.errors["its statistics could not be read"] += 1
    if received < sent:
        tally.errors["its daemon stopped during the job, so its errors are not all counted"] += 1
    elif received > sent:
        tally.uncacheable[_DIRECT] += received - sent


def stop(folder: Path) -> None:
    tool, daemons = _daemons(folder)
    if not daemons:
        return
    if sys.platform == "linux":
        _kill({variables["SCCACHE_CONF"] for variables in daemons})
    else:
        for variables in daemons:
            with suppress(ToolError):
                output_of([tool, "--stop-server"], variables)
    for variables in daemons:
        if (socket := variables.get("SCCACHE_SERVER_UDS")) and Path(socket).parent != folder:
            with suppress(OSError):
                Path(socket).unlink(missing_ok=True)
                Path(socket).parent.rmdir()
    with suppress(OSError):
        (folder / _DAEMONS).unlink()


def _kill(configurations: set[str]) -> None:
    """Ends the daemons that were started with one of these files, and what they are running.

    A compile waits for its own store, so a daemon has nothing to finish. `--stop-server` would miss one that
    hangs, or that lost a race for the socket.
    """
    marks = {os.fsencode("SCCACHE_CONF=" + configuration) for configuration in configurations}
    for process in processes.table():
        if "sccache" in process.name:
            with suppress(OSError):
                environ = Path(f"/proc/{process.pid}/environ").read_bytes().split(b"\0")
                if b"SCCACHE_START_SERVER=1" in environ and marks.intersection(environ):
                    for ours in [process, *processes.descendants(process.pid)]:
                        processes.kill(ours.pid)


def _configure(plan: Plan, folder: Path, route: str) -> dict[str, str]:
    path = folder / f"{route}.toml"
    endpoint, token = json.dumps(plan.routes[route].chain_url), json.dumps(plan.secret)
    path.write_text(
        f"server_startup_timeout_ms = 4000\n[cache.webdav]\nendpoint = {endpoint}\ntoken = {token}\n"
    )
    return {
        **_address(folder, route),
        "SCCACHE_CONF": str(path),
        "SCCACHE_CACHED_CONF": str(folder / "sccache-state"),
        "SCCACHE_IDLE_TIMEOUT": str(_IDLE_SECONDS),
        "SCCACHE_DIRECT": "false",
        "NO_PROXY": "127.0.0.1",
    }


def _address(folder: Path, route: str) -> dict[str, str]:
    """A socket that only this user can reach, where the system has them."""
    if WINDOWS:
        import socket

        with socket.create_server(("127.0.0.1", 0)) as listener:
            return {"SCCACHE_SERVER_PORT": str(listener.getsockname()[1])}
    if len(os.fsencode(folder / f"{route}.sock")) > _LONGEST_SOCKET_PATH:
        folder = Path(tempfile.mkdtemp(prefix="cacheclient-", dir="/tmp"))
    return {"SCCACHE_SERVER_UDS": str(folder / f"{route}.sock")}


def _daemons(folder: Path) -> tuple[str, list[dict[str, str]]]:
    """The tool, and the environment of each daemon that has been started."""
    try:
        record = json.loads((folder / _DAEMONS).read_text())
        runs = record["is_the_jobs_tool"] or (folder / SCCACHE_STARTED).exists()
        return record["tool"], record["daemons"] if runs else []
    except (OSError, ValueError, KeyError):
        return "", []

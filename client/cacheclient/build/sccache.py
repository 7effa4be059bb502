"""sccache: a daemon for each of the job's chains, and their statistics.

A daemon keeps the endpoint that it started with, so none is shared between jobs. A compile starts a daemon
that has died again, from the same configuration file.
"""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cacheclient.build.plan import Plan, Setup, Tally, ToolError
from cacheclient.build.tools import output_of
from cacheclient.launcher.processes import WINDOWS

_DAEMONS = "daemons.json"
_LONGEST_SOCKET_PATH = 100
# Far longer than any compile. It ends a daemon whose job has lost both its agent and its `stop`.
_IDLE_SECONDS = 6 * 3600
_USER_SETTINGS = ("LOG", "ERROR_LOG", "RECACHE", "C_CUSTOM_CACHE_BUSTER", "BASEDIRS", "CACHE_ZSTD_LEVEL")
# These choose another backend or daemon. They are removed even when only a later CI step sets them.
_OVERRULED = ["BUCKET", "REDIS", "REDIS_ENDPOINT", "MEMCACHED", "MEMCACHED_ENDPOINT", "GCS_BUCKET", "DIR"]
_OVERRULED += ["GHA_ENABLED", "GHA_VERSION", "AZURE_CONNECTION_STRING", "OSS_BUCKET", "COS_BUCKET"]
_OVERRULED += ["WEBDAV_ENDPOINT", "MULTILEVEL_CHAIN", "SERVER_UDS", "SERVER_PORT", "NO_DAEMON", "CLIENT_SIDE"]
_ERRORS = {
    "cache_timeouts": "the agent timed out",
    "cache_read_errors": "an entry could not be read",
    "cache_write_errors": "an entry could not be stored",
}
_REASONS = {"multiple input files": "several sources in one call", "shared pdb": "a shared PDB (/Zi or /ZI)"}
_NOT_COMPILES = ("-E", "-M", "-MM", "no input file")

Variables = dict[str, str | None]


def start(plan: Plan, folder: Path, environ: Mapping[str, str]) -> Setup:
    kept = {"SCCACHE_" + name for name in _USER_SETTINGS}
    removed: Variables = dict.fromkeys("SCCACHE_" + name for name in _OVERRULED)
    removed |= {name: None for name in environ if name.startswith("SCCACHE_") and name not in kept}
    routes = {"host": removed | _configure(plan, folder, "host")}
    if plan.cuda != plan.host:
        routes["cuda"] = removed | _configure(plan, folder, "cuda")
    (folder / _DAEMONS).write_text(json.dumps({"tool": str(plan.tool.path), "routes": routes}))
    for variables in routes.values():
        output_of([str(plan.tool.path), "--start-server"], _applied(variables, environ))
    exported = ("CCACHE_DISABLE", "SCCACHE_CONF", "SCCACHE_SERVER_UDS", "SCCACHE_SERVER_PORT")
    direct = {name: value for name in exported if (value := routes["host"][name])}
    return Setup({"cuda": routes["host"]} | routes, direct)


def count(folder: Path, tally: Tally, sent: int) -> None:
    """`sent` is how many compiles the launcher has handed to the daemons."""
    tool, daemons = _daemons(folder)
    received = 0
    for variables in daemons:
        try:
            text = output_of([tool, "--show-stats", "--stats-format=json"], _applied(variables, os.environ))
            statistics: dict[str, Any] = json.loads(text)["stats"]
            received += statistics["compile_requests"]
            _add(statistics, tally)
        except (ToolError, ValueError, KeyError):
            tally.errors["its statistics could not be read"] += 1
    if received < sent:
        tally.errors["its daemon stopped during the job, so the counts are incomplete"] += 1


def stop(folder: Path) -> None:
    tool, daemons = _daemons(folder)
    if not daemons:
        return
    try:
        _kill({variables["SCCACHE_CONF"] for variables in daemons})
    except OSError:  # This system does not let its processes be examined.
        for variables in daemons:
            with suppress(ToolError):
                output_of([tool, "--stop-server"], _applied(variables, os.environ))
    for variables in daemons:
        if (socket := variables["SCCACHE_SERVER_UDS"]) and Path(socket).parent != folder:
            with suppress(OSError):
                Path(socket).unlink(missing_ok=True)
                Path(socket).parent.rmdir()
    with suppress(OSError):
        (folder / _DAEMONS).unlink()


def _kill(configurations: set[str | None]) -> None:
    """Ends the daemons that were started with one of these files, and what they are running.

    A compile waits for its own store, so a daemon has nothing to finish. `--stop-server` would miss one that
    hangs, or that lost a race for the socket.
    """
    import psutil

    ours = []
    for process in psutil.process_iter(["name"]):
        if "sccache" in (process.info["name"] or ""):
            with suppress(psutil.Error):
                environ = process.environ()
                if environ.get("SCCACHE_START_SERVER") and environ.get("SCCACHE_CONF") in configurations:
                    ours += [process, *process.children(recursive=True)]
    for process in ours:
        with suppress(psutil.Error):
            process.kill()


def _configure(plan: Plan, folder: Path, route: str) -> Variables:
    path = folder / f"{route}.toml"
    endpoint, token = json.dumps(plan.routes[route].chain_url), json.dumps(plan.secret)
    path.write_text(
        f"server_startup_timeout_ms = 4000\n[cache.webdav]\nendpoint = {endpoint}\ntoken = {token}\n"
    )
    return _address(folder, route) | {
        "SCCACHE_CONF": str(path),
        "SCCACHE_CACHED_CONF": str(folder / "sccache-state"),
        "SCCACHE_IDLE_TIMEOUT": str(_IDLE_SECONDS),
        "SCCACHE_DIRECT": "false",  # That mode overlooks shadowing headers.
        "CCACHE_DISABLE": "1",  # The compiler may be a link to ccache, whose local cache knows no scopes.
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def _address(folder: Path, route: str) -> Variables:
    """A socket that only this user can reach, where the system has them."""
    if WINDOWS:
        import socket

        with socket.create_server(("127.0.0.1", 0)) as listener:
            return {"SCCACHE_SERVER_PORT": str(listener.getsockname()[1])}
    if len(os.fsencode(folder / f"{route}.sock")) > _LONGEST_SOCKET_PATH:
        folder = Path(tempfile.mkdtemp(prefix="cacheclient-", dir="/tmp"))
    return {"SCCACHE_SERVER_UDS": str(folder / f"{route}.sock")}


def _daemons(folder: Path) -> tuple[str, list[Variables]]:
    try:
        record = json.loads((folder / _DAEMONS).read_text())
    except (OSError, ValueError):
        return "", []
    return record["tool"], list(record["routes"].values())


def _applied(variables: Variables, environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in {**environ, **variables}.items() if value is not None}


def _add(statistics: dict[str, Any], tally: Tally) -> None:
    tally.hits.update(statistics["cache_hits"]["counts"])
    tally.misses.update(statistics["cache_misses"]["counts"])
    for reason, number in statistics["not_cached"].items():
        if reason not in _NOT_COMPILES:
            tally.uncacheable[_REASONS.get(reason, f"sccache cannot cache {reason}")] += number
    tally.errors += Counter({cause: statistics.get(name, 0) for name, cause in _ERRORS.items()})

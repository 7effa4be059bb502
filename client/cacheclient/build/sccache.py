"""sccache: the job's daemon, and its statistics.

A daemon keeps the endpoint that it started with, so none is shared between jobs. Most jobs never start one.
A call starts one that is missing or has died, from the job's configuration file.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cacheclient.build.plan import Plan, Tool, ToolError
from cacheclient.build.tools import Statistics, output_of
from cacheclient.compile.names import WINDOWS, without_shims
from cacheclient.context import processes
from cacheclient.link.settings import DIRECT_CALL, SCCACHE_STARTED

_DAEMON = "sccache.json"
_LONGEST_SOCKET_PATH = 100
# Far longer than any compile. It ends a daemon whose job has lost both its agent and its `stop`.
_IDLE_SECONDS = 6 * 3600
# The daemon gets these from the job's environment, and nothing else.
_INHERITED = (
    *("HOME", "LD_LIBRARY_PATH", "TMPDIR"),
    *("TMP", "TEMP", "SYSTEMROOT", "COMSPEC", "USERPROFILE", "LOCALAPPDATA", "APPDATA"),
    *("SCCACHE_LOG", "SCCACHE_ERROR_LOG", "SCCACHE_CACHE_ZSTD_LEVEL"),
)
_EXPORTED = ("SCCACHE_CONF", "SCCACHE_SERVER_UDS", "SCCACHE_SERVER_PORT")
_ERRORS = {
    "cache_timeouts": "sccache gave up on the agent",
    "cache_read_errors": "sccache could not read an entry",
    "cache_write_errors": "sccache could not store an entry",
}
_DIRECT = "a call of sccache that goes round the launcher, as one by its path does (see --trust-tool)"


class Daemon(NamedTuple):
    path: str
    variables: dict[str, str]
    is_trusted: bool

    @property
    def for_the_build(self) -> dict[str, str]:
        """Unless sccache is trusted, a call that goes round the launcher must not hit."""
        exported = {name: self.variables[name] for name in _EXPORTED if name in self.variables}
        return exported if self.is_trusted else {**exported, "SCCACHE_RECACHE": DIRECT_CALL}


def configure(plan: Plan, tool: Tool, environ: Mapping[str, str]) -> Daemon:
    folder = Path(plan.settings.folder)
    endpoint, token = json.dumps(plan.urls[0]), json.dumps(plan.settings.secret)
    (folder / "sccache.toml").write_text(
        f"server_startup_timeout_ms = 4000\n[cache.webdav]\nendpoint = {endpoint}\ntoken = {token}\n"
    )
    variables = {
        **{name: environ[name] for name in _INHERITED if name in environ},
        **_address(folder),
        "PATH": without_shims(environ.get("PATH", os.defpath)),
        "SCCACHE_CONF": str(folder / "sccache.toml"),
        "SCCACHE_CACHED_CONF": str(folder / "sccache-state"),
        "SCCACHE_IDLE_TIMEOUT": str(_IDLE_SECONDS),
        "SCCACHE_DIRECT": "false",
        "NO_PROXY": "127.0.0.1",
    }
    daemon = Daemon(str(tool.path), variables, plan.settings.trusts_tool)
    (folder / _DAEMON).write_text(json.dumps(daemon))
    if daemon.is_trusted:  # Before the build can start one from its own variables, such as SCCACHE_BUCKET.
        (folder / SCCACHE_STARTED).touch()
        output_of([daemon.path, "--start-server"], variables)
    return daemon


def statistics(folder: Path, sent: int) -> Statistics:
    """`sent` is how many calls the launcher has handed to it."""
    found = Statistics.empty()
    if not (daemon := _started(folder)):
        return found
    try:
        text = output_of([daemon.path, "--show-stats", "--stats-format=json"], daemon.variables)
        counted: dict[str, Any] = json.loads(text)["stats"]
        for counts, name in ((found.hits, "cache_hits"), (found.misses, "cache_misses")):
            by_language = counted[name]["counts"]
            counts["Rust"] = by_language.pop("Rust", 0)
            # Each step of nvcc has a count of its own, with the step in brackets.
            whole = [count for language, count in by_language.items() if "(" not in language]
            counts["sccache"] = sum(whole) * daemon.is_trusted
        found.errors.update({cause: counted.get(name, 0) for name, cause in _ERRORS.items()})
        received = counted["compile_requests"]
    except (ToolError, ValueError, KeyError):
        found.errors["sccache's statistics could not be read"] += 1
        return found
    if received < sent:
        found.errors["sccache's daemon stopped during the job, so not all of its work is counted"] += 1
    elif not daemon.is_trusted:
        found.uncacheable[_DIRECT] += received - sent
    return found


def stop(folder: Path) -> None:
    started, daemon = _started(folder), _configured(folder)
    if started and sys.platform == "linux":
        _kill(started.variables["SCCACHE_CONF"])
    elif started:
        with suppress(ToolError):
            output_of([started.path, "--stop-server"], started.variables)
    if daemon and (socket := daemon.variables.get("SCCACHE_SERVER_UDS")) and Path(socket).parent != folder:
        with suppress(OSError):
            Path(socket).unlink(missing_ok=True)
            Path(socket).parent.rmdir()
    with suppress(OSError):
        (folder / _DAEMON).unlink()


def _kill(configuration: str) -> None:
    """Ends the daemons that were started with this file, and what they are running.

    A compile waits for its own store, so a daemon has nothing to finish. `--stop-server` would miss one that
    hangs, or that lost a race for the socket.
    """
    marks = {os.fsencode("SCCACHE_CONF=" + configuration), b"SCCACHE_START_SERVER=1"}
    for process in processes.table():
        with suppress(OSError):
            if marks <= set(Path(f"/proc/{process.pid}/environ").read_bytes().split(b"\0")):
                processes.kill_tree(process.pid)


def _address(folder: Path) -> dict[str, str]:
    """A socket that only this user can reach, where the system has them."""
    if WINDOWS:
        import socket

        with socket.create_server(("127.0.0.1", 0)) as listener:
            return {"SCCACHE_SERVER_PORT": str(listener.getsockname()[1])}
    if len(os.fsencode(folder / "sccache.sock")) > _LONGEST_SOCKET_PATH:
        folder = Path(tempfile.mkdtemp(prefix="cacheclient-", dir="/tmp"))
    return {"SCCACHE_SERVER_UDS": str(folder / "sccache.sock")}


def _configured(folder: Path) -> Daemon | None:
    try:
        return Daemon(*json.loads((folder / _DAEMON).read_text()))
    except (OSError, ValueError):
        return None


def _started(folder: Path) -> Daemon | None:
    """The job's daemon, if the job, the launcher or the build has started it."""
    daemon = _configured(folder)
    if not daemon or (folder / SCCACHE_STARTED).exists():
        return daemon
    if port := daemon.variables.get("SCCACHE_SERVER_PORT"):
        import socket

        try:  # Connecting to a closed port takes Windows seconds.
            socket.create_server(("127.0.0.1", int(port))).close()
        except OSError:
            return daemon
        return None
    return daemon if os.path.exists(daemon.variables["SCCACHE_SERVER_UDS"]) else None

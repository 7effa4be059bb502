"""Job folders: one for each job, private to the user, with the state by which another process stops it."""

from __future__ import annotations

import json
import os
import shutil
import socket
import stat
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cacheclient.errors import AgentError

JOB_VARIABLE = "CACHECLIENT_JOB"
_STATE = "job-1.json"  # The 1 is the file's version.
LOG = "agent.log"
_DAY = 86400


def jobs_root() -> Path:
    if sys.platform == "win32":  # The temporary folder is the user's own there.
        root = Path(tempfile.gettempdir(), "cacheclient-jobs")
        root.mkdir(exist_ok=True)
        return root
    root = Path(tempfile.gettempdir(), f"cacheclient-jobs-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise AgentError(f"{root} is not private to this user: remove it, or set TMPDIR")
    return root


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="", dir=jobs_root()))


def write_state(folder: Path, state: Mapping[str, Any]) -> None:
    """A reader never sees half of it."""
    draft = folder / f"{_STATE}.{os.getpid()}"
    draft.write_text(json.dumps(state))
    os.replace(draft, folder / _STATE)


def update_state(folder: Path, **fields: Any) -> None:
    if state := read_state(folder):
        with suppress(OSError):
            write_state(folder, {**state, **fields})


def read_state(folder: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads((folder / _STATE).read_text()))
    except (OSError, ValueError, TypeError):
        return None


def states() -> Iterator[tuple[Path, dict[str, Any]]]:
    for folder in jobs_root().iterdir():
        if state := read_state(folder):
            yield folder, state


def set_bypass(folder: Path, is_on: bool) -> None:
    """While it is on, the job's launchers compile plainly."""
    path = folder / "build" / "bypass"
    with suppress(OSError):
        if is_on:
            path.touch()
        else:
            path.unlink()


def stop_daemons(folder: Path) -> None:
    """From here on launchers compile plainly, and no `stop` or watchdog finds the job. Safe to repeat."""
    from cacheclient import build  # The agent seldom needs it.

    build.stop(folder)
    (folder / _STATE).unlink(missing_ok=True)


def erase(folder: Path) -> None:
    for _ in range(20):  # Windows keeps a file until the last process that had it open has gone.
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.05)


def sweep() -> None:
    """Removes what old jobs have left when they lost both their agent and their `stop`."""
    for folder in jobs_root().iterdir():
        with suppress(OSError):  # Another job may be sweeping too.
            state: dict[str, Any] = read_state(folder) or {"options": {"idle_timeout": _DAY}, "port": 0}
            idle = time.time() - folder.stat().st_mtime
            if idle > state["options"]["idle_timeout"] and not listens(state["port"]):
                stop_daemons(folder)
                erase(folder)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(5)
        return bool(port) and probe.connect_ex(("127.0.0.1", port)) == 0

"""Job folders: one for each job, private to the user, with the record that lets another process stop it."""

import json
import os
import shutil
import socket
import stat
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cacheclient.errors import AgentError

JOB_VARIABLE = "CACHECLIENT_JOB"
_RECORD = "job-1.json"  # The 1 is the record's version.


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


def write_record(folder: Path, record: Mapping[str, Any]) -> None:
    (folder / _RECORD).write_text(json.dumps(record))


def read_record(folder: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads((folder / _RECORD).read_text()))
    except (OSError, ValueError, TypeError):
        return None


def records() -> Iterator[tuple[Path, dict[str, Any]]]:
    for folder in jobs_root().iterdir():
        if record := read_record(folder):
            yield folder, record


def remove_job(folder: Path) -> None:
    """Ends the job's daemons and removes its folder. Safe to repeat."""
    from cacheclient import build

    build.stop(folder)
    for _ in range(20):  # Windows keeps a file until the last process that had it open has gone.
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.05)


def sweep() -> None:
    """Removes old jobs that lost both their agent and their `stop`."""
    for folder, record in records():
        if time.time() > record["started"] + record["options"]["idle_timeout"] and record["port"]:
            try:
                socket.create_connection(("127.0.0.1", record["port"]), timeout=5).close()
            except ConnectionRefusedError:
                remove_job(folder)

"""Where this wrapper's code is: installed by pip, or unpacked from the one file by `bundle.bootstrap`."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).absolute().parents[2]
"""The folder that holds the package."""
_UNPACKED_MARK = "cacheclient-digest"


def is_unpacked() -> bool:
    return (ROOT / _UNPACKED_MARK).exists()


def cache_home(environ: Mapping[str, str]) -> Path:
    """The user's folder for what outlasts a job."""
    root = environ.get("XDG_CACHE_HOME") or environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    return Path(root, "cacheclient")


def in_own_session() -> dict[str, Any]:
    """Popen's options for a process that Ctrl-C does not reach."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def start_module(module: str, job_folder: Path, *arguments: str, **streams: Any) -> subprocess.Popen[bytes]:
    """Runs `python -m MODULE JOB_FOLDER` in a session of its own."""
    options = in_own_session()
    if is_unpacked():
        options["env"] = {**os.environ, "PYTHONPATH": str(ROOT)}
    # Python looks for modules in the working folder first. This one is private, and holds none.
    command = [sys.executable, "-m", module, str(job_folder), *arguments]
    return subprocess.Popen(command, cwd=job_folder.parent, **options, **streams)

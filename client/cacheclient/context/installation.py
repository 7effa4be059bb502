"""Where this wrapper's code is: installed by pip, or unpacked from the one file by `bundle.bootstrap`."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).absolute().parents[2]
_UNPACKED_MARK = "cacheclient-digest"


def unpacked_launcher() -> Path | None:
    """The launcher of an unpacked wrapper. Its path is the same for every version."""
    if not (_ROOT / _UNPACKED_MARK).exists():
        return None
    return _ROOT.parents[1] / "bin" / ("cacheclient-launch.exe" if os.name == "nt" else "cacheclient-launch")


def cache_home(environ: Mapping[str, str]) -> Path:
    """The user's folder for what outlasts a job."""
    root = environ.get("XDG_CACHE_HOME") or environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    return Path(root, "cacheclient")


def start_module(module: str, job_folder: Path, **streams: Any) -> subprocess.Popen[bytes]:
    """Runs `python -m MODULE JOB_FOLDER` in a session of its own, where Ctrl-C does not reach it."""
    options: dict[str, Any] = {"start_new_session": True}
    if sys.platform == "win32":
        options = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
    if unpacked_launcher():
        options["env"] = {**os.environ, "PYTHONPATH": str(_ROOT)}
    # Python looks for modules in the working folder first. This one is private, and holds none.
    command = [sys.executable, "-m", module, str(job_folder)]
    return subprocess.Popen(command, cwd=job_folder.parent, **options, **streams)

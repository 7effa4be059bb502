"""Where the launcher and the shims lie. Build folders remember these paths, so they must last and run."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cacheclient import launcher
from cacheclient.build import windows_launcher
from cacheclient.build.plan import ToolError
from cacheclient.compile.names import LAUNCHER, WINDOWS
from cacheclient.context.installation import ROOT, is_unpacked

LAUNCHER_FOLDER = Path(launcher.__file__).absolute().parent


class Home(NamedTuple):
    folder: Path
    launcher: Path


def find_home(environ: Mapping[str, str]) -> Home:
    """Raises ToolError. It is no cache folder, since builds and their users delete those."""
    for folder in _candidates(environ):
        with suppress(OSError):
            if _prepare(folder):
                return Home(folder, _launcher(folder))
    raise ToolError(
        "there is no folder in which the launcher can be written and run, so nothing is cached: "
        f"set {'LOCALAPPDATA' if WINDOWS else 'XDG_DATA_HOME'} to one"
    )


def put(path: Path, content: bytes) -> None:
    """Writes a program in one step, since other jobs may be running it. It replaces a link."""
    with suppress(OSError):
        if not path.is_symlink() and path.read_bytes() == content:
            return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.chmod(0o755)
    try:
        os.replace(draft, path)
    except PermissionError:  # Windows lets a running program be renamed, and not replaced.
        os.replace(path, path.with_name(f".{path.name}.old"))
        os.replace(draft, path)


def make_folder(path: Path) -> None:
    """Whatever the umask, a build that changes its user can still run what is in it."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o755)


def _candidates(environ: Mapping[str, str]) -> Iterator[Path]:
    roots = [os.path.join(sys.prefix, "var")] if sys.prefix != sys.base_prefix else []
    roots.append(environ.get("LOCALAPPDATA" if WINDOWS else "XDG_DATA_HOME", ""))
    roots.append(os.path.join(environ.get("HOME", ""), ".local", "share"))
    yield from (Path(root, "cacheclient") for root in roots if os.path.isabs(root))
    if sys.platform == "win32":
        yield Path(tempfile.gettempdir(), "cacheclient")
    else:
        for root in ("/var/tmp", tempfile.gettempdir(), "/tmp"):
            yield Path(root, f"cacheclient-launcher-{os.getuid()}")


def _prepare(folder: Path) -> bool:
    """Builds split paths at spaces, and PATH at colons. Nobody else may be able to replace a program."""
    if sys.platform == "win32":
        folder.mkdir(parents=True, exist_ok=True)
        return True
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if any(sign in str(folder) for sign in " \t\n:;$") or not _runs_for_the_build(existing):
        return False
    make_folder(folder)
    status = folder.lstat()
    is_private = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return is_private and os.access(folder, os.W_OK)


def _runs_for_the_build(path: Path) -> bool:
    """It is not mounted noexec. root's build may go on as another user, who has to get there too."""
    if sys.platform == "win32":
        return True
    if os.statvfs(path).f_flag & getattr(os, "ST_NOEXEC", 0):
        return False
    folders = [path, *path.parents, *path.resolve().parents]
    return os.geteuid() != 0 or all(folder.stat().st_mode & stat.S_IXOTH for folder in folders)


def _launcher(folder: Path) -> Path:
    if WINDOWS:
        return _launcher_on_windows(folder)
    installed = LAUNCHER_FOLDER / LAUNCHER
    is_lasting = not is_unpacked() and " " not in str(installed)
    if is_lasting and os.access(installed, os.X_OK) and _runs_for_the_build(installed):
        return installed
    make_folder(folder / "bin")
    put(folder / "bin" / LAUNCHER, installed.read_bytes())
    return folder / "bin" / LAUNCHER


def _launcher_on_windows(folder: Path) -> Path:
    """The one file's path is the same for every version. An installation by pip has a path to itself."""
    installation = hashlib.sha256(ascii((sys.executable, str(ROOT))).encode()).hexdigest()[:12]
    path = (ROOT.parents[1] / "bin" if is_unpacked() else folder / installation) / f"{LAUNCHER}.exe"
    if not (program := windows_launcher.program(path.with_suffix(".py"))):
        return _installed_on_windows()
    make_folder(path.parent)
    put(path.with_suffix(".py"), windows_launcher.script())
    put(path, program)
    return path


def _installed_on_windows() -> Path:
    """pip's own. It starts Python with its site-packages, which is slower."""
    import sysconfig

    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "nt_user")]
    search_path = os.pathsep.join([os.path.dirname(sys.argv[0]), *folders, *os.get_exec_path()])
    if found := shutil.which(LAUNCHER + ".exe", path=search_path):
        return Path(found).absolute()
    raise ToolError(f"{sys.executable} has neither pip nor ensurepip, from which the launcher is made")

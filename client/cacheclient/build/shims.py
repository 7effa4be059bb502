"""The launcher's path, and shims: copies of the launcher that have a compiler's name.

Build systems store these paths, so a path depends only on the installation and on the real compiler's folder.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cacheclient import launcher
from cacheclient.build.plan import ToolError
from cacheclient.context.installation import unpacked_launcher
from cacheclient.launcher.names import LAUNCHER, SHIM_MARK, WINDOWS

LAUNCHER_FOLDER = Path(launcher.__file__).absolute().parent
_SYSTEM_FOLDERS = ("/usr/bin", "/bin")


def launcher_path() -> Path:
    if unpacked := unpacked_launcher():
        return unpacked
    if not WINDOWS:
        path = LAUNCHER_FOLDER / LAUNCHER
        if not os.access(path, os.X_OK):
            raise ToolError(f"{path} is not executable, so nothing is cached: run chmod +x on it")
        return path
    import sysconfig

    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "nt_user")]
    for folder in [os.path.dirname(sys.argv[0]), *folders, *os.get_exec_path()]:
        if (path := Path(folder, LAUNCHER + ".exe")).is_file():
            return path.absolute()
    raise ToolError(f"{LAUNCHER}.exe is missing, so nothing is cached: install cacheserver again with pip")


def find_home(environ: Mapping[str, str]) -> Path | None:
    """A lasting folder for shims. make and setuptools split $CC at spaces, so its path has none."""
    roots = [Path(sys.prefix, "var")] if sys.prefix != sys.base_prefix else []
    roots += [Path(environ[name]) for name in ("XDG_CACHE_HOME", "LOCALAPPDATA") if environ.get(name)]
    roots += [Path(environ["HOME"], ".cache")] if environ.get("HOME") else []
    for root in roots:
        home = root / "cacheclient"
        if root.is_absolute() and (WINDOWS or not any(character.isspace() for character in str(root))):
            with suppress(OSError):
                home.mkdir(parents=True, exist_ok=True)
                if os.access(home, os.W_OK):
                    return home
    return None


def shim_for(home: Path, compiler: str) -> Path:
    folder, name = os.path.split(os.path.abspath(compiler))
    return shim_folder(home, [name], folder) / name


def shim_folder(home: Path, names: Iterable[str], real_folder: str = "", suffix: str = "") -> Path:
    """Shims for compilers in `real_folder`. With none, each looks on PATH when it is called."""
    source = launcher_path()
    name = hashlib.blake2b(ascii((str(source), real_folder)).encode(), digest_size=20).hexdigest()
    folder = home / (name[:12] + suffix)
    if not (folder / SHIM_MARK).exists():
        folder.mkdir(exist_ok=True)
        if real_folder and real_folder not in _SYSTEM_FOLDERS and not WINDOWS:
            # CMake looks beside a compiler for its ar, ranlib, bin2c and the like.
            for name in os.listdir(real_folder):
                with suppress(FileExistsError):
                    os.symlink(os.path.join(real_folder, name), folder / name)
        _put(folder / SHIM_MARK, os.fsencode(real_folder) + b"\n", source)
    content = source.read_bytes()
    for name in names:
        shim = folder / name
        if shim.is_symlink() or not shim.exists() or shim.read_bytes() != content:
            _put(shim, content, source)
    return folder


def _put(path: Path, content: bytes, mode_of: Path) -> None:
    """Atomic, since other jobs may be running the file; and it replaces a link without following it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    shutil.copymode(mode_of, draft)
    os.replace(draft, path)

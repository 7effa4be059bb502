"""The launcher on Windows: an .exe made as pip makes one, which starts Python without its site-packages."""

from __future__ import annotations

import importlib.util
import io
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

from cacheclient import launcher
from cacheclient.context.installation import ROOT

_LONGEST_SHEBANG = 250  # The stub reads no more.


def base_python() -> str:
    """A virtual environment's python.exe would only start this one."""
    return getattr(sys, "_base_executable", sys.executable)


def script() -> bytes:
    return Path(launcher.__file__).with_name("launch.py").read_bytes() + f"\n\nmain({str(ROOT)!a})\n".encode()


def program(script_path: Path) -> bytes | None:
    """None when this Python has no stub. Python starts a script sooner than it does the archive's copy."""
    shebang = f'#!"{base_python()}" -IS "{script_path}"\n'.encode()
    if len(shebang) > _LONGEST_SHEBANG:
        shebang = f'#!"{base_python()}" -IS\n'.encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr(zipfile.ZipInfo("__main__.py"), script())
    stub = _stub()
    return stub and stub + shebang + archive.getvalue()


def _stub() -> bytes | None:
    name = "t64-arm.exe" if "ARM64" in sys.version else "t64.exe" if sys.maxsize > 1 << 32 else "t32.exe"
    pip = importlib.util.find_spec("pip")
    if pip and pip.origin:
        with suppress(OSError):
            return (Path(pip.origin).parent / "_vendor/distlib" / name).read_bytes()
    for wheel in Path(sys.base_prefix, "Lib/ensurepip/_bundled").glob("pip-*.whl"):
        with zipfile.ZipFile(wheel) as members, suppress(KeyError):
            return members.read(f"pip/_vendor/distlib/{name}")
    return None

"""Leads MSBuild to the launcher. It ignores CMake's launchers, but reads variables as properties."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cacheclient.build import cuda, shims
from cacheclient.build.home import Home

_IMPORT = "ForceImportBeforeCppTargets"
_SUFFIX = ".cacheclient.targets"


def for_cl(shim_folder: Path, environ: Mapping[str, str]) -> dict[str, str]:
    properties = {
        "CLToolExe": "cl.exe",
        "CLToolPath": str(shim_folder),
        "UseMultiToolTask": "true",
        "EnforceProcessCountAcrossBuilds": "true",
        "TrackFileAccess": "false",
    }
    given = {name.upper() for name in environ}
    return {name: value for name, value in properties.items() if name.upper() not in given}


def for_nvcc(home: Home, environ: Mapping[str, str], command: Sequence[str]) -> dict[str, str]:
    """A file that every C++ project imports after the CUDA toolkit's own properties.

    It puts a shim in the place of the nvcc that the project has chosen, so it never changes the toolkit.
    """
    roots = [name for name in environ if name.upper().startswith(("CUDA_PATH", "CUDA_HOME", "CUDATOOLKIT"))]
    places = [
        *cuda.named_by(command),
        *cuda.named_by_variables(environ),
        "nvcc",
        *cuda.in_roots(environ, *roots),
    ]
    found = filter(None, (cuda.first_nvcc([place], environ) for place in places))
    redirections = [_redirection(nvcc, shims.shim_for(home, nvcc)) for nvcc in dict.fromkeys(found)]
    own = next((value for name, value in environ.items() if name.upper() == _IMPORT.upper()), "")
    if not redirections or own.endswith(_SUFFIX):
        return {}
    lines = [
        '<Project xmlns="http://schemas.microsoft.com/developer/msbuild/2003">',
        *([f'  <Import Project="{_quoted(own)}" Condition="Exists(\'{_quoted(own)}\')" />'] if own else []),
        "  <PropertyGroup Condition=\"'$(CudaToolkitNvccPath)' != ''\">",
        "    <_CacheclientNvcc>$([System.IO.Path]::GetFullPath($(CudaToolkitNvccPath)))</_CacheclientNvcc>",
        *redirections,
        "  </PropertyGroup>",
        "</Project>\n",
    ]
    content = "\n".join(lines).encode()
    path = home.folder / (hashlib.sha256(content).hexdigest()[:12] + _SUFFIX)
    if not path.exists():  # Another job's MSBuild may be reading it.
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        draft.write_bytes(content)
        os.replace(draft, path)
    return {_IMPORT: str(path)}


def _redirection(nvcc: str, shim: Path) -> str:
    condition = f"'$(_CacheclientNvcc)' == '{_quoted(nvcc)}'"
    return f'    <CudaToolkitNvccPath Condition="{condition}">{_quoted(str(shim))}</CudaToolkitNvccPath>'


def _quoted(path: str) -> str:
    """MSBuild's own special characters, and then XML's."""
    from html import escape  # Slow to import, and seldom needed.

    return escape(re.sub(r"[%$@';?*()]", lambda sign: f"%{ord(sign[0]):02X}", path))

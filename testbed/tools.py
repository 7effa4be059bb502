"""Finds the real programs. A missing one fails a test in CI, and skips it elsewhere."""

import os
import shutil
import subprocess
import sys
import tarfile
import unittest
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".tools"
SCRIPTS = Path(sys.executable).parent
GOOGLETEST = Path("/usr/src/googletest")

_CONDA = "run `make tools` with micromamba on PATH"
_DEBIAN = "run `sudo scripts/install-tools debian` on Debian 12"
_FROM_CONDA = {"ccache", "sccache", "nvcc", "minio", "weed", "helm", "docker-compose", "actionlint"}
_FOLDERS = [
    TOOLS / "main/bin",
    TOOLS / "main/lib/docker/cli-plugins",
    TOOLS / "sccache-0.16/bin",
    *map(Path, os.get_exec_path()),
    Path("/usr/sbin"),
    TOOLS / "cuda-12.6/bin",
    TOOLS / "cuda-13.0/bin",
]


def missing(what, how):
    if os.environ.get("CI"):
        raise RuntimeError(f"{what} is missing: {how}")
    raise unittest.SkipTest(f"{what} is missing: {how}")  # pytest skips the test, and a benchmark stops.


@cache
def find(name, version=None):
    """The path of a program whose `--version` mentions `version`, or None."""
    for folder in _FOLDERS:
        path = shutil.which(name, path=str(folder))
        if path and (version is None or f" {version}" in _version_text(path)):
            return Path(path)
    return None


def tool(name, version=None):
    """For example `tool("ccache", "4.7.5")`, `tool("sccache", "0.16")`, `tool("nvcc", "12.6")`."""
    from_conda = name in _FROM_CONDA and version != "4.7.5"
    return find(name, version) or missing(
        f"{name} {version or ''}".strip(), _CONDA if from_conda else _DEBIAN
    )


def in_environment(environment, name):
    """A program of one of the conda environments in `.tools`, such as `python-3.8`."""
    path = TOOLS / environment / "bin" / name
    return path if path.exists() else missing(f"{name} ({environment})", _CONDA)


def googletest():
    return GOOGLETEST if GOOGLETEST.is_dir() else missing("googletest's source", _DEBIAN)


def unpack_source(requirement, destination):
    """Unpacks a Python package's source archive, such as `lz4==4.3.3`, which pip fetches once."""
    folder = TOOLS / "sources" / requirement
    if not list(folder.glob("*.tar.gz")):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        subprocess.run([*download, "--no-binary", requirement.partition("=")[0], requirement], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(destination.parent, filter="data")
        (destination.parent / archive.getnames()[0].partition("/")[0]).rename(destination)


def _version_text(path):
    return subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout

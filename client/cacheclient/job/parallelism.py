"""`--share-work`: keeps more of a build's calls open than it has slots, unless the user has chosen how many.

While some calls wait for other jobs, the rest find files that nobody has claimed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from cacheclient.build.variables import named_by_path
from cacheclient.context.options import Options

_CMAKE = "CMAKE_BUILD_PARALLEL_LEVEL"
_OURS = "CACHECLIENT_RAISED"  # The value that a job gave _CMAKE, and the slots that it had.
_JOBS = re.compile(r"(?:^|\s)(?:-[a-zA-Z]*j|--jobs)")


def level(slots: int) -> int:
    return max(min(16 * slots, 128), 2 * slots)


def raised(options: Options, environ: Mapping[str, str]) -> dict[str, str]:
    """A -j on the build's own command line wins over these variables."""
    environ = {**environ, **_without_ours(environ)}
    flags = environ.get("MAKEFLAGS", "")
    if not options.share_work or environ.get(_CMAKE) or environ.get("MAX_JOBS") or _JOBS.search(flags):
        return {}
    if options.no_wrap_compilers or named_by_path(environ):  # No slot would bound make's compiles.
        return {}
    calls = level(options.slots)
    variables = {_CMAKE: str(calls), _OURS: f"{calls} {options.slots}"}
    if os.name != "nt":  # nmake reads MAKEFLAGS too, and has no -j.
        variables["MAKEFLAGS"] = f"-j{calls} {flags}".strip() if flags[:1] in "- " else f"{flags} -j{calls}"
    return variables


def lowered(environ: Mapping[str, str]) -> dict[str, str]:
    """For after the job, when nothing bounds the compiles. CMake takes an empty level for no limit at all."""
    if not (changes := _without_ours(environ)):
        return {}
    slots = environ[_OURS].split()[-1]
    return {**changes, _CMAKE: slots, _OURS: f"{slots} {slots}"}


def with_jobs(command: Sequence[str], variables: Mapping[str, str]) -> Sequence[str]:
    """Ninja reads no variable, so it gets the level on its command line."""
    is_ninja = os.path.basename(command[0]).lower() in ("ninja", "ninja.exe")
    if is_ninja and _OURS in variables and not _JOBS.search(" ".join(command[1:])):
        return [command[0], f"-j{variables[_CMAKE]}", *command[1:]]
    return command


def _without_ours(environ: Mapping[str, str]) -> dict[str, str]:
    calls = environ.get(_OURS, "").partition(" ")[0]
    if not calls or environ.get(_CMAKE) != calls:
        return {}
    return {
        _CMAKE: "",
        "MAKEFLAGS": re.sub(rf"(?:^|\s)-j{re.escape(calls)}\b", "", environ.get("MAKEFLAGS", "")).strip(),
    }

"""gcc with modules turned on, as CMake turns them on for every C++20 source. Most sources have none."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.inputs import files
from cacheclient.compile.options import gnu
from cacheclient.compile.options.table import Option

# In preprocessed text, such a declaration begins its line.
_DECLARATION = re.compile(
    rb'^[ \t]*(?:export[ \t]+)?(?:module|import)(?:[ \t]+[^\W\d]|[ \t]*(?:[<";]|:[^:]))', re.M
)
_ONLY_A_ROOT = re.compile(rb"\s*(?:\$root[ \t]+(\S+)\s*)?")
_DEFAULT_ROOT = "gcm.cache"


def mapper_files(options: list[Option], environ: Mapping[str, str]) -> list[str]:
    """The mapper's file, if there is one. Raises Uncacheable if the compile could reach a compiled module."""
    named = [option.value for option in options if option.name == "-fmodule-mapper="]
    mapper = named[-1] if named else environ.get("CXX_MODULE_MAPPER", "")
    root = _DEFAULT_ROOT
    if mapper:
        if not re.fullmatch(r"[^|<=?:][^?:]*", mapper) or not os.path.isfile(mapper):
            raise Uncacheable("a module mapper that is not a file")
        mapping = _ONLY_A_ROOT.fullmatch(files.read(mapper))
        if not mapping:
            raise Uncacheable(gnu.MODULES)
        root = os.fsdecode(mapping[1] or b".")
    # gcc imports a header in the place of including it, if its compiled form stands below the root.
    if os.path.isdir(os.path.join(root, ",")) or _holds_header_units(root, os.sep):
        raise Uncacheable(gnu.MODULES)
    return [mapper] if mapper else []


def refuse_declarations(preprocessed: bytes) -> None:
    if (b"module" in preprocessed or b"import" in preprocessed) and _DECLARATION.search(preprocessed):
        raise Uncacheable(gnu.MODULES)


def _holds_header_units(folder: str, mirrored: str) -> bool:
    """The compiled form of /usr/include/a.h is usr/include/a.h.gcm below the root."""
    try:
        names = os.listdir(folder)
    except OSError:
        return False
    folders = [name for name in names if os.path.isdir(os.path.join(mirrored, name))]
    return any(
        name.endswith(".gcm") and os.path.isfile(os.path.join(mirrored, name[:-4])) for name in names
    ) or any(
        _holds_header_units(os.path.join(folder, name), os.path.join(mirrored, name)) for name in folders
    )

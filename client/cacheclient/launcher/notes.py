"""What the launcher tells the agent of each compile, so that the job can say why it missed."""

from __future__ import annotations

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from cacheclient.compile.call import encode
from cacheclient.compile.compilers.programs import STEERING_VARIABLES
from cacheclient.compile.inputs import files
from cacheclient.compile.inputs.receipt import Receipt, input_digests
from cacheclient.compile.inputs.roots import CHECKOUT, Roots, in_one_spelling
from cacheclient.compile.names import WINDOWS
from cacheclient.compile.options.table import Effect
from cacheclient.compile.task import Task
from cacheclient.link.requests import ABSENT, THERE, Note

_NOT_IN_A_PROFILE = (Effect.SOURCE, Effect.OUTPUT, Effect.DEPENDENCIES)
_FAMILIES = ("-W", "-f", "-fno-", "-m")  # The rest of such a word, up to any "=", is a name and no value.
_VARIABLES = (*STEERING_VARIABLES, "SCCACHE_C_CUSTOM_CACHE_BUSTER", "CCACHE_NAMESPACE", "CCACHE_RECACHE")
_OF_SINGLE_FILES = ("link ", "same-", "exists ")
_MOST_PROFILES = 1000


class Told:
    """What one connection to the agent has carried, and so need not carry again."""

    def __init__(self) -> None:
        self.profiles: dict[tuple[object, ...], str] = {}
        self.headers: set[int] = set()
        self.ids = lru_cache(maxsize=32)(self._no_ids)
        """For a working folder and its roots, the id of each header by its name in a receipt."""

    @staticmethod
    def _no_ids(cwd: str, roots: Roots) -> dict[str, int]:
        return {}


def describe(task: Task, receipt: Receipt, told: Told, probes: Mapping[str, bool] | None) -> Note | None:
    """A hit costs little, once the connection has carried its options and headers. It has no `probes`."""
    try:
        names = receipt.needs.inputs.split("\n")[1:]  # The first input is the source.
        ids, new_headers = told.ids(task.call.cwd, task.roots), []
        new_names = [name for name in names if name not in ids]
        contents = input_digests("\n".join(new_names), task.roots) if new_names else []
        for name, content in zip(new_names, contents):
            portable = _portable(task, name)
            ids[name] = zlib.crc32(encode(portable))
            if ids[name] not in told.headers:
                told.headers.add(ids[name])
                new_headers.append((ids[name], content[:4], portable))
        missed_ids = [ids[name] for name in names] if probes is not None else []
        folders = receipt.needs.searches.partition("\n")[0]
        for name, is_there in (probes or {}).items():
            missed_ids.append(zlib.crc32(encode(f"{folders}\n{name}")))
            new_headers.append((missed_ids[-1], THERE if is_there else ABSENT, name))
        conditions = [*receipt.needs.conditions, *receipt.ties]
        return Note(
            _portable(task, task.roots.hide(task.compile.source)),
            task.parts.source[:4],
            receipt.key[:3] + files.digest(receipt.state, receipt.place)[:3],
            *_profile(task, [each for each in conditions if not each.startswith(_OF_SINGLE_FILES)], told),
            new_headers,
            missed_ids,
        )
    except (OSError, ValueError):  # An explanation is not worth a compile.
        return None


def _portable(task: Task, name: str) -> str:
    """A file of the checkout by its path there, and another by its root's role, such as `<build>/a.h`."""
    if name[:5] == "/usr/" and "/." not in name:  # Most are.
        return name
    path = os.path.normpath(os.path.join(task.call.cwd, task.roots.reveal(name)))
    first, *rest = in_one_spelling(task.roots.hide(path)).replace("\\", "/").split("\x01")
    named = first + "".join(f"<{role.rstrip('/')}>{text}" for role, text in zip(rest[::2], rest[1::2]))
    return named.replace(f"<{CHECKOUT}>/", "", 1)


def _profile(task: Task, conditions: list[str], told: Told) -> tuple[str, dict[str, str]]:
    """Its name, and its facts unless they have been told."""
    compile, parts = task.compile, task.parts
    options = [option for option in compile.all_options if option.effect not in _NOT_IN_A_PROFILE]
    held = {condition: repr(task.circumstances.value(condition)) for condition in conditions}
    words = "\0".join(word for option in options for word in option.words)
    variables = [(name, task.call.environ[name]) for name in _VARIABLES if name in task.call.environ]
    key = (task.roots, words, parts.toolchain, parts.named_files, parts.paths, *variables, *held.items())
    if key in told.profiles:
        return told.profiles[key], {}

    values: defaultdict[str, list[str]] = defaultdict(list)
    for option in options:
        value, macro = task.roots.hide(" ".join(option.words)), re.split(r"[=(#]", option.value)[0]
        if option.effect is Effect.DEFINE:  # A string that the source uses is among the conditions.
            values[f"macro {macro}"].append("a string" if macro in compile.string_macros else value)
        elif option.effect is Effect.FOLDER and os.path.isabs(task.roots.hide(option.value)):
            values[f"outside {option.name}"].append(value)
        else:
            name = option.words[0] if option.name in _FAMILIES else option.name
            values["option " + re.split(r"[=,: ]", name)[0]].append(value)
    for name, value in variables:
        values[f"variable {name}"].append(task.roots.hide(value))
    facts = {name: files.digest(name, value)[:2] for name, value in values.items()}
    facts.update({f"used {name}": files.digest(name, value)[:2] for name, value in held.items()})
    facts["compiler"] = files.digest(_compiler(task))[:6]
    facts["steps"] = files.digest(parts.toolchain)[:2]
    facts["named"] = files.digest(parts.named_files)[:4]
    facts["place"] = files.digest(parts.paths)[:4]
    if len(told.profiles) > _MOST_PROFILES:
        told.profiles.clear()
    told.profiles[key] = files.digest(sorted(facts.items()))[:12]
    return told.profiles[key], facts


def _compiler(task: Task) -> object:
    """What tells one compiler from another, whatever the options. The whole identity has them in it."""
    toolchain = task.compile.toolchain
    if toolchain.toolkit:
        return files.signature(os.path.join(toolchain.toolkit, "bin", "nvcc" + ".exe" * WINDOWS))[2:3]
    if toolchain.family == "msvc":
        return files.signature(task.call.compiler)[2:3]  # Its size.
    return task.parts.toolchain.partition("\n")[0]

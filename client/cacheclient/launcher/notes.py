"""What launchers note about each compile, so that the job can say why it missed. It stays on the runner.

    compiles   hit|miss  name  content  fingerprint  profile  milliseconds  header ids (for a miss)
    profiles   profile  facts as JSON
    headers    id  content  name
    plain      seconds at the start  seconds at the end  reason

Fields are parted by tabs. A profile is all that many compiles share: compiler, options, macros and variables.
A fact's value is a digest of 8 bits. That shows a change 255 times in 256, and fits too many values to give a
secret away. A file's content is a digest of 16 bits.
"""

from __future__ import annotations

import json
import os
import re
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache

from cacheclient.launcher.call import decode, encode
from cacheclient.launcher.compilers.programs import STEERING_VARIABLES
from cacheclient.launcher.inputs import files
from cacheclient.launcher.inputs.receipt import Receipt
from cacheclient.launcher.inputs.roots import CHECKOUT, Roots, in_one_spelling
from cacheclient.launcher.names import WINDOWS
from cacheclient.launcher.options.table import Effect
from cacheclient.launcher.settings import COMPILES, HEADERS, PLAIN, PROFILES
from cacheclient.launcher.task import Task

_NOT_IN_A_PROFILE = (Effect.SOURCE, Effect.OUTPUT, Effect.DEPENDENCIES)
_FAMILIES = ("-W", "-f", "-fno-", "-m")  # The rest of such a word, up to any "=", is a name and no value.
_VARIABLES = (*STEERING_VARIABLES, "SCCACHE_C_CUSTOM_CACHE_BUSTER", "CCACHE_NAMESPACE", "CCACHE_RECACHE")
_profiles: dict[tuple[object, ...], str] = {}


def note_compile(task: Task, receipt: Receipt, missed_seconds: float | None = None) -> None:
    """A hit costs one short append, once the process has seen its options and headers."""
    with suppress(Exception):  # An explanation is not worth a compile.
        call, names = task.call, receipt.needs.inputs.split("\n")
        ids = _ids_of_names(call.cwd, task.roots)
        if unseen := [name for name in names[1:] if name not in ids]:  # The first input is the source.
            _note_headers(task, unseen, ids)
        fields = [
            "hit" if missed_seconds is None else "miss",
            _portable(task, task.compile.source),
            task.parts.source[:4],
            receipt.key[:3] + receipt.state[:3],
            _profile(task, receipt.needs.conditions),
            str(round(1000 * (missed_seconds or 0))),
            "" if missed_seconds is None else " ".join(ids[name] for name in names[1:]),
        ]
        _append(call.settings.folder, COMPILES, "\t".join(fields) + "\n")


def note_plain(folder: str, started: float, ended: float, reason: str) -> None:
    with suppress(OSError):
        _append(folder, PLAIN, f"{started}\t{ended}\t{' '.join(reason.split())}\n")


@lru_cache(maxsize=256)
def _ids_of_names(cwd: str, roots: Roots) -> dict[str, str]:
    """Filled by its callers, with the names as receipts spell them."""
    return {}


@lru_cache(maxsize=1)
def _noted_headers(folder: str) -> set[str]:
    """Where each compile has a process of its own, this keeps each from noting all of its headers again."""
    try:
        return {line[:8] for line in decode(files.read(os.path.join(folder, HEADERS))).split("\n")}
    except OSError:
        return set()


def _note_headers(task: Task, names: list[str], ids: dict[str, str]) -> None:
    folder, lines = task.call.settings.folder, []
    noted = _noted_headers(folder)
    for name in names:
        path = task.roots.reveal(name)
        portable = _portable(task, path)
        ids[name] = f"{zlib.crc32(encode(portable)):08x}"
        if ids[name] not in noted:
            noted.add(ids[name])
            content = files.content_digest(path, None if name[0] == "/" else task.roots)
            lines.append(f"{ids[name]}\t{content[:4]}\t{portable}\n")
    if lines:
        _append(folder, HEADERS, "".join(lines))


def _portable(task: Task, path: str) -> str:
    """A file of the checkout by its path there, and another by its root's role, such as `<build>/a.h`."""
    hidden = in_one_spelling(task.roots.hide(os.path.normpath(os.path.join(task.call.cwd, path))))
    named = re.sub("\x01(.*?)/?\x01", r"<\1>", hidden).replace("\\", "/")
    return named.replace(f"<{CHECKOUT}>/", "", 1)


def _profile(task: Task, conditions: list[str]) -> str:
    compile, parts = task.compile, task.parts
    options = [option for option in compile.all_options if option.effect not in _NOT_IN_A_PROFILE]
    held = {condition: repr(task.circumstances.value(condition)) for condition in conditions}
    words = "\0".join(word for option in options for word in option.words)
    variables = [(name, task.call.environ[name]) for name in _VARIABLES if name in task.call.environ]
    key = (task.roots, words, parts.toolchain, parts.named_files, parts.paths, *variables, *held.items())
    if key in _profiles:
        return _profiles[key]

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
    text = json.dumps(facts, sort_keys=True)
    profile = files.digest(text)[:12]
    _append(task.call.settings.folder, PROFILES, f"{profile}\t{text}\n")
    if len(_profiles) > 1000:
        _profiles.clear()
    _profiles[key] = profile
    return profile


def _compiler(task: Task) -> object:
    """What tells one compiler from another, whatever the options. The whole identity has them in it."""
    toolchain = task.compile.toolchain
    if toolchain.toolkit:
        return files.signature(os.path.join(toolchain.toolkit, "bin", "nvcc" + ".exe" * WINDOWS))[2:3]
    if toolchain.family == "msvc":
        return files.signature(task.call.compiler)[2:3]  # Its size.
    return task.parts.toolchain.partition("\n")[0]


def _append(folder: str, name: str, text: str) -> None:
    with open(os.path.join(folder, name), "ab", buffering=0) as file:
        file.write(encode(text))

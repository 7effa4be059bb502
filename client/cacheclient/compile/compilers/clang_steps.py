"""clang's front end by itself, and all that the rest of a compile depends on.

The optimiser and the code generator see only the intermediate code and the options. A CUDA or HIP source has
a pass for the host and one for each architecture, and its object depends on the code of all of them.
"""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

from cacheclient.compile import names
from cacheclient.compile.call import decode
from cacheclient.compile.compilers import base, toolchain
from cacheclient.compile.compilers.base import Compile
from cacheclient.compile.compilers.gnu import GnuCompile
from cacheclient.compile.inputs import files
from cacheclient.compile.options.table import Effect

_KEY_VERSION = 1
_ACTIONS = ("-emit-obj", "-S", "-emit-llvm", "-emit-llvm-bc")
# The order of a value's uses can steer the optimiser.
_FRONT_END_ONLY = ("-emit-llvm", "-emit-llvm-uselists", "-disable-llvm-passes")
_FOR_THE_FRONT_END = (Effect.DEFINE, Effect.FOLDER, Effect.FORCED_INCLUDE, Effect.DEPENDENCIES)
_LONGEST_LINE = 1 << 20
_USE_OF_A_PLACE = re.compile(rb"!srcloc (!\d+)")
_NUMBERS = re.compile(rb"(!\d+) = !\{[i\d ,]+\}\r?\n")
_MARK_OR_PRAGMA = re.compile(rb'\n(?:# \d+ ".*"([ \d]*)|#pragma (?:clang|GCC) diagnostic (\w+)(.*))')
_BACK_END_WARNINGS = re.compile(
    rb"pass|frame-larger|inline-asm|source-mgr|backend|attribute-warning|misexpect|linker-warnings|everything"
)


class Code(NamedTuple):
    digest: str
    has_assembly: bool


def can_be_split(compile: Compile) -> bool:
    """Debug information has line numbers and the files' checksums, so its code is seldom the same."""
    if not isinstance(compile, GnuCompile) or compile.toolchain.family != "clang" or compile.precompiles:
        return False
    shows_more = any(map(compile.has, (Effect.DEBUG, Effect.LOCATED, Effect.PROFILE)))
    return bool(
        re.search(" -O(?!0)", compile.toolchain.identity)
        and not (shows_more or compile.records_options() or len(compile.outputs.files) > 1)
        and not toolchain.is_asked_each_time(compile.call, compile.call.compiler)
    )


def front_ends(shown: bytes, source: str, output: str, empty_file: str) -> list[list[str]]:
    """From what `-###` shows, the command for each pass's code. There is none if a step is not understood."""
    commands = []
    for line in decode(shown).splitlines():
        step = toolchain.words_in(line) if line.startswith(' "') else []
        if step[1:2] == ["-cc1"] or source in step:
            actions = [word for word in step if word in _ACTIONS]
            is_too_long = names.WINDOWS and len(line) > base.LONGEST_WINDOWS_COMMAND
            if (
                step[1] != "-cc1"
                or step[-1] != source
                or len(actions) != 1
                or step.count("-o") != 1
                or is_too_long
            ):
                return []
            # With any file for the device code, the host's pass has the code that registers the kernels.
            values = {"-o": output, "-fcuda-include-gpubinary": empty_file}
            words = [
                values.get(before, word) for before, word in zip(step[1:], step[2:]) if word != actions[0]
            ]
            commands.append([*step[:2], *_FRONT_END_ONLY, *words])
    return commands


def drivers_messages(shown: bytes) -> bytes:
    lines = shown.splitlines(keepends=True)
    return b"".join(
        line for line in lines if not line.startswith(b" ") and re.search(b"warning: |note: ", line)
    )


def read_code(path: str) -> Code:
    """Inline assembly has its place in the source, which only a message would show. That is left out."""
    hasher, places = hashlib.sha256(), set()
    with open(path, "rb") as file:
        while line := file.readline(_LONGEST_LINE):
            if b"!srcloc " in line:
                places.update(_USE_OF_A_PLACE.findall(line))
            numbers = _NUMBERS.fullmatch(line) if line.startswith(b"!") else None
            hasher.update(numbers[1] if numbers and numbers[1] in places else line)
    return Code(hasher.hexdigest(), bool(places))


def object_key(compile: Compile, passes: list[Code], preprocessed: bytes) -> str:
    words = compile.words_without(*_FOR_THE_FRONT_END)
    silenced = _silenced_text(preprocessed, with_system_headers=any(each.has_assembly for each in passes))
    return files.digest(_KEY_VERSION, compile.toolchain.identity, words, passes, silenced)


def _silenced_text(text: bytes, *, with_system_headers: bool) -> str:
    """A digest of the text in which a warning of the back end may be turned off or on.

    An object is stored only if the back end has said nothing, and the code does not show why it has not.
    A pragma can silence any of its warnings, and a system header those about assembly.
    """
    hasher, has_pragma, is_system, start = hashlib.sha256(), [False], False, 0
    for found in _MARK_OR_PRAGMA.finditer(text):
        if has_pragma[-1] or is_system:
            hasher.update(text[start : found.start()])
        (flags, action, warning), start = found.groups(), found.end()
        if action is None:
            is_system = with_system_headers and b"3" in flags
        elif action == b"push":
            has_pragma.append(has_pragma[-1])
        elif action == b"pop":
            has_pragma = has_pragma[:-1] or has_pragma
        elif _BACK_END_WARNINGS.search(warning):
            has_pragma[-1] = True
            hasher.update(found[0])
    if has_pragma[-1] or is_system:
        hasher.update(text[start:])
    return hasher.hexdigest()

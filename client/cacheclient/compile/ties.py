"""The folders whose paths a result shows. It is tied to them: it is right only where they are the same.

A path can reach a result unseen: as a length or a hash, in pieces among instructions, or in a compressed
section. So what the compiler was given counts as well as the bytes that it wrote, and a doubt is a tie.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from cacheclient.compile.call import encode
from cacheclient.compile.inputs import lexer, objects, roots
from cacheclient.compile.inputs.objects import Section
from cacheclient.compile.inputs.roots import Root
from cacheclient.compile.options.table import Effect
from cacheclient.compile.task import Task

WORKING_FOLDER = "working folder"
# These give a file's name after the preprocessor has run. clang names a lambda by its file.
_FILE_BUILTINS = (b"__builtin_FILE", b"__builtin_source_location")
_CLANG_BUILTINS = (b"__PRETTY_FUNCTION__", b"__FUNCSIG__")
_HASH_OF_THE_SOURCES_PATH = b"?A0x"  # An unnamed namespace, as cl mangles it.
_LONGEST_PATH = 4096
# Python's build tools make these with random names, and delete them after the build.
_THROWAWAY = re.compile(
    r"[/\\](?:pip-(?:build-env|req-build|wheel|install|download)-\w{8}|build-(?:env|via-sdist)-\w{8}"
    r"|builds-v\d+[/\\]\.tmp\w{6})(?![^/\\])"
)
_SCIKIT_BUILD = re.compile(r"(.*[/\\]tmp\w{8})[/\\]build")


def find(task: Task, preprocessed: bytes, inputs: list[str], output: str) -> tuple[str, ...]:
    """The conditions that hold a result to its folders. `output` is the file that the compiler wrote."""
    if task.is_located:
        return *(f"folder {root.role}" for root in task.roots.all), WORKING_FOLDER, "output"
    with open(output, "rb") as file:
        sections = objects.sections(file)
        tied = _in_the_program(task, preprocessed, inputs, file, sections)
        if task.is_exact:  # No debugger could have used a folder that is gone after the build.
            tied |= {root for root in _beside_the_program(task, inputs, file, sections) if _lasts(root)}
    return tuple(sorted(f"folder {root.role}" for root in tied))


def _in_the_program(
    task: Task, preprocessed: bytes, inputs: list[str], file: BinaryIO, sections: list[Section]
) -> set[Root]:
    compile, named_in = task.compile, task.roots.named_in
    program = [each for each in sections if not (each.is_debug_information or each.is_intermediate_code)]
    program = [each for each in program if task.is_exact or not each.is_encoded]
    tied = _shown_in(task, _chunks(file, program))
    if named_in(preprocessed):
        tied.update(named_in(lexer.without_line_marks(preprocessed)))
    builtins = _FILE_BUILTINS + _CLANG_BUILTINS * (compile.toolchain.family in ("clang", "msvc"))
    if any(builtin in preprocessed for builtin in builtins):
        tied.update(named_in(_lines(map(task.as_file_macro, inputs))))
    if compile.has(Effect.SHOWS_PATHS) or compile.has(Effect.PROFILE):
        tied.update(named_in(_lines([*inputs, task.call.cwd * compile.has(Effect.PROFILE)])))
    return tied


def _beside_the_program(task: Task, inputs: list[str], file: BinaryIO, sections: list[Section]) -> set[Root]:
    """What debug information and the code for link-time optimisation show, and names made of a path."""
    has_debug_information = task.compile.has(Effect.DEBUG) or task.compile.has(Effect.RECORDS_OPTIONS)
    is_hidden = any(
        each.is_intermediate_code or (each.is_encoded and has_debug_information) for each in sections
    )
    given = [*inputs, task.call.cwd, task.known_folder, *task.compile.key_words()] if is_hidden else []
    names = _chunks(file, [each for each in sections if each.name == b".strtab"])
    if any(_HASH_OF_THE_SOURCES_PATH in chunk for chunk in names):
        given.append(os.path.join(task.call.cwd, task.compile.source))
    debug_information = _chunks(file, [each for each in sections if each.is_debug_information])
    return {*task.roots.named_in(_lines(given)), *_shown_in(task, debug_information)}


def _shown_in(task: Task, chunks: Iterable[bytes]) -> set[Root]:
    return {root for chunk in chunks for root in task.roots.named_in(chunk, is_text=False)}


def _chunks(file: BinaryIO, sections: list[Section]) -> Iterator[bytes]:
    """Sections that follow each other are read as one, since an object may have a million."""
    runs: list[Section] = []
    for section in sorted(sections, key=lambda each: each.offset):
        if runs and section.offset - (runs[-1].offset + runs[-1].size) < 16:
            runs[-1] = runs[-1]._replace(
                size=max(section.offset + section.size - runs[-1].offset, runs[-1].size)
            )
        else:
            runs.append(section)
    for run in runs:
        yield from objects.chunks(file, run, _LONGEST_PATH)


def _lines(paths: Iterable[str]) -> bytes:
    return encode("\n".join(paths))


def _lasts(root: Root) -> bool:
    scikit_build = _SCIKIT_BUILD.fullmatch(root.path) if root.role == roots.BUILD else None
    is_scikit_builds = scikit_build and os.path.isdir(os.path.join(scikit_build[1], "wheel"))
    return not (is_scikit_builds or _THROWAWAY.search(root.path))

"""Asks gcc or clang what it would really run for a command line.

`-###` prints the steps with specs, configuration files, variables and a wrapper script's additions applied,
and with `-march=native` resolved. The steps, and the content of all that they name, are the toolchain's
identity.
"""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cacheclient.compile.call import QUESTION_SECONDS, Call, decode
from cacheclient.compile.compilers import programs
from cacheclient.compile.compilers.programs import Evidence
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.options import gnu
from cacheclient.compile.options.table import Effect, Option, refuse
from cacheclient.link.settings import EMPTY_SOURCE

NO_STEPS = "a compiler that does not show its steps"
TRIM = "/d1trimfile:"
_TRIAL_MAP = "-fmacro-prefix-map=/cacheclient-trial=."
_DROPS_DOT = re.compile(r"clang version (1[5-9]|[2-9]\d)\.")
_OWN_FOLDERS = re.compile(r"^(?:COMPILER|LIBRARY)_PATH=(.*?)\r?$", re.MULTILINE)
_GCC_FOLDER = re.compile(r'"(/[^"]*?/gcc(?:-cross)?)/')
_LIBRARY_FOLDER = re.compile(r'"-internal-isystem" "([^"]*/\.\./[^"/]+/include)"')  # c++ may appear in it.
_SETTINGS_FILE = re.compile(r"^(?:Reading specs from|Configuration file:) (.+?)\r?$", re.MULTILINE)
# What a driver adds by itself, though a command line must not have it.
_OWN = {"-dumpbase", "-dumpdir", "-object", "-offload", "-fcxx-modules", "-fpreprocessed", "-fembed-bitcode"}
_READ_BY_THE_SCAN = ("-include", "-imacros", "-include-pch")
_SHAPING = (
    Effect.PRECOMPILED,
    Effect.MODULES,
    Effect.DEBUG,
    Effect.RECORDS_OPTIONS,
    Effect.SHOWS_PATHS,
    Effect.PROFILE,
    Effect.LOCATED,
)


class Toolchain(NamedTuple):
    identity: str
    """A text, in which the roots are not hidden yet."""
    family: str
    """gcc, clang, msvc or nvcc."""
    effects: list[str]
    """The names of the effects of the steps' options."""
    side_outputs: list[str]
    """The suffixes of the files that are written beside the output."""
    path_option: str
    """The option that makes __FILE__ portable, or "" when the compiler has none."""
    fixes_date: bool
    """SOURCE_DATE_EPOCH sets __DATE__ and __TIME__."""
    home: str
    """The folder that the compiler is installed in."""
    toolkit: str = ""
    """nvcc's folder."""
    host: str = ""
    """nvcc's host compiler."""
    folders: list[str] = []  # noqa: RUF012 - never changed
    """The include folders of nvcc and its host compiler."""
    include_note: str = ""
    """What stands before a path in the output of /showIncludes."""
    keeps_dot_option: str = ""
    """The option without which clang drops the ./ from a mapped path."""

    def map_words(self, maps: dict[str, str]) -> list[str]:
        """The options that have __FILE__ show a name in the place of each folder."""
        if self.path_option == TRIM:  # cl can only cut a folder off, and takes the first that fits.
            return [TRIM + folder.rstrip("/\\") for folder in reversed(list(maps))]
        words = [f"{self.path_option}{folder}={name}" for folder, name in maps.items()]
        return [*words, self.keeps_dot_option] if words and self.keeps_dot_option else words

    def has(self, effect: Effect) -> bool:
        return effect.name in self.effects


def remembered(
    call: Call, compiler: str, words: list[str], examine: Callable[[Evidence], Toolchain]
) -> Toolchain:
    subject = [compiler, "\0".join(words), call.cwd, programs.steady_environment(call)]
    return Toolchain(*programs.remembered(call, subject, examine))


def is_asked_each_time(call: Call, compiler: str) -> bool:
    """A wrapper script may do one thing for one source and another for the next."""
    subject = ["is a script", os.path.abspath(compiler), call.search_path]
    return bool(programs.remembered(call, subject, lambda seen: programs.is_script(seen.driver(compiler)[1])))


def examine(evidence: Evidence, compiler: str, words: list[str], source: str, prefix: str = "") -> Toolchain:
    """`words` compile `source` to the scratch folder. `prefix` makes clang-cl pass an option on to clang."""
    call = evidence.call
    identity, real = evidence.driver(compiler)
    scratch = os.path.dirname(call.scratch("probe"))
    for trial in ([prefix + _TRIAL_MAP], []):
        answer = call.ask([compiler, "-###", *trial, *words], TMPDIR=scratch, TMP=scratch, TEMP=scratch)
        text = decode(answer.stderr)
        lines = [line for line in text.splitlines() if line.startswith(" ") and "(in-process)" not in line]
        if answer.status == 0 and lines and not re.search(r"^\S+ error: ", text, re.MULTILINE):
            break
    else:
        raise Uncacheable(NO_STEPS)
    steps = [words_in(line) for line in lines]
    is_clang = any(word.startswith("-cc1") for step in steps for word in step[1:2])
    collected = re.search(r"^COLLECT_GCC_OPTIONS=(.*?)\r?$", text, re.MULTILINE)
    if not is_clang and not collected:
        raise Uncacheable(NO_STEPS)

    options = _checked_options(call, steps, shlex.split(collected[1]) if collected and not is_clang else [])
    home = os.path.dirname(os.path.dirname(os.path.realpath(real)))
    parts = [identity, *(f"{path} {evidence.content(path)}" for path in _SETTINGS_FILE.findall(text))]
    searched = [call.environ.get("COMPILER_PATH", ""), *_OWN_FOLDERS.findall(text), "" if is_clang else home]
    for gcc in {"/usr/lib/gcc", *_GCC_FOLDER.findall(text)} if is_clang else ():
        # clang takes its headers from the newest gcc, below a folder for each target and version.
        searched += [path for below in ("", "/*", "/*/*", "/*/*/include") for path in glob.glob(gcc + below)]
    searched += _LIBRARY_FOLDER.findall(text)
    for folder in [*(o.value for o in options if o.name == "-B"), *":".join(searched).split(":")]:
        evidence.watch(folder and os.path.realpath(folder))  # Specs or a program may appear there.
    for step in steps:
        parts.append(describe_step(evidence, step, call.search_path, source))
    parts += programs.steering_variables(call)
    if evidence.has_script and not is_clang:  # clang's steps show the folders that variables add.
        parts += folders_behind_script(call, [compiler, "-v"])
    parts += map(evidence.content, re.findall("[^ :]+", call.environ.get("LD_PRELOAD", "")))
    return Toolchain(
        identity="\n".join(parts),
        family="clang" if is_clang else "gcc",
        effects=sorted({option.effect.name for option in options if option.effect in _SHAPING}),
        side_outputs=sorted({option.detail for option in options if option.effect is Effect.SIDE_OUTPUT}),
        path_option=prefix + "-fmacro-prefix-map=" if trial else "",
        fixes_date="-source-date-epoch" in text if is_clang else not evidence.script_reads_more,
        home=home,
        keeps_dot_option=prefix + "-fno-file-reproducible" if _DROPS_DOT.search(text) else "",
    )


def folders_behind_script(call: Call, verbose_command: list[str], **variables: str) -> list[str]:
    """The include folders of C and C++. A wrapper script can add to them by variables, in ways of its own."""
    sources = [os.path.join(call.settings.folder, EMPTY_SOURCE + suffix) for suffix in ("", "pp")]
    printed = decode(call.ask([*verbose_command, "-E", *sources], None, QUESTION_SECONDS, **variables).stderr)
    return re.findall(r"^ (?![^\n]*\s-E\s).*|^ignoring .*", printed, re.MULTILINE)


def describe_step(evidence: Evidence, step: list[str], search_path: str, source: str) -> str:
    """The step's words, with the identity of its program and the content of each file that it names."""
    program, *words = step
    parts = [os.path.basename(program), evidence.step(evidence.find(program, search_path))]
    for folder in evidence.wrapper_folders:
        parts.append(evidence.content(os.path.join(folder, program)))
    for word in lasting_words(evidence.call, words):
        paths = set() if parts[-1] in _READ_BY_THE_SCAN else {word, word.rpartition("=")[2]}
        parts.append(word)
        for path in sorted(paths - {source, os.path.basename(source)}):
            if os.path.isfile(path):
                parts.append(evidence.content(path))
    return " ".join(parts)


def lasting_words(call: Call, words: Iterable[str]) -> list[str]:
    """Without the names of temporary files, and without what a receipt's conditions cover."""
    scratch = os.path.normcase(call.scratch_folder)
    lasting: list[str] = []
    for word in words:
        is_date = lasting[-1:] == ["-source-date-epoch"]
        if is_date:
            lasting.pop()
        elif scratch not in os.path.normcase(word) and not word.startswith("-cuid="):
            lasting.append(word)
    return lasting


def search_folders(verbose_output: str) -> list[str]:
    """The folders in the output of `gcc -E -v`, with those that it ignores for now."""
    ignored = re.findall(r'^ignoring \w+ directory "(.*)"\r?$', verbose_output, re.MULTILINE)
    section = re.search(r'^#include "\.\.\." search(.*?)^End of search list', verbose_output, re.M | re.S)
    if not section:
        raise Uncacheable("a compiler that does not list its include folders")
    listed = [line[1:] for line in section[1].splitlines()[1:] if line.startswith(" ")]
    if any(folder.endswith("(headermap)") for folder in listed):
        raise Uncacheable("a header map")
    return [folder.replace(" (framework directory)", "") for folder in listed] + ignored


def words_in(line: str) -> list[str]:
    """A word in quotes has a backslash before each quote, backslash and dollar sign."""
    found = re.findall(r'"((?:[^"\\]|\\.)*)"|(\S+)', line)
    return [bare or re.sub(r"\\(.)", r"\1", quoted) for quoted, bare in found]


def _checked_options(call: Call, steps: list[list[str]], collected: list[str]) -> list[Option]:
    """The options of the steps. They show what the command line does not, such as a wrapper's additions."""
    given = gnu.DRIVER.read(collected)
    given += gnu.passed_on(given)
    refuse([option for option in given if option.name not in _OWN], call.settings.trusted_options)
    options = list(given)
    for program, *words in steps:
        if "cc1" in os.path.basename(program) or words[:1] == ["-cc1"]:
            # These programs have more options than any table, so only those that are known to be bad count.
            known = [_as_a_step(o) for o in gnu.CLANG.read(words) if o.effect is not Effect.UNKNOWN]
            for_llvm = gnu.passed_on([option for option in known if option.detail == "llvm"])
            doubted = [option for option in for_llvm if option.effect is Effect.DOUBTED]
            refuse([o for o in [*known, *doubted] if o.name not in _OWN], call.settings.trusted_options)
            options += known
    if any(option.effect is Effect.DEPENDENCIES for option in options):
        raise Uncacheable("a compiler that writes a dependency file by itself")
    if any(option.effect is Effect.NAMED_OUTPUT for option in options):
        raise Uncacheable("a compiler that adds an option with an output of its own")
    return options


def _as_a_step(option: Option) -> Option:
    """gcc turns -fdeps-format into options for a list of modules beside the object."""
    if option.name == "-fdeps-file=" and option.value.endswith("probe.ddi"):
        return option._replace(effect=Effect.SIDE_OUTPUT, detail=".ddi")
    return option._replace(effect=Effect.KEY) if option.name == "-fdeps-target=" else option

"""What all compilers have in common: one source, one output, and options that a table knows."""

from __future__ import annotations

import os
import re
import stat
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

from cacheclient.launcher import depfile
from cacheclient.launcher.call import Call, encode
from cacheclient.launcher.compilers.toolchain import Toolchain
from cacheclient.launcher.errors import NotACompile, Uncacheable
from cacheclient.launcher.inputs import files
from cacheclient.launcher.options.table import Effect, Option, refuse, values_of, words_of

DATE_MARK, TIME_MARK, STAMP_MARK = b"cacheclient-date", b"cacheclient-time", b"cacheclient-stamp"
TIME_MACROS = {b"__DATE__": DATE_MARK, b"__TIME__": TIME_MARK, b"__TIMESTAMP__": STAMP_MARK}
LONGEST_WINDOWS_COMMAND = 30_000
CUT_SHORT = "a list of headers that may be cut short"
_STREAM = re.compile(r"/dev/(?:fd/|std)|/proc/self/|tmpxft_")
_STRING_MACRO = re.compile(r'(\w+)=("[^"\\]+")')
_TAKEN_APART = (
    Effect.SOURCE,
    Effect.MODE,
    Effect.OUTPUT,
    Effect.LANGUAGE,
    Effect.DEPENDENCIES,
)
_LEFT_TO_THE_SCAN = (Effect.DEFINE, Effect.FOLDER, Effect.WARNING, Effect.FORCED_INCLUDE)
_WRITING_VARIABLES = (
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "GCC_COMPARE_DEBUG", "CC_LOG_DIAGNOSTICS"),
    *("CC_PRINT_OPTIONS", "CC_PRINT_HEADERS", "CC_PRINT_PROC_STAT", "CC_PRINT_INTERNAL_STAT"),
)


class Scan(NamedTuple):
    """What a run of the preprocessor shows."""

    files: list[str]
    folders: list[str]
    """Where headers are looked for."""
    text: bytes | None
    """The preprocessed text, with marks for the time macros, if the compiler has one text to show."""


class Compile(ABC):
    route = "host"
    looks_upward = False
    """A quoted header is looked for beside every file that is open."""
    precompiled = ""
    """The precompiled header that the compile uses, if any."""
    precompiles = ""
    """The precompiled header that the compile makes, if any."""
    unsafe_in_a_map = frozenset("=")
    """A folder with one of these in its name cannot be named to `Toolchain.path_option`."""

    def __init__(self, call: Call, options: list[Option], inner: list[Option]) -> None:
        """`inner` are the options that `options` pass on to other programs."""
        self.call, self.options = call, options
        self.all_options = [*options, *inner]
        self._effects = [option.effect for option in self.all_options]
        if any(option.effect is Effect.NOT_A_COMPILE for option in inner):
            raise NotACompile
        refuse(self.all_options, call.settings.trusted_options)
        for option in inner:
            if option.effect in _TAKEN_APART:
                raise Uncacheable(f"the option {option.name or option.value}, passed on to another program")
        for name in _WRITING_VARIABLES:
            if name in call.environ:
                raise Uncacheable(f"the variable {name}")
        sources = values_of(options, Effect.SOURCE)
        if len(sources) > 1:
            raise Uncacheable("several sources in one call")
        self.source = sources[0]
        self.output = self._output()
        self.dependencies = self._dependencies()
        for path in [self.output, *([self.dependencies.path] if self.dependencies else [])]:
            _check_output(path)

    @cached_property
    def toolchain(self) -> Toolchain:
        return self._toolchain()

    @abstractmethod
    def scan(self, maps: dict[str, str]) -> Scan:
        """`maps` gives what __FILE__ is to show in the place of each folder."""

    @abstractmethod
    def command(self, maps: dict[str, str]) -> list[str]: ...

    @abstractmethod
    def language(self) -> str:
        """For the summary."""

    @abstractmethod
    def _toolchain(self) -> Toolchain: ...

    @abstractmethod
    def _output(self) -> str: ...

    @abstractmethod
    def _dependencies(self) -> depfile.Request | None: ...

    def quick_list(self) -> list[str] | None:
        """The files of a scan, where the compiler can list them in less time than a scan takes."""
        return None

    def check_listing(self, scan: Scan) -> list[str]:
        """After the compile: the prerequisites in its dependency file, which have to bear out the scan."""
        return self._check_listing(self.dependencies, scan) if self.dependencies else []

    def names_its_output(self) -> bool:
        """Whether the output's content depends on its name."""
        return False

    def records_options(self) -> bool:
        """Whether the output holds the command line, as CodeView's debug information does."""
        return self.has(Effect.RECORDS_OPTIONS)

    def values(self, effect: Effect) -> list[str]:
        return values_of(self.all_options, effect)

    def has(self, effect: Effect) -> bool:
        return effect in self._effects or self.toolchain.has(effect)

    def words_without(self, *effects: Effect) -> list[str]:
        return words_of(option for option in self.options if option.effect not in effects)

    @cached_property
    def string_macros(self) -> dict[str, str]:
        """Macros such as a commit's name, which few sources use. Only their receipts hold the value."""
        if self.records_options():
            return {}
        names = [value.partition("=")[0] for value in self.values(Effect.DEFINE)]
        found = (_STRING_MACRO.fullmatch(value) for value in values_of(self.options, Effect.DEFINE))
        return {match[1]: match[2] for match in found if match and names.count(match[1]) == 1}

    def key_words(self) -> list[str]:
        if self.records_options() and self.toolchain.family != "gcc":
            return words_of(self.options)
        words = []
        for option in self.options:
            name = option.value.partition("=")[0]
            if option.effect is Effect.DEFINE and name in self.string_macros:
                words.append(f"the string {name}")
            elif option.effect not in (Effect.OUTPUT, Effect.DEPENDENCIES):
                words += option.words
        if self.dependencies:
            words.append("all headers" if self.dependencies.has_system_headers else "own headers")
        return [*words, self.output] if self.names_its_output() else words

    def macros_as_text(self) -> bytes:
        return encode(
            "".join(f"#define {value.replace('=', ' ', 1)}\n" for value in self.values(Effect.DEFINE))
        )

    def named_inputs(self) -> list[str]:
        """The files that options name. gcc finds specs on a path of its own, and tells which it read."""
        named = [option for option in self.all_options if option.effect in (Effect.INPUT, Effect.PROFILE)]
        paths = [option.value for option in named if "specs" not in option.name]
        for option in named:
            is_searched_for = "plugin" in option.name and not os.path.dirname(option.value)
            if option.value in paths and (is_searched_for or not os.path.isfile(option.value)):
                raise Uncacheable(f"the option {option.name} without the path of a file")
        return paths

    def _probe_words(self, is_whole: bool, output_option: list[str]) -> tuple[list[str], str]:
        """Words to ask the driver about, and their source. Unless they are whole, compiles share them."""
        probe = self.source if is_whole else os.path.join(self.call.scratch_folder, "probe" + self._suffix)
        left_out = (Effect.OUTPUT, Effect.DEPENDENCIES, *(() if is_whole else _LEFT_TO_THE_SCAN))
        words = list(output_option)
        for option in self.options:
            if option.effect is Effect.SOURCE:
                words += [*option.words[:-1], option.words[-1][: -len(self.source)] + probe]
            elif option.effect not in left_out:
                words += option.words
        return words, probe

    def _make_probe(self) -> None:
        with open(self.call.scratch("probe" + self._suffix), "wb"):
            pass

    def _check_listing(self, request: depfile.Request, scan: Scan) -> list[str]:
        rule = depfile.parse(os.fsdecode(files.read(request.path))) if os.path.isfile(request.path) else None
        if rule is None:
            raise Uncacheable(CUT_SHORT)
        if depfile.parse(depfile.render(self.toolchain.family, request, rule.prerequisites)) != rule:
            raise Uncacheable("a dependency file that could not be written again")
        listed, scanned = (
            {os.path.normpath(path) for path in paths} for paths in (rule.prerequisites, scan.files)
        )
        if listed - scanned and not _real(listed - scanned) <= _real(scanned):
            raise Uncacheable("a compile that read other headers than its preprocessor")
        return rule.prerequisites

    @property
    def _suffix(self) -> str:
        return os.path.splitext(self.source)[1]

    @property
    def _stem(self) -> str:
        return os.path.splitext(os.path.basename(self.source))[0]

    def _default_output(self) -> str:
        modes = [option.detail for option in self.options if option.effect is Effect.MODE]
        if len(set(modes)) > 1:
            raise Uncacheable("options that ask for two kinds of output")
        return self._stem + modes[0]


def require_compile(options: list[Option]) -> None:
    effects = {option.effect for option in options}
    if Effect.NOT_A_COMPILE in effects or not {Effect.MODE, Effect.SOURCE} <= effects:
        raise NotACompile


def refuse_streams(words: list[str]) -> None:
    """A stream can be read only once, and the temporary files of nvcc never come again."""
    if _STREAM.search(" ".join(words)):
        raise NotACompile


def read_response_file(path: str) -> bytes:
    try:
        return files.read(path)
    except OSError:
        raise Uncacheable("a response file that cannot be read") from None


def whole_list(text: str) -> list[str]:
    """The files in a dependency file that was written with -MP. Its phony rules prove that it is whole."""
    rule = depfile.parse(text)
    if (
        not rule
        or len(rule.phony) < len(set(rule.prerequisites)) - 1
        or set(rule.phony) - set(rule.prerequisites)
    ):
        raise Uncacheable(CUT_SHORT)
    return rule.prerequisites


def _real(paths: set[str]) -> set[str]:
    return {os.path.realpath(path) for path in paths}


def _check_output(path: str) -> None:
    try:
        is_file = stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        is_file = path != "-" and os.path.basename(path).lower() not in ("", "nul")
    if not is_file:
        raise Uncacheable("an output that is not a regular file")

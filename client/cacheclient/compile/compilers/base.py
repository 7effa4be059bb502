"""What all compilers have in common: one source, one output, and options that a table knows."""

from __future__ import annotations

import os
import re
import stat
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

from cacheclient.compile import depfile
from cacheclient.compile.call import Call, encode
from cacheclient.compile.compilers.toolchain import Toolchain
from cacheclient.compile.errors import NotACompile, Uncacheable
from cacheclient.compile.inputs import files
from cacheclient.compile.options.cl import SEVERAL_SOURCES
from cacheclient.compile.options.table import Effect, Option, refuse, values_of, with_unknown_values, words_of

DATE_MARK, TIME_MARK, STAMP_MARK = b"cacheclient-date", b"cacheclient-time", b"cacheclient-stamp"
TIME_MACROS = {b"__DATE__": DATE_MARK, b"__TIME__": TIME_MARK, b"__TIMESTAMP__": STAMP_MARK}
LONGEST_WINDOWS_COMMAND = 30_000
OTHER_LANGUAGE = "a source whose suffix or -x is not that of C, C++, Objective-C, CUDA, HIP or assembly"
MODULE_KINDS = ("-module", ".cppm", ".ccm", ".cxxm", ".c++m", ".ixx", ".pcm")
CUT_SHORT = "a list of headers that may be cut short"
_STREAM = re.compile(
    r"(?:^|[=,]|^-\w+?)/(?:dev/(?:fd/|std(?:in|out|err)(?![^,]))|proc/self/(?!cwd(?![^/=])))"
)
_SOURCE = re.compile(r"\.(?:c|cc|cp|cpp|cxx|c\+\+|ii?|cu|hip|s|sx|mm?)$", re.IGNORECASE)
# The programs with which Autoconf, CMake and Meson try a compiler out, by their folders or their names.
_TRIAL = re.compile(r"/(?:meson-private|CMakeTmp|CMakeScratch|CompilerId\w+)/|\bconftest\.\w+$")
_FOR_THE_LINKER = re.compile(r"\.(?:o|obj|a|lib|res|def|dylib|so[.\d]*)$", re.IGNORECASE)
_STRING_MACRO = re.compile(r'(\w+)=("[^"\\]+")')
_TAKEN_APART = (
    Effect.SOURCE,
    Effect.MODE,
    Effect.OUTPUT,
    Effect.LANGUAGE,
    Effect.DEPENDENCIES,
    Effect.NAMED_OUTPUT,
    Effect.MODULES,
)
_LEFT_TO_THE_SCAN = (Effect.DEFINE, Effect.FOLDER, Effect.WARNING, Effect.FORCED_INCLUDE)
_NOT_FOR_A_PROBE = (Effect.OUTPUT, Effect.DEPENDENCIES, Effect.NAMED_OUTPUT, Effect.IDLE)
_WRITING_VARIABLES = (
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "GCC_COMPARE_DEBUG", "CC_LOG_DIAGNOSTICS"),
    *("CC_PRINT_OPTIONS", "CC_PRINT_HEADERS", "CC_PRINT_PROC_STAT", "CC_PRINT_INTERNAL_STAT"),
)


class Scan(NamedTuple):
    """What a run of the preprocessor shows."""

    files: list[str]
    folders: list[str]
    """Where headers are looked for."""
    text: bytes
    """The preprocessed text of all passes, with marks for the time macros."""


class Outputs(NamedTuple):
    """Where one run of the compiler writes."""

    files: list[str]
    """The object, and then its side outputs."""
    dependencies: depfile.Request | None


class Compile(ABC):
    looks_upward = False
    """A quoted header is looked for beside every file that is open."""
    finds_precompiled = True
    """The compiler takes a precompiled header that stands beside a header, with no option that says so."""
    precompiled = ""
    """The precompiled header that the compile uses, if any."""
    precompiles = ""
    """The precompiled header that the compile makes, if any."""
    cuda_version = ""
    """That of nvcc, such as 12.6."""
    unsafe_in_a_map = frozenset("=")
    """A folder with one of these in its name cannot be named to `Toolchain.path_option`."""

    def __init__(self, call: Call, options: list[Option], inner: list[Option]) -> None:
        """`inner` are the options that `options` pass on to other programs."""
        if len(values_of(options, Effect.SOURCE)) > 1:
            options = with_unknown_values(options, os.path.isfile)
        self.call, self.options = call, options
        self.all_options = [*options, *inner]
        self._effects = [option.effect for option in self.all_options]
        if any(option.effect is Effect.NOT_A_COMPILE for option in inner):
            raise NotACompile
        refuse(self.all_options, call.settings.trusted_options)
        for option in inner:
            if option.effect in _TAKEN_APART or (
                option.effect is Effect.SIDE_OUTPUT and len(option.words) > 1
            ):
                what = f"the option {option.name}" if option.name else "a word that is no option"
                raise Uncacheable(f"{what}, passed on to another program")
        for name in _WRITING_VARIABLES:
            if name in call.environ:
                raise Uncacheable(f"the variable {name}")
        sources = values_of(options, Effect.SOURCE)
        if any(map(_FOR_THE_LINKER.search, sources)):
            raise Uncacheable("an object or a library among the sources")
        if len(sources) > 1:
            raise Uncacheable(SEVERAL_SOURCES)
        self.source = sources[0]
        _refuse_streams(self.source, self.all_options)
        self.output = self._output()
        self.dependencies = self._dependencies()
        self.named_outputs = self._named_outputs()
        """The files beside the object and the dependency file that options name."""
        for path in [
            self.output,
            *self.named_outputs,
            *([self.dependencies.path] if self.dependencies else []),
        ]:
            _check_output(path)

    @cached_property
    def toolchain(self) -> Toolchain:
        return self._toolchain()

    @abstractmethod
    def scan(self, maps: dict[str, str]) -> Scan:
        """`maps` gives what __FILE__ is to show in the place of each folder."""

    @abstractmethod
    def command(self, maps: dict[str, str], outputs: Outputs) -> list[str]:
        """`outputs` are the compile's own, or its `drafts`."""

    @abstractmethod
    def language(self) -> str:
        """For the summary."""

    @abstractmethod
    def _toolchain(self) -> Toolchain: ...

    @abstractmethod
    def _output(self) -> str: ...

    @abstractmethod
    def _dependencies(self) -> depfile.Request | None: ...

    @cached_property
    def outputs(self) -> Outputs:
        stem = os.path.splitext(self.output)[0]
        side_outputs = [stem + suffix for suffix in self.toolchain.side_outputs]
        return Outputs([self.output, *side_outputs, *self.named_outputs], self.dependencies)

    def drafts(self, folder: str) -> Outputs | None:
        """Outputs in a folder that nothing else writes to. None when the result would show the difference."""
        is_located = len(self.outputs.files) > 1 or self.has(Effect.LOCATED) or self.has(Effect.PROFILE)
        records_output = self.records_options() and self.toolchain.family != "gcc"
        if is_located or records_output or self.precompiles or self.names_its_output():
            return None
        output = os.path.join(folder, os.path.basename(self.output))
        return Outputs([output], self.dependencies and self.dependencies._replace(path=output + ".d"))

    def check_listing(self, scan: Scan, outputs: Outputs) -> list[str]:
        """After the compile: the prerequisites in its dependency file, which have to bear out the scan."""
        return self._check_listing(outputs.dependencies, scan) if outputs.dependencies else []

    def names_its_output(self) -> bool:
        """Whether the output's content depends on its name."""
        return False

    def records_options(self) -> bool:
        """Whether the output holds the command line, as CodeView's debug information does."""
        return self.has(Effect.RECORDS_OPTIONS) or bool(self.named_outputs)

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
                words += self._in_the_key(option)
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

    def _words_writing(self, outputs: Outputs) -> list[str]:
        """The options, as gcc, clang and nvcc take them, with these outputs."""
        if outputs == self.outputs:
            return words_of(self.options)
        words = [*self.words_without(Effect.OUTPUT, Effect.DEPENDENCIES), "-o", outputs.files[0]]
        if request := outputs.dependencies:
            words += ["-MD" if request.has_system_headers else "-MMD", *["-MP"] * request.has_phony_rules]
            words += ["-MF", request.path, *(word for target in request.targets for word in ("-MT", target))]
        return words

    def _in_the_key(self, option: Option) -> tuple[str, ...]:
        """clang's messages name each option that it has no use for."""
        if self.toolchain.family == "clang":
            return option.words
        if option.effect is Effect.IDLE and option.value.isdecimal():
            return (option.name,)
        return () if option.effect is Effect.FOR_THE_LINKER else option.words

    def _named_outputs(self) -> list[str]:
        return list({o.name: o.value for o in self.options if o.effect is Effect.NAMED_OUTPUT}.values())

    def _probe_words(self, is_whole: bool, output_option: list[str]) -> tuple[list[str], str]:
        """Words to ask the driver about, and their source. Unless they are whole, compiles share them."""
        probe = self.source if is_whole else os.path.join(self.call.scratch_folder, "probe" + self._suffix)
        left_out = (*_NOT_FOR_A_PROBE, *(() if is_whole else (*_LEFT_TO_THE_SCAN, Effect.DEBUG_MAP)))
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
        try:
            rule = (
                depfile.parse(os.fsdecode(files.read(request.path))) if os.path.isfile(request.path) else None
            )
        except UnicodeError:
            raise Uncacheable("a dependency file with a path in the system's code page") from None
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
    """A build system's trial that links, or that asks with -v for this machine's folders, is a question."""
    effects = {option.effect for option in options}
    if Effect.NOT_A_COMPILE in effects or Effect.SOURCE not in effects:
        raise NotACompile
    sources = [option for option in options if option.effect is Effect.SOURCE]
    if sources[0].value == os.devnull:  # The kernel's build tries options out on it.
        raise NotACompile
    is_a_question = Effect.MODE not in effects or any("-v" in (o.name, o.value) for o in options)
    if is_a_question and _TRIAL.search(f"{os.getcwd()}/ {sources[0].value}".replace(os.sep, "/")):
        raise NotACompile
    if Effect.MODE not in effects:
        is_typed = Effect.LANGUAGE in effects or any(option.name for option in sources)
        paths = [option.value for option in sources if not _FOR_THE_LINKER.search(option.value)]
        if any(is_typed or _SOURCE.search(path) for path in paths):
            raise Uncacheable("a compile and a link in one call")
        raise NotACompile


def read_response_file(path: str) -> bytes:
    if _STREAM.search(path):  # The compiler would find it empty.
        raise Uncacheable("a response file that is a pipe")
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


def _refuse_streams(source: str, options: list[Option]) -> None:
    """A stream can be read only once, and the temporary files of nvcc never come again."""
    if os.path.basename(source) == "link.stub":  # A step of nvcc's device link.
        raise NotACompile
    if os.path.basename(source).startswith("tmpxft_"):
        raise Uncacheable("a step of an nvcc that the build did not call through the launcher")
    if source == "-" or _STREAM.search(source):
        raise Uncacheable("a source from a pipe")
    others = words_of(option for option in options if option.effect is not Effect.DEFINE)
    if any(_STREAM.search(word) for word in others if "/dev/" in word or "/proc/" in word):
        raise Uncacheable("an option that names a pipe or an open file")


def _real(paths: set[str]) -> set[str]:
    return {os.path.realpath(path) for path in paths}


def _check_output(path: str) -> None:
    try:
        is_file = stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        is_file = path != "-" and os.path.basename(path).lower() not in ("", "nul")
    if not is_file:
        raise Uncacheable("an output that is not a regular file")

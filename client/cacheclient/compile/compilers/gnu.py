"""A compile by gcc or clang."""

from __future__ import annotations

import os
import re
from functools import cached_property
from itertools import takewhile

from cacheclient.compile import depfile
from cacheclient.compile.call import SCAN_SECONDS, Call, decode
from cacheclient.compile.compilers import base, modules, toolchain
from cacheclient.compile.compilers.base import Compile, Outputs, Scan
from cacheclient.compile.compilers.programs import Evidence
from cacheclient.compile.compilers.toolchain import Toolchain
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.inputs import files, precompiled
from cacheclient.compile.names import WINDOWS
from cacheclient.compile.options import gnu, quoting
from cacheclient.compile.options.table import Effect, Option, refuse, values_of

# For each language, the names that -x takes and the suffixes of its sources.
_LANGUAGES = {
    "C": "c cpp-output .c .i",
    "C++": "c++ c++-cpp-output .cc .cp .cpp .cxx .c++ .C .CPP .ii",
    "CUDA": "cuda .cu",
    "HIP": "hip .hip",
    "Assembler": "assembler assembler-with-cpp .s .S .sx",
    "Objective-C": "objective-c objective-c++ .m .mm .M",
}
_LANGUAGE_OF = {name: language for language, names in _LANGUAGES.items() for name in names.split()}
_NOT_PREPROCESSED = ("cpp-output", "c++-cpp-output", "assembler", ".i", ".ii", ".s")
_HEADERS = ("-header", ".h", ".hh", ".hpp", ".hxx")
_AT_ODDS = "dependency options that are missing or at odds"
_NUMBERED_FILE = re.compile(rb"\.file(?:[ \t]|\\t)+\d")
_ENTERED_FILE = re.compile(rb'\n# 1 "([^"<\n][^"\n]*)" 1')
TIME_MARKS = [f'-D{decode(macro)}="{decode(mark)}"' for macro, mark in base.TIME_MACROS.items()]

_MARKS_AS_DEFINED = re.compile(rb'(?<=\n)#define __\w+__ "cacheclient-\w+"')  # -g3 prints each definition.
_NOT_FOR_A_SCAN = (Effect.MODE, Effect.OUTPUT, Effect.DEPENDENCIES, Effect.NAMED_OUTPUT)


class GnuCompile(Compile):
    def __init__(self, call: Call) -> None:
        words = quoting.expand(
            call.arguments, lambda path: quoting.split_for_gnu(base.read_response_file(path))
        )
        options = gnu.DRIVER.read(words)
        is_header = any(
            o.value.endswith(_HEADERS) for o in options if o.effect in (Effect.SOURCE, Effect.LANGUAGE)
        )
        base.require_compile([*options, *gnu.DRIVER.read(["-c"] if is_header else [])])
        if WINDOWS and len(" ".join(words)) > base.LONGEST_WINDOWS_COMMAND:
            raise Uncacheable("options that are too long for one command line")
        super().__init__(call, options, gnu.passed_on(options))
        if self._kind.endswith(_HEADERS):
            self.precompiles = self.output
        elif self._kind.endswith(base.MODULE_KINDS):
            raise Uncacheable(gnu.MODULES)
        elif self._kind not in _LANGUAGE_OF:
            raise Uncacheable(base.OTHER_LANGUAGE)
        elif any(option.name == "-emit-pch" for option in self.all_options):
            raise Uncacheable("making a precompiled header")
        if not self._is_for_a_device:  # OpenMP's passes for a device may read headers that no list shows.
            offloads = [option for option in options if option.name == "--offload-arch="]
            is_openmp = any(option.name.startswith("-fopenmp") for option in options)
            doubted = [option._replace(effect=Effect.DOUBTED) for option in offloads if is_openmp]
            refuse(doubted, call.settings.trusted_options)
        self.precompiled = self._precompiled()

    @cached_property
    def _kind(self) -> str:
        """What -x names, or else the source's suffix."""
        before_source = takewhile(lambda option: option.effect is not Effect.SOURCE, self.options)
        named = values_of(before_source, Effect.LANGUAGE)
        return named[-1] if named and named[-1] != "none" else self._suffix

    def language(self) -> str:
        return _LANGUAGE_OF.get(self._kind, "C++")

    def names_its_output(self) -> bool:
        """clang makes the names of a device's static symbols from the whole command line."""
        return self._is_for_a_device

    def records_options(self) -> bool:
        """Without a preprocessor, clang's messages name each dependency option as unused."""
        return self._kind in _NOT_PREPROCESSED or super().records_options()

    @property
    def looks_upward(self) -> bool:  # type: ignore[override]
        return "-fms-compatibility" in self.toolchain.identity

    def named_inputs(self) -> list[str]:
        if not self.has(Effect.MODULES):
            return super().named_inputs()
        if self.toolchain.family != "gcc" or all(o.effect is not Effect.MODULES for o in self.options):
            raise Uncacheable(gnu.MODULES)
        return [*super().named_inputs(), *modules.mapper_files(self.options, self.call.environ)]

    def command(self, maps: dict[str, str], outputs: Outputs) -> list[str]:
        return [self.call.compiler, *self._map_words(maps), *self._words_writing(outputs)]

    def scan(self, maps: dict[str, str]) -> Scan:
        if self._kind in _NOT_PREPROCESSED:
            return Scan([self.source], [], files.read(self.source))
        listing = self.call.scratch("scan.d")
        words = [*TIME_MARKS, *self._map_words(maps)]
        words += self._scan_words()
        words += ["-E", "-w", "-v", "-MD", "-MP", "-MT", "scan", "-MF", listing]
        if self.precompiles:  # With this action of clang's, -E would print no text.
            words = re.sub("\0-Xclang\0-emit-pch(?=\0)", "", "\0".join(words)).split("\0")
        passes: list[list[str]] = [[]]
        if self.language() == "HIP":  # Left to itself, clang would bundle the passes' texts in a file.
            passes = [["--cuda-device-only", "--no-gpu-bundle-output"], ["--cuda-host-only"]]
        read, folders, text = [], [], b""
        for selection in passes:
            result = self.call.ask([self.call.compiler, *words, *selection], timeout=SCAN_SECONDS)
            if self.has(Effect.MODULES):
                modules.refuse_declarations(result.stdout)
            if result.status != 0:
                raise Uncacheable("a source that cannot be preprocessed by itself")
            read += base.whole_list(decode(files.read(listing)))
            os.unlink(listing)
            folders += toolchain.search_folders(decode(result.stderr))
            text += _MARKS_AS_DEFINED.sub(b"", result.stdout, 3) if self.records_options() else result.stdout
        if self.has(Effect.DEBUG_MAP) and self._ignores_debug_maps and _NUMBERED_FILE.search(text):
            raise Uncacheable("debug information in inline assembly, with -fdebug-prefix-map and no -g")
        if (name := self._only_precompiled) and any(os.path.exists(f"{folder}/{name}") for folder in folders):
            raise Uncacheable("a precompiled header with the name of another header")
        if self._is_for_a_device:  # The list is that of the last pass only.
            entered = [decode(path).replace("\\\\", "\\") for path in _ENTERED_FILE.findall(text)]
            read += entered
        return Scan(list(dict.fromkeys(read)), folders, text)

    def _in_the_key(self, option: Option) -> tuple[str, ...]:
        """conda gives every compile a map with the package's version in it."""
        if option.effect is Effect.DEBUG_MAP and self._ignores_debug_maps:
            folder, equals, _ = option.value.rpartition("=")
            # gcc names the source in the symbol table by what follows the last slash, after the map.
            rest = self.source[len(folder) :] if self.source.startswith(folder) else "/"
            if equals and "/" in rest and "=" not in folder:
                return ()
        return super()._in_the_key(option)

    @cached_property
    def _ignores_debug_maps(self) -> bool:
        """clang's remarks and OpenMP's tables obey them too, and so may assembly and the code for LTO."""
        return (
            self.toolchain.family == "gcc"
            and self.language() in ("C", "C++")
            and not (self.records_options() or self.toolchain.effects or self.toolchain.side_outputs)
            and not re.search(" -(?:flto|fverbose-asm|fopenacc)", self.toolchain.identity)
        )

    def _scan_words(self) -> list[str]:
        """A scan writes none of the build's files, and reads a precompiled header's source in its place."""
        words: list[str] = []
        for option in self.options:
            if option.effect not in _NOT_FOR_A_SCAN and option.name not in (
                "-fpch-preprocess",
                "-fdeps-format=",
            ):
                is_replaced = (
                    option.effect is Effect.FORCED_INCLUDE and option.value == self._only_precompiled
                )
                words += ["-include", self._precompiled_source()] if is_replaced else option.words
        return words

    @cached_property
    def _only_precompiled(self) -> str | None:
        """A forced include of which gcc finds the precompiled form and no text, as Meson has it."""
        for name in self.values(Effect.FORCED_INCLUDE):
            places = self._places_of(name)
            if self.precompiled in (place + ".gch" for place in places) and not any(
                map(os.path.exists, places)
            ):
                return name
        return None

    def _precompiled_source(self) -> str:
        return precompiled.read(self.call.settings.notes_folder, self.precompiled).source

    def _places_of(self, forced: str) -> list[str]:
        return list(
            dict.fromkeys(os.path.join(folder, forced) for folder in ["", *self.values(Effect.FOLDER)])
        )

    @property
    def _is_for_a_device(self) -> bool:
        return self.language() in ("CUDA", "HIP")

    def _precompiled(self) -> str:
        """The one that an option names, or that stands in for a forced include."""
        headers = self.values(Effect.PRECOMPILED)
        if not headers and not self.precompiles:  # One that is being made again is not read.
            for name in self.values(Effect.FORCED_INCLUDE):
                if self.toolchain.family == "gcc":  # It takes the first place that holds either form.
                    places = [place + suffix for place in self._places_of(name) for suffix in (".gch", "")]
                    first = next((place for place in places if os.access(place, os.F_OK)), "")
                    headers += [first] if first.endswith(".gch") else []
                else:
                    headers += [
                        name + suffix for suffix in (".pch", ".gch") if os.access(name + suffix, os.F_OK)
                    ]
        if len(headers) > 1 or (not headers and self.toolchain.has(Effect.PRECOMPILED)):
            raise Uncacheable("a precompiled header that no option names")
        return headers[0] if headers else ""

    def _map_words(self, maps: dict[str, str]) -> list[str]:
        """Without a preprocessor, clang would warn that they are unused."""
        return [] if self._kind in _NOT_PREPROCESSED else self.toolchain.map_words(maps)

    def _toolchain(self) -> Toolchain:
        call = self.call
        is_whole = toolchain.is_asked_each_time(call, call.compiler)
        words, source = self._probe_words(is_whole, ["-o", os.path.join(call.scratch_folder, "probe.o")])

        def examine(evidence: Evidence) -> Toolchain:
            self._make_probe()
            return toolchain.examine(evidence, call.compiler, words, source)

        if is_whole:
            return examine(Evidence(call))
        return toolchain.remembered(
            call, call.compiler, [*toolchain.lasting_words(call, words), self._kind], examine
        )

    def _output(self) -> str:
        named = values_of(self.options, Effect.OUTPUT)
        default = self.source + ".gch" if self._kind.endswith(_HEADERS) else self._default_output()
        if not named and any(option.name in ("-emit-llvm", "--cuda-device-only") for option in self.options):
            raise Uncacheable("an output that the command line does not name")
        return named[-1] if named else default

    def _dependencies(self) -> depfile.Request | None:
        given = [option for option in self.options if option.effect is Effect.DEPENDENCIES]
        if not given or self._kind in _NOT_PREPROCESSED:
            return None
        is_gcc = self.toolchain.family == "gcc"
        # gcc's preprocessor knows no output, and so names the object after the source.
        knows_output = not is_gcc or any(option.name in ("-MD", "-MMD") for option in given)
        is_named = knows_output and values_of(self.options, Effect.OUTPUT)
        target = self.output if is_named else self._stem + ".o"  # Also where the output is assembly.
        return dependency_request(given, os.path.splitext(self.output)[0] + ".d", target, is_gcc)


def dependency_request(given: list[Option], path: str, target: str, is_gcc: bool) -> depfile.Request:
    """`path` and `target` are the defaults."""
    direct = [option for option in given if not option.name.startswith("-Wp,")]
    passed = _for_the_preprocessor([option for option in given if option not in direct], is_gcc)
    kinds = {option.name for option in [*direct, *passed] if option.name in ("-MD", "-MMD")}
    paths = values_of((option for option in direct if option.name == "-MF"), Effect.DEPENDENCIES)
    passed_paths = [option.value for option in passed if option.name in kinds]
    is_mixed = passed_paths and (len(passed_paths) > 1 or any(o.name in (*kinds, "-MF") for o in direct))
    if not kinds or is_mixed or (len(kinds) > 1 and not is_gcc):  # To gcc, -MMD wins.
        raise Uncacheable(_AT_ODDS)

    named, passed_named = ([o for o in options if o.name in ("-MT", "-MQ")] for options in (direct, passed))
    if not named and not (is_gcc and passed_paths and passed_named):  # The driver names one of its own.
        named = [Option(Effect.DEPENDENCIES, "-MQ", target, ())]
    named += passed_named
    if is_gcc:
        named.sort(key=lambda option: option.name == "-MQ")
    targets = [option.value if option.name == "-MT" else depfile.escape(option.value) for option in named]
    return depfile.Request(
        path=[path, *paths, *passed_paths][-1],
        targets=[re.sub(r"^(\./+)+", "", target) for target in targets] if is_gcc else targets,
        has_system_headers="-MMD" not in kinds,
        has_phony_rules=any(option.name == "-MP" for option in [*direct, *passed]),
    )


def _for_the_preprocessor(options: list[Option], is_gcc: bool) -> list[Option]:
    """What -Wp passes on. There, -MD takes the file's name. clang reads no list that goes on after it."""
    passed = []
    for option in options:
        text = option.words[0][len("-Wp,") :]
        found = re.findall(r"(-MM?D|-M[TQ]),([^,]+)|(-MP)", text)
        whole = ",".join(phony or f"{name},{value}" for name, value, phony in found)
        if whole != text or (not is_gcc and (len(found) > 1 or found[0][0] == "-MQ")):
            raise Uncacheable(_AT_ODDS)
        passed += [option._replace(name=name or phony, value=value) for name, value, phony in found]
    return passed

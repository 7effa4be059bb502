"""A compile by gcc or clang."""

from __future__ import annotations

import os
import re
from functools import cached_property
from itertools import takewhile

from cacheclient.launcher import depfile
from cacheclient.launcher.call import Call, decode
from cacheclient.launcher.compilers import base, toolchain
from cacheclient.launcher.compilers.base import Compile, Scan
from cacheclient.launcher.compilers.programs import Evidence
from cacheclient.launcher.compilers.toolchain import Toolchain
from cacheclient.launcher.errors import Uncacheable
from cacheclient.launcher.inputs import files
from cacheclient.launcher.names import WINDOWS
from cacheclient.launcher.options import gnu, quoting
from cacheclient.launcher.options.table import Effect, Option, values_of, words_of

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
_ENTERED_FILE = re.compile(rb'\n# 1 "([^"<\n][^"\n]*)" 1')
TIME_MARKS = [f'-D{decode(macro)}="{decode(mark)}"' for macro, mark in base.TIME_MACROS.items()]


class GnuCompile(Compile):
    def __init__(self, call: Call) -> None:
        base.refuse_streams(call.arguments)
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
        elif self._kind not in _LANGUAGE_OF or any(option.name == "-emit-pch" for option in self.all_options):
            raise Uncacheable("a language other than C, C++, CUDA and assembly")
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

    def command(self, maps: dict[str, str]) -> list[str]:
        return [self.call.compiler, *self._map_words(maps), *words_of(self.options)]

    def quick_list(self) -> list[str] | None:
        if self._kind in _NOT_PREPROCESSED or self._is_for_a_device:
            return None
        words = self.words_without(Effect.MODE, Effect.OUTPUT, Effect.DEPENDENCIES)
        result = self.call.ask([self.call.compiler, *words, "-w", "-M", "-MT", "scan"])
        rule = depfile.parse(decode(result.stdout))
        return rule.prerequisites if rule and result.status == 0 else None

    def scan(self, maps: dict[str, str]) -> Scan:
        if self._kind in _NOT_PREPROCESSED:
            return Scan([self.source], [], files.read(self.source))
        listing = self.call.scratch("scan.d")
        words = [*TIME_MARKS, *self._map_words(maps)]
        words += self.words_without(Effect.MODE, Effect.OUTPUT, Effect.DEPENDENCIES)
        words += ["-E", "-w", "-v", "-MD", "-MP", "-MT", "scan", "-MF", listing]
        if self.precompiles:  # With this action of clang's, -E would print no text.
            words = re.sub("\0-Xclang\0-emit-pch(?=\0)", "", "\0".join(words)).split("\0")
        passes: list[list[str]] = [[]]
        if self.language() == "HIP":  # Left to itself, clang would bundle the passes' texts in a file.
            passes = [["--cuda-device-only", "--no-gpu-bundle-output"], ["--cuda-host-only"]]
        read, folders, text = [], [], b""
        for selection in passes:
            result = self.call.ask([self.call.compiler, *words, *selection])
            if result.status != 0:
                raise Uncacheable("a source that cannot be preprocessed by itself")
            read += base.whole_list(decode(files.read(listing)))
            os.unlink(listing)
            folders += toolchain.search_folders(decode(result.stderr))
            text += result.stdout
        if self._is_for_a_device:  # The list is that of the last pass only.
            entered = [decode(path).replace("\\\\", "\\") for path in _ENTERED_FILE.findall(text)]
            read += entered
        return Scan(list(dict.fromkeys(read)), folders, text)

    @property
    def _is_for_a_device(self) -> bool:
        return self.language() in ("CUDA", "HIP")

    def _precompiled(self) -> str:
        """The one that an option names, or that stands beside a forced include."""
        headers = self.values(Effect.PRECOMPILED)
        if not headers and not self.precompiles:  # One that is being made again is not read.
            suffixes = (".gch",) if self.toolchain.family == "gcc" else (".pch", ".gch")
            beside = [name + suffix for name in self.values(Effect.FORCED_INCLUDE) for suffix in suffixes]
            headers = [path for path in beside if os.access(path, os.F_OK)]
        if len(headers) > 1 or (not headers and self.toolchain.has(Effect.PRECOMPILED)):
            raise Uncacheable("a precompiled header that no option names")
        return headers[0] if headers else ""

    def _map_words(self, maps: dict[str, str]) -> list[str]:
        return [f"{self.toolchain.path_option}{folder}={name}" for folder, name in maps.items()]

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
        through_preprocessor = any(option.name.startswith("-Wp,") for option in given)
        target = self._stem + ".o" if is_gcc and through_preprocessor else self.output
        return dependency_request(given, os.path.splitext(self.output)[0] + ".d", target, is_gcc)


def dependency_request(given: list[Option], path: str, target: str, is_gcc: bool) -> depfile.Request:
    """`path` and `target` are the defaults."""
    kinds = [option for option in given if option.name in ("-MD", "-MMD", "-Wp,-MD,", "-Wp,-MMD,")]
    paths = [option.value for option in given if option.name == "-MF" or option.name.startswith("-Wp,")]
    is_mixed = len({option.name for option in kinds}) != 1 or (
        len(paths) > 1 and kinds[0].name.startswith("-Wp,")
    )
    if is_mixed or (kinds[0].name.startswith("-Wp,") and "," in kinds[0].value):
        raise Uncacheable("dependency options that are missing or at odds")
    named = [option for option in given if option.name in ("-MT", "-MQ")]
    if is_gcc:
        named.sort(key=lambda option: option.name == "-MQ")
    targets = [option.value if option.name == "-MT" else depfile.escape(option.value) for option in named]
    targets = targets or [depfile.escape(target)]
    return depfile.Request(
        path=paths[-1] if paths else path,
        targets=[re.sub(r"^(\./+)+", "", target) for target in targets] if is_gcc else targets,
        has_system_headers="MMD" not in kinds[0].name,
        has_phony_rules=any(option.name == "-MP" for option in given),
    )

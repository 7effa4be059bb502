"""A compile by nvcc.

nvcc preprocesses a source once for the host and once for each architecture, and `nvcc -E` shows one pass
only. So the inputs come from its dependency list, which covers all passes, and there is no preprocessed text.
"""

from __future__ import annotations

import os
import re
from functools import cached_property

from cacheclient.launcher import depfile, names
from cacheclient.launcher.call import Call, decode
from cacheclient.launcher.compilers import base, cl, toolchain, toolkit
from cacheclient.launcher.compilers.base import Compile, Scan
from cacheclient.launcher.compilers.programs import Evidence
from cacheclient.launcher.compilers.toolchain import Toolchain
from cacheclient.launcher.errors import Uncacheable
from cacheclient.launcher.options import nvcc, quoting
from cacheclient.launcher.options.table import Effect, Option, values_of, words_of

_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_LISTS = (Effect.DEFINE, Effect.FOLDER, Effect.FORCED_INCLUDE)


class NvccCompile(Compile):
    route = "cuda"
    looks_upward = names.WINDOWS
    unsafe_in_a_map = frozenset("=,$%`\"'")

    def __init__(self, call: Call) -> None:
        base.refuse_streams(call.arguments)
        given = nvcc.read(call.arguments)
        if any(option.effect is Effect.MODE for option in given):
            call.plain = [call.compiler, *words_of(_rewritten(call, given))]
        before, after = (quoting.split_nvcc_variable(call.environ.get(name, "")) for name in _VARIABLES)
        options = _rewritten(call, nvcc.read([*before, *call.arguments, *after], _words_in))
        base.require_compile(options)
        line = " ".join(words_of(options))
        if names.WINDOWS and len(line) > base.LONGEST_WINDOWS_COMMAND:
            raise Uncacheable("options that are too long for one command line")
        call.plain = [call.compiler, *words_of(options)]
        call.forget_variables(*_VARIABLES)
        if re.search("%.*%" if names.WINDOWS else "[$`]", line):
            raise Uncacheable("an nvcc argument that its shell would expand")
        super().__init__(call, options, nvcc.passed_on(options))
        for option in self.all_options:
            if option.effect in (Effect.LOCATED, Effect.SIDE_OUTPUT, Effect.PRECOMPILED):
                raise Uncacheable(f"the option {option.name} for nvcc's host compiler")
        if self._suffix not in (".cu", ".c", ".cc", ".cpp", ".cxx") and not values_of(
            options, Effect.LANGUAGE
        ):
            raise Uncacheable("a language other than C, C++, CUDA and assembly")

    def language(self) -> str:
        return "CUDA"

    def values(self, effect: Effect) -> list[str]:
        values = super().values(effect)
        if effect not in _LISTS:
            return values
        implied = ["cuda_runtime.h"] if effect is Effect.FORCED_INCLUDE else []
        return [*implied, *dict.fromkeys(item for value in values for item in [value, *nvcc.items(value)])]

    @cached_property
    def string_macros(self) -> dict[str, str]:
        """None: without a preprocessed text, nothing shows that a macro went unused."""
        return {}

    def names_its_output(self) -> bool:
        return names.WINDOWS and self.has(Effect.DEBUG)

    def command(self, maps: dict[str, str]) -> list[str]:
        words = [self.call.compiler]
        for word in cl.map_words(self.toolchain.path_option, maps):
            # nvcc hands the word to a shell. On Windows, a backslash before a quote would escape it.
            words += ["-Xcompiler", '"{}"'.format(word.replace("\\", "/") if names.WINDOWS else word)]
        own_list = [] if self.dependencies else ["-MD", "-MT", "own", "-MF", self.call.scratch("compile.d")]
        return [*words, *words_of(self.options), *own_list]

    def scan(self, maps: dict[str, str]) -> Scan:
        words = self.words_without(Effect.MODE, Effect.OUTPUT, Effect.DEPENDENCIES)
        words += ["-rdc=true"] if any(option.name == "-dc" for option in self.options) else []
        note = self.toolchain.include_note
        words += ["-Xcompiler", "/showIncludes"] if note else []
        result = self.call.ask([self.call.compiler, *words, "-M", "-MP", "-MT", "scan"])
        if result.status != 0:
            raise Uncacheable("a source that cannot be preprocessed by itself")
        listed = decode(result.stdout)
        self._listed = base.whole_list(listed[listed.find("scan :") :])
        # With cl, nvcc's list depends on how the preprocessor spells its line marks. cl's own list does not.
        read = list(dict.fromkeys([*self._listed, *(cl.noted_headers(result.stderr, note) if note else [])]))
        return Scan(read, [*self.values(Effect.FOLDER), *self.toolchain.folders], None)

    def check_listing(self, scan: Scan) -> list[str]:
        """nvcc passes even when a full disk has cut a list short, so the two lists have to be the same."""
        own = depfile.Request(self.call.scratch("compile.d"), ["own"], True, False)
        request = self.dependencies or own
        listed = self._check_listing(request, scan)
        has_all_passes = self._default_output().endswith((".o", ".obj"))
        if request.has_system_headers and has_all_passes and len(set(listed)) != len(set(self._listed)):
            raise Uncacheable(base.CUT_SHORT)
        return listed if self.dependencies else []

    def _toolchain(self) -> Toolchain:
        call = self.call
        is_whole = toolchain.is_asked_each_time(call, call.compiler)
        output = os.path.join(call.scratch_folder, "probe" + os.path.splitext(self._default_output())[1])
        words, source = self._probe_words(is_whole, ["-o", output])

        def examine(evidence: Evidence) -> toolkit.DryRun:
            self._make_probe()
            return toolkit.examine(evidence, words, source)

        if is_whole:
            return toolkit.with_host(call, examine(Evidence(call)))
        return toolkit.with_host(call, toolkit.remembered(call, [*words, self._suffix], examine))

    def _output(self) -> str:
        named = values_of(self.options, Effect.OUTPUT)
        default = self._default_output()
        return named[-1] if named else default

    def _dependencies(self) -> depfile.Request | None:
        given = {option.name: option.value for option in self.options if option.effect is Effect.DEPENDENCIES}
        if not given:
            return None
        if ("-MD" in given) == ("-MMD" in given):
            raise Uncacheable("dependency options that are missing or at odds")
        path = given.get("-MF") or os.path.splitext(self.output)[0] + ".d"
        named = values_of(self.options, Effect.OUTPUT) or [self._stem + (".obj" if names.WINDOWS else ".o")]
        target = given.get("-MT") or named[-1].replace(os.sep, "/")
        return depfile.Request(path, [target], "-MD" in given, "-MP" in given)


def _rewritten(call: Call, options: list[Option]) -> list[Option]:
    """Builds pass $CC as the host compiler, and that may be a shim."""
    rewritten = []
    for option in options:
        if option.name == "-ccbin" and os.path.dirname(option.value) and os.path.isfile(option.value):
            real = names.resolve(option.value, call.search_path) or option.value
            option = option if real == option.value else option._replace(value=real, words=("-ccbin", real))
        rewritten.append(option)
    return nvcc.embed_debug_info(rewritten) if call.settings.rewrite_debug else rewritten


def _words_in(path: str) -> list[str]:
    return quoting.split_for_nvcc(base.read_response_file(path))

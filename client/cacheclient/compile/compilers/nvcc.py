"""A compile by nvcc.

nvcc preprocesses a source once for the host and once for each architecture, and `nvcc -E` shows one pass
only. So the scan asks for its dependency list, which covers all passes, and has it keep their texts.
"""

from __future__ import annotations

import os
import re
import shutil
from functools import cached_property

from cacheclient.compile import console, depfile, names
from cacheclient.compile.call import SCAN_SECONDS, Call, decode
from cacheclient.compile.compilers import base, cl, device_steps, pdb, programs, toolchain, toolkit
from cacheclient.compile.compilers.base import Compile, Outputs, Scan
from cacheclient.compile.compilers.device_steps import Detour
from cacheclient.compile.compilers.programs import Evidence
from cacheclient.compile.compilers.toolchain import Toolchain
from cacheclient.compile.errors import NotACompile, Uncacheable
from cacheclient.compile.inputs import files, searches
from cacheclient.compile.options import nvcc, quoting
from cacheclient.compile.options.table import Effect, Option, values_of, words_of

_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_VERSION = ("MAJOR", "MINOR")
_TEMPORARY_FOLDERS = ("-keep-dir", "-objtemp")
_TIME_MARKS = [f"-D{decode(macro)}={decode(mark)}" for macro, mark in base.TIME_MACROS.items()]
_INCLUDED_BY_GENERATED_CODE = ("crt/host_runtime.h", "fatbinary_section.h")
_LISTS = (Effect.DEFINE, Effect.FOLDER, Effect.FORCED_INCLUDE)


class NvccCompile(Compile):
    looks_upward = names.WINDOWS
    finds_precompiled = not names.WINDOWS
    unsafe_in_a_map = frozenset("=,$%`\"'")

    def __init__(self, call: Call) -> None:
        given = nvcc.read(call.arguments)
        if any(option.effect is Effect.NOT_A_COMPILE for option in given):
            raise NotACompile
        if any(option.effect is Effect.MODE for option in given):
            call.plain = [call.compiler, *words_of(_rewritten(call, given))]
        before, after = (quoting.split_nvcc_variable(call.environ.get(name, "")) for name in _VARIABLES)
        whole = nvcc.read([*before, *call.arguments, *after], _words_in)
        options = _rewritten(call, whole)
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
            raise Uncacheable("a source whose suffix is not that of C, C++ or CUDA, without -x")
        debug_format = nvcc.debug_format(whole) if names.WINDOWS and call.settings.rewrite_debug else ""
        if debug_format and (path := pdb.missing(nvcc.host_options(options))):
            pdb.make(call, self.toolchain.host, debug_format, path)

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
        """None: a shell stands between nvcc's options and the macros that the source gets."""
        return {}

    @property
    def cuda_version(self) -> str:  # type: ignore[override]
        found = [re.search(rf"__CUDACC_VER_{part}__=(\d+)", self.toolchain.identity) for part in _VERSION]
        return ".".join(match[1] for match in found if match)

    def names_its_output(self) -> bool:
        """cl writes the object's path into it, and -objtemp takes its names from there."""
        keeps_temporaries = any(option.name == "-objtemp" for option in self.options)
        return keeps_temporaries or (names.WINDOWS and self.has(Effect.DEBUG))

    def drafts(self, folder: str) -> Outputs | None:
        is_plain_word = re.fullmatch(r"[\w/.+-]+", folder)  # nvcc hands it to a shell.
        return super().drafts(folder) if is_plain_word and not names.WINDOWS else None

    def command(self, maps: dict[str, str], outputs: Outputs) -> list[str]:
        own_list = [] if self.dependencies else ["-MD", "-MT", "own", "-MF", self.call.scratch("compile.d")]
        return [self.call.compiler, *self._map_words(maps), *self._words_writing(outputs), *own_list]

    def scan(self, maps: dict[str, str]) -> Scan:
        left_out = (Effect.MODE, Effect.OUTPUT, Effect.DEPENDENCIES)
        kept = [o for o in self.options if o.effect not in left_out and o.name not in _TEMPORARY_FOLDERS]
        note = self.toolchain.include_note
        words = ["-Xcompiler", "/showIncludes"] if note else ["-Xcompiler", "-v,-w", *_TIME_MARKS]
        words += [*self._map_words(maps), *words_of(kept)]
        words += ["-rdc=true"] if any(option.name == "-dc" for option in self.options) else []
        folder = self.call.new_folder()
        try:
            words += ["-M", "-MP", "-MT", "scan", "--keep", "--keep-dir", folder]
            result = self.call.ask([self.call.compiler, *words], timeout=SCAN_SECONDS)
            text = _passes_in(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if result.status != 0 or not text:
            raise Uncacheable("a source that cannot be preprocessed by itself")
        listed = console.decode_steps(result.stdout)
        self._listed = base.whole_list(listed[listed.find("scan :") :])
        folders = [*self.values(Effect.FOLDER), *self.toolchain.folders]
        if not note:
            folders += toolchain.search_folders(decode(result.stderr))
            return Scan(_with_generated_codes_headers(self._listed, folders), folders, text)
        # With cl, nvcc's list depends on how the preprocessor spells its line marks. cl's own list does not.
        read = list(dict.fromkeys([*self._listed, *cl.noted_headers(result.stderr, note)]))
        return Scan(_with_generated_codes_headers(read, folders), folders, text + cl.time_marks_in(read))

    def check_listing(self, scan: Scan, outputs: Outputs) -> list[str]:
        """nvcc passes even when a full disk has cut a list short, so the two lists have to be the same."""
        own = depfile.Request(self.call.scratch("compile.d"), ["own"], True, False)
        request = outputs.dependencies or own
        listed = self._check_listing(request, scan)
        has_all_passes = self._default_output().endswith((".o", ".obj"))
        if request.has_system_headers and has_all_passes and len(set(listed)) != len(set(self._listed)):
            raise Uncacheable(base.CUT_SHORT)
        return listed if self.dependencies else []

    def detour(self) -> Detour:
        """Raises Uncacheable when the call's steps are not all known."""
        call, version = self.call, self.cuda_version
        words, _ = self._probe_words(False, ["-o", os.path.join(call.scratch_folder, "probe.o")])

        def examine(evidence: Evidence) -> Detour | str:
            self._make_probe()
            try:
                return device_steps.find_detour(evidence, words, version)
            except Uncacheable as reason:
                return str(reason)

        asked = [*toolchain.lasting_words(call, words), self._suffix, programs.steady_environment(call)]
        found = programs.remembered(call, ["detour", call.compiler, call.cwd, *asked], examine)
        if isinstance(found, str):
            raise Uncacheable(found)
        return Detour(*found)

    def _map_words(self, maps: dict[str, str]) -> list[str]:
        words = []
        for word in self.toolchain.map_words(maps):
            # nvcc hands the word to a shell. On Windows, a backslash before a quote would escape it.
            words += ["-Xcompiler", '"{}"'.format(word.replace("\\", "/") if names.WINDOWS else word)]
        return words

    def _in_the_key(self, option: Option) -> tuple[str, ...]:
        """The number of threads shows only in a warning, when it is given again with another value."""
        if option.effect is Effect.IDLE and len(set(values_of(self.options, Effect.IDLE))) == 1:
            return ()
        return option.words if option.effect is Effect.IDLE else super()._in_the_key(option)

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


def _with_generated_codes_headers(read: list[str], folders: list[str]) -> list[str]:
    """nvcc's own host code has includes that no list shows. Each file that could be one of them counts.

    The toolkit's own are in quotes or below crt/. The system's have all been read for cuda_runtime.h.
    """
    folders, found = list(dict.fromkeys(folders)), {}
    places = [os.path.join(folder, name) for name in _INCLUDED_BY_GENERATED_CODE for folder in folders]
    tried = set(places)
    for path in places:  # It grows as files are found.
        if os.path.normpath(path) not in found and os.path.isfile(path):
            found[os.path.normpath(path)] = path
            own = [name for name, is_quoted in searches.included_by(path) if is_quoted or name[:4] == "crt/"]
            new = {os.path.join(each, name) for each in (os.path.dirname(path), *folders) for name in own}
            places += sorted(new - tried)
            tried |= new
    listed = set(map(os.path.normpath, read))
    return [*read, *(path for name, path in found.items() if name not in listed)]


def _passes_in(folder: str) -> bytes:
    """The first pass's preprocessed text, and the lines that the others add to it."""
    kept = [name for name in os.listdir(folder) if not name.endswith(".res")]  # Those are cl's options.
    first, *others = sorted(os.path.join(folder, name) for name in kept) or [os.devnull]
    text = files.read(first) if os.path.isfile(first) else b""
    seen, added = set(text.split(b"\n") if others else ()), []
    for path in others:
        added += [line for line in files.read(path).split(b"\n") if line not in seen]
        seen.update(added)
    return b"\n".join([text, *added])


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

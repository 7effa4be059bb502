"""A compile by cl or clang-cl."""

from __future__ import annotations

import os
import re

from cacheclient.launcher import depfile
from cacheclient.launcher.call import Call, decode
from cacheclient.launcher.compilers import base, programs, toolchain
from cacheclient.launcher.compilers.base import Compile, Scan
from cacheclient.launcher.compilers.gnu import TIME_MARKS, dependency_request
from cacheclient.launcher.compilers.programs import Evidence
from cacheclient.launcher.compilers.toolchain import Toolchain
from cacheclient.launcher.errors import Uncacheable
from cacheclient.launcher.inputs import directives, files, precompiled
from cacheclient.launcher.names import WINDOWS
from cacheclient.launcher.options import cl, gnu, quoting
from cacheclient.launcher.options.table import Effect, values_of, words_of

_PARTS = ("c1.dll", "c1xx.dll", "c2.dll")
_PROBE = b'#include "probe.h"\n_MSC_FULL_VER _MSC_BUILD __clang_version__ _M_X64 _M_IX86 _M_ARM64 _M_ARM\n'
_TRIM = "/d1trimfile:"
# cl reads type libraries, assemblies and modules with no option that says so.
_UNLISTED_INPUT = re.compile(
    rb'^[ \t]*(?:#[ \t]*(?:import|using)[ \t]*[<"]'
    rb'|(?:export[ \t]+)?(?:import|module)[ \t]+[\w.:<"][^\n(=]*;)',
    re.M,
)


class ClCompile(Compile):
    looks_upward = True

    def __init__(self, call: Call) -> None:
        base.refuse_streams(call.arguments)
        before, after = (quoting.split_for_cl(call.environ.get(name, "")) for name in ("CL", "_CL_"))
        options = cl.read(quoting.expand([*before, *call.arguments, *after], _words_in))
        base.require_compile(options)
        # Even a compile that is not cached gets /Z7: a precompiled header and its users have to agree.
        options = cl.embed_debug_info(options) if call.settings.rewrite_debug else options
        # The plain command may run after this call's scratch folder has passed to the next.
        call.plain = _command(call, words_of(options), "plain-" + os.urandom(6).hex())
        # With VS_UNICODE_OUTPUT, cl writes to a pipe of MSBuild's, where nothing can record it.
        call.forget_variables("CL", "_CL_", "VS_UNICODE_OUTPUT")
        options = cl.lift_dependency_options(options)
        super().__init__(call, options, gnu.passed_on(options))
        self._take_precompiled_header_out()
        is_typed = any(option.name in ("-Tc", "-Tp", "-TC", "-TP") for option in options)
        if not is_typed and self._suffix.lower() not in cl.SOURCES:
            raise Uncacheable("a language other than C, C++, CUDA and assembly")

    def language(self) -> str:
        names = {option.name for option in self.options}
        is_c = names & {"-Tc", "-TC"} or (self._suffix.lower() == ".c" and not names & {"-Tp", "-TP"})
        return "C" if is_c else "C++"

    def records_options(self) -> bool:
        return self.has(Effect.DEBUG) or super().records_options()

    def command(self, maps: dict[str, str]) -> list[str]:
        return _command(self.call, [*self._map_words(maps), *words_of(self.options)], "compile")

    def scan(self, maps: dict[str, str]) -> Scan:
        is_clang = self.toolchain.family == "clang"
        kept = [
            option for option in self.options if not option.name.startswith(("-showIncludes", "-MP", "-Yc"))
        ]
        left_out = (Effect.MODE, Effect.OUTPUT, Effect.DEPENDENCIES, Effect.WARNING)
        words = [
            "/E",
            "/w",
            "/showIncludes",
            *self._map_words(maps),
            *(["-v", *TIME_MARKS] if is_clang else []),
        ]
        words += words_of(option for option in kept if option.effect not in left_out)
        listing = self.call.scratch("scan.d") if is_clang and self.dependencies else ""
        if listing:  # A dependency file also has what __has_include has found, and /showIncludes does not.
            words = [*(f"/clang:{word}" for word in ("-MD", "-MP", "-MTscan", "-MF" + listing)), *words]
        result = self.call.ask(_command(self.call, words, "scan"))
        if result.status != 0:
            raise Uncacheable("a source that cannot be preprocessed by itself")
        read = list(dict.fromkeys([self.source, *noted_headers(result.stderr, self.toolchain.include_note)]))
        if listing:
            read = list(dict.fromkeys([*read, *base.whole_list(decode(files.read(listing)))]))
            os.unlink(listing)
        if is_clang:
            return Scan(read, toolchain.search_folders(decode(result.stderr)), result.stdout)
        text = result.stdout
        for path in filter(os.path.isfile, read):  # cl does not let the time macros be defined.
            content = files.read(path)
            if content.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise Uncacheable("a source in UTF-16")
            if (
                b"import" in content or b"module" in content or b"#using" in content
            ) and _UNLISTED_INPUT.search(content):
                raise Uncacheable("a source that imports a type library or a module")
            text += b"".join(mark for macro, mark in base.TIME_MACROS.items() if macro in content)
        return Scan(read, [*self.values(Effect.FOLDER), *variable_folders(self.call)], text)

    def _take_precompiled_header_out(self) -> None:
        """An object from /Yu links only beside that of its own /Yc, so the header is compiled as text."""
        given = [option for option in self.all_options if option.effect is Effect.PRECOMPILED]
        if not given:
            return
        paths = [option.value for option in self.options if option.name.startswith("-Fp")]
        if (
            len(given) > 1
            or given[0] not in self.options
            or not paths
            or not paths[-1].lower().endswith(".pch")
        ):
            raise Uncacheable("a precompiled header that no option names")
        if given[0].name == "-Yc":
            self.precompiles = paths[-1]
            return
        # cl skips all that comes before the header, and keeps the macros of the header's own command line.
        note = precompiled.read(self.call.settings.notes_folder, paths[-1])
        first = self.values(Effect.FORCED_INCLUDE)[:1] or [
            directives.leading_include(files.read(self.source))
        ]
        if not given[0].value or _spelled(first[0]) != _spelled(given[0].value):
            raise Uncacheable("a precompiled header that does not come first")
        if note.macros != self.values(Effect.DEFINE):
            raise Uncacheable("a precompiled header that was made with other macros")
        self.options = [o for o in self.options if o not in given and not o.name.startswith("-Fp")]

    def _map_words(self, maps: dict[str, str]) -> list[str]:
        return map_words(self.toolchain.path_option, maps)

    def _toolchain(self) -> Toolchain:
        call = self.call
        found = identify(call, call.compiler)
        if found.family == "msvc" or self.precompiles:
            return found
        is_whole = toolchain.is_asked_each_time(call, call.compiler)
        words, source = self._probe_words(is_whole, ["/Fo" + os.path.join(call.scratch_folder, "probe.obj")])

        def examine(evidence: Evidence) -> Toolchain:
            self._make_probe()
            asked = _command(call, words, "probe")[1:]
            steps = toolchain.examine(evidence, call.compiler, asked, source, prefix="/clang:")
            return steps._replace(include_note=found.include_note)

        if is_whole:
            return examine(Evidence(call))
        return toolchain.remembered(
            call, call.compiler, [*toolchain.lasting_words(call, words), self._suffix], examine
        )

    def _output(self) -> str:
        named = values_of(self.options, Effect.OUTPUT)
        output = named[-1] if named else ""
        if not output or output.endswith(("/", os.sep)):
            return output + self._stem + ".obj"
        return output if os.path.splitext(output)[1] else output + ".obj"

    def _dependencies(self) -> depfile.Request | None:
        given = [option for option in self.options if option.effect is Effect.DEPENDENCIES]
        if not given:
            return None
        if all(option.name != "-MF" for option in given):
            raise Uncacheable("dependency options that are missing or at odds")
        named = values_of(self.options, Effect.OUTPUT)
        return dependency_request(given, "", named[-1] if named else self._stem + ".o", is_gcc=False)


def identify(call: Call, compiler: str) -> Toolchain:
    """What a cl tells of itself. For clang-cl, the steps tell more."""

    def examine(evidence: Evidence) -> Toolchain:
        identity, real = evidence.driver(compiler)
        parts = [evidence.content(os.path.join(os.path.dirname(real), name)) for name in _PARTS]
        parts += programs.steering_variables(call)
        for name, content in (("probe.c", _PROBE), ("probe.h", b""), ("name.c", b"__FILE__\n")):
            with open(call.scratch(name), "wb") as file:
                file.write(content)
        program, scratch = os.path.abspath(compiler), call.scratch_folder
        macros = call.ask([program, "/nologo", "/EP", "/showIncludes", "probe.c"], cwd=scratch)
        line = next(
            (line for line in decode(macros.stderr).splitlines() if line.rstrip().endswith("probe.h")), ""
        )
        # In every language that cl speaks, the note ends with a colon and spaces.
        note, colon, _ = line.rpartition(": ")
        if macros.status != 0 or not colon:
            raise Uncacheable("a cl whose /showIncludes output cannot be read")
        is_clang = b"__clang_version__" not in macros.stdout
        trims = False
        if not is_clang:
            trimmed = call.ask(
                [program, "/nologo", "/EP", _TRIM + scratch + os.sep, "/Tc" + call.scratch("name.c")]
            )
            trims = trimmed.status == 0 and trimmed.stdout.strip() == b'"name.c"'
        return Toolchain(
            identity=" ".join([identity, *parts, *decode(macros.stdout).split(), note]),
            family="clang" if is_clang else "msvc",
            effects=[],
            side_outputs=[],
            path_option="/clang:-fmacro-prefix-map=" if is_clang else _TRIM if trims else "",
            fixes_date=False,
            home="",
            include_note=note + ":",
        )

    return toolchain.remembered(call, compiler, ["cl"], examine)


def noted_headers(printed: bytes, note: str) -> list[str]:
    """The paths in the output of /showIncludes."""
    return [line[len(note) :].strip() for line in decode(printed).splitlines() if line.startswith(note)]


def map_words(path_option: str, maps: dict[str, str]) -> list[str]:
    """cl can only cut a folder off, and takes the first that fits."""
    if path_option == _TRIM:
        return [_TRIM + folder for folder in reversed(list(maps))]
    return [f"{path_option}{folder}={name}" for folder, name in maps.items()]


def variable_folders(call: Call) -> list[str]:
    folders = ";".join(call.environ.get(name, "") for name in ("INCLUDE", "EXTERNAL_INCLUDE")).split(";")
    return [folder for folder in folders if folder]


def _spelled(path: str) -> str:
    return os.path.normcase(os.path.normpath(path))


def _words_in(path: str) -> list[str]:
    return quoting.split_for_cl(quoting.decode_for_cl(base.read_response_file(path)))


def _command(call: Call, words: list[str], name: str) -> list[str]:
    if sum(len(word) + 3 for word in words) <= base.LONGEST_WINDOWS_COMMAND:
        return [call.compiler, *words]
    text = quoting.join_for_cl(words)
    with open(call.scratch(name + ".rsp"), "wb") as file:
        file.write(text.encode("utf-16") if WINDOWS else os.fsencode(text))
    return [call.compiler, "@" + call.scratch(name + ".rsp")]

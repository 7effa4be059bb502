"""A compile by cl or clang-cl."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from cacheclient.compile import console, depfile
from cacheclient.compile.call import SCAN_SECONDS, Call, decode, encode
from cacheclient.compile.compilers import base, pdb, programs, toolchain
from cacheclient.compile.compilers.base import Compile, Outputs, Scan
from cacheclient.compile.compilers.gnu import TIME_MARKS, dependency_request
from cacheclient.compile.compilers.programs import Evidence
from cacheclient.compile.compilers.toolchain import Toolchain
from cacheclient.compile.errors import CHANGED, Uncacheable
from cacheclient.compile.inputs import directives, files, precompiled
from cacheclient.compile.names import WINDOWS
from cacheclient.compile.options import cl, gnu, quoting
from cacheclient.compile.options.table import Effect, Option, values_of, words_of

_PARTS = ("c1.dll", "c1xx.dll", "c2.dll")
_PROBE = b'#include "probe.h"\n_MSC_FULL_VER _MSC_BUILD __clang_version__ _M_X64 _M_IX86 _M_ARM64 _M_ARM\n'
_PROBE_FILES = {
    "probe.c": _PROBE,
    "probe.h": b'#include "inner.h"\n',
    "inner.h": b"",
    "name.c": b"__FILE__\n",
}
_UNREADABLE = "a cl whose /showIncludes output cannot be read"
# cl reads type libraries, assemblies and modules with no option that says so.
_UNLISTED_INPUT = re.compile(
    rb'^[ \t]*(?:#[ \t]*(?:import|using)[ \t]*[<"]'
    rb'|(?:export[ \t]+)?(?:import|module)[ \t]+[\w.:<"][^\n(=]*;)',
    re.M,
)
_marks: dict[str, bytes] = {}  # by a file's digest


class ClCompile(Compile):
    looks_upward = True

    def __init__(self, call: Call) -> None:
        before, after = (quoting.split_for_cl(call.environ.get(name, "")) for name in ("CL", "_CL_"))
        options = cl.read(quoting.expand([*before, *call.arguments, *after], _words_in))
        base.require_compile(options)
        # Even a compile that is not cached gets /Z7: a precompiled header and its users have to agree.
        debug_format = cl.pdb_format(options) if call.settings.rewrite_debug else ""
        options = cl.embed_debug_info(options) if call.settings.rewrite_debug else options
        # The plain command may run after this call's scratch folder has passed to the next.
        call.plain = _command(call, words_of(options), "plain-" + os.urandom(6).hex())
        # With VS_UNICODE_OUTPUT, cl writes to a pipe of MSBuild's, where nothing can record it.
        call.forget_variables("CL", "_CL_", "VS_UNICODE_OUTPUT")
        if debug_format and (path := pdb.missing(options)) and identify(call, call.compiler).family == "msvc":
            pdb.make(call, call.compiler, debug_format, path)
        options = cl.lift_dependency_options(options)
        super().__init__(call, options, gnu.passed_on(options))
        self._take_precompiled_header_out()
        is_typed = any(option.name in ("-Tc", "-Tp", "-TC", "-TP") for option in options)
        if self._suffix.lower().endswith(base.MODULE_KINDS):
            raise Uncacheable(gnu.MODULES)
        if not is_typed and self._suffix.lower() not in cl.SOURCES:
            raise Uncacheable("a source whose suffix is not that of C or C++, without /TC or /TP")

    @property
    def finds_precompiled(self) -> bool:  # type: ignore[override]
        return self.toolchain.family == "clang"

    def language(self) -> str:
        names = {option.name for option in self.options}
        is_c = names & {"-Tc", "-TC"} or (self._suffix.lower() == ".c" and not names & {"-Tp", "-TP"})
        return "C" if is_c else "C++"

    def records_options(self) -> bool:
        return self.has(Effect.DEBUG) or super().records_options()

    def key_words(self) -> list[str]:
        variables = values_of(self.options, Effect.FOLDER_VARIABLE)
        return [*super().key_words(), *(folders(self.options, self.call.environ) if variables else [])]

    def drafts(self, folder: str) -> Outputs | None:
        """cl writes the object's path into every object."""
        return None

    def command(self, maps: dict[str, str], outputs: Outputs) -> list[str]:
        return _command(self.call, [*self.toolchain.map_words(maps), *words_of(self.options)], "compile")

    def scan(self, maps: dict[str, str]) -> Scan:
        is_clang = self.toolchain.family == "clang"
        kept = [
            option for option in self.options if not option.name.startswith(("-showIncludes", "-MP", "-Yc"))
        ]
        left_out = (Effect.MODE, Effect.OUTPUT, Effect.DEPENDENCIES, Effect.NAMED_OUTPUT, Effect.WARNING)
        words = [
            "/E",
            "/w",
            "/showIncludes",
            *self.toolchain.map_words(maps),
            *(["-v", *TIME_MARKS] if is_clang else []),
        ]
        words += words_of(option for option in kept if option.effect not in left_out)
        listing = self.call.scratch("scan.d") if is_clang and self.dependencies else ""
        if listing:  # A dependency file also has what __has_include has found, and /showIncludes does not.
            words = [*(f"/clang:{word}" for word in ("-MD", "-MP", "-MTscan", "-MF" + listing)), *words]
        result = self.call.ask(_command(self.call, words, "scan"), timeout=SCAN_SECONDS)
        if result.status != 0:
            raise Uncacheable("a source that cannot be preprocessed by itself")
        read = list(dict.fromkeys([self.source, *noted_headers(result.stderr, self.toolchain.include_note)]))
        if listing:
            read = list(dict.fromkeys([*read, *base.whole_list(decode(files.read(listing)))]))
            os.unlink(listing)
        if is_clang:
            return Scan(read, toolchain.search_folders(decode(result.stderr)), result.stdout)
        text = result.stdout
        for path in filter(os.path.isfile, read):
            content = files.read(path)
            if content.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise Uncacheable("a source in UTF-16")
            if (
                b"import" in content or b"module" in content or b"#using" in content
            ) and _UNLISTED_INPUT.search(content):
                raise Uncacheable("a source that imports a type library or a module")
            text += time_marks(content)
        return Scan(read, folders(self.all_options, self.call.environ), text)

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
        header = given[0].value
        if not header or not self._begins_with(header, self.source):
            raise Uncacheable("a precompiled header that does not come first")
        if not self._begins_with(header, note.source):
            raise Uncacheable("a precompiled header whose own source has more before it")
        if note.macros != self.values(Effect.DEFINE):
            raise Uncacheable("a precompiled header that was made with other macros")
        self.precompiled = paths[-1]
        self.options = [o for o in self.options if o not in given and not o.name.startswith("-Fp")]

    def _begins_with(self, header: str, source: str) -> bool:
        first = self.values(Effect.FORCED_INCLUDE)[:1] or [directives.leading_include(files.read(source))]
        return _spelled(first[0]) == _spelled(header)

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

    def _named_outputs(self) -> list[str]:
        """/sourceDependencies may name a folder."""
        paths = super()._named_outputs()
        if paths and any(option.effect is Effect.PRECOMPILED for option in self.options):
            raise Uncacheable("the option /sourceDependencies with a precompiled header")
        name = os.path.basename(self.source) + ".json"
        return [os.path.join(path, name) if os.path.isdir(path) else path for path in paths]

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
        for name, content in _PROBE_FILES.items():
            with open(call.scratch(name), "wb") as file:
                file.write(content)
        program, scratch = os.path.abspath(compiler), call.scratch_folder
        macros = call.ask([program, "/nologo", "/EP", "/showIncludes", "probe.c"], cwd=scratch)
        # A note has one more space for each level, and that is all that the languages have in common.
        lines = [line for line in decode(macros.stderr).splitlines() if line.endswith(("probe.h", "inner.h"))]
        note = os.path.commonprefix(lines)  # noqa: RUF071 - of text, not of paths
        if macros.status != 0 or len(lines) != 2 or not note.endswith(" ") or not note.strip():
            raise Uncacheable(_UNREADABLE)
        is_clang = b"__clang_version__" not in macros.stdout
        trims = False
        if not is_clang:
            trimmed = call.ask(
                [program, "/nologo", "/EP", toolchain.TRIM + scratch + os.sep, "/Tc" + call.scratch("name.c")]
            )
            trims = trimmed.status == 0 and trimmed.stdout.strip() == b'"name.c"'
        return Toolchain(
            identity=" ".join([identity, *parts, *decode(macros.stdout).split(), note]),
            family="clang" if is_clang else "msvc",
            effects=[],
            side_outputs=[],
            path_option="/clang:-fmacro-prefix-map=" if is_clang else toolchain.TRIM if trims else "",
            fixes_date=False,
            home="",
            include_note=note,
        )

    return toolchain.remembered(call, compiler, ["cl", str(console.code_page())], examine)


def noted_headers(printed: bytes, note: str) -> list[str]:
    """The paths in the output of /showIncludes."""
    start = encode(note)
    spelled = dict.fromkeys(
        line[len(start) :].strip() for line in printed.splitlines() if line.startswith(start)
    )
    return [path for each in spelled for path in console.files_named(each)]


def time_marks_in(paths: list[str]) -> bytes:
    """Those of all these files. A worker reads each text once."""
    marks = []
    for path, digest in zip(paths, files.content_digests(paths)):
        if digest and digest not in _marks:
            found = time_marks(files.read(path))
            if files.content_digest(path) != digest:
                raise Uncacheable(CHANGED)
            _marks[digest] = found
        marks.append(_marks.get(digest, b""))
    return b"".join(marks)


def time_marks(content: bytes) -> bytes:
    """cl does not let the time macros be defined, so each counts wherever it stands in a file."""
    return b"".join(mark for macro, mark in base.TIME_MACROS.items() if macro in content)


def folders(options: list[Option], environ: Mapping[str, str]) -> list[str]:
    """Where cl looks for headers."""
    names = [*values_of(options, Effect.FOLDER_VARIABLE), "INCLUDE", "EXTERNAL_INCLUDE"]
    listed = ";".join(environ.get(name.upper() if WINDOWS else name, "") for name in names).split(";")
    return [*values_of(options, Effect.FOLDER), *filter(None, listed)]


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

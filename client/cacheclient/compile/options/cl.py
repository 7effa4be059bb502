"""The options of cl and clang-cl. They are written here with a dash, and may be given with a slash."""

from __future__ import annotations

import os

from cacheclient.compile.options import gnu
from cacheclient.compile.options.table import Effect, Option, Pattern, Rule, Table, words_of

SOURCES = (".c", ".cc", ".cpp", ".cxx")
SEVERAL_SOURCES = "several sources in one call"
_CLANGS_NAMES = {"-dependency-file": "-MF", "-MT": "-MT"}

# clang-cl takes these of clang's options as they are. cl ignores them, with a warning.
_SHARED_WITH_CLANG = (
    "-f",
    "-m",
    "-g",
    "-R",
    "--",
    "-X",
    "-Qunused",
    "-no",
    "-target",
    "-resource",
    "-vfs",
    "-ivfs",
)
_FROM_CLANG = [
    rule._replace(
        spellings=" ".join(name for name in rule.spellings.split() if name.startswith(_SHARED_WITH_CLANG))
    )
    for rule in gnu.RULES
]

_RULES = [
    Rule(Effect.MODE, "-c", ".obj"),
    Rule(Effect.OUTPUT, "-Fo* -Fo:*^ -o^"),
    Rule(Effect.SOURCE, "-Tc*^ -Tp*^"),
    Rule(Effect.LANGUAGE, "-TC -TP"),
    Rule(Effect.DEFINE, "-D*^ -U*^"),
    Rule(Effect.FOLDER, "-I*^ -external:I*^ -imsvc*^"),
    Rule(Effect.FOLDER_VARIABLE, "-external:env:*"),
    Rule(Effect.FORCED_INCLUDE, "-FI*^"),
    Rule(Effect.WARNING, "-W* -w -wd*^ -we*^ -wo*^ -w1* -w2* -w3* -w4*"),
    Rule(Effect.DEBUG, "-Z7"),
    Rule(Effect.PREFIX_MAP, "-d1trimfile:* -pathmap:*"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-clang:*", "driver"),
    Rule(Effect.NOT_A_COMPILE, "-E -EP -P -Zs -? -help -HELP -###"),
    Rule(Effect.NAMED_OUTPUT, "-sourceDependencies*^"),
    Rule(Effect.IDLE, "-MP* -cgthreads*"),
    Rule(Effect.PRECOMPILED, "-Yc* -Yu*"),
    Rule(Effect.REFUSED, "-Zi -ZI", "a shared PDB (/Zi or /ZI)"),
    Rule(
        Effect.REFUSED,
        """-interface -internalPartition -exportHeader -reference*^ -headerUnit*^ -ifc* -stdIfcDir*^
        -headerName* -scanDependencies*^ -sourceDependencies:directives*^ -translateInclude""",
        gnu.MODULES,
    ),
    Rule(
        Effect.REFUSED,
        """-FA* -Fa* -FR* -Fr* -Fx -FU*^ -AI*^ -doc* -analyze* -experimental:log*^ -clr* -ZW* -Gm
        -dynamicdeopt* -v""",
    ),
    Rule(Effect.REFUSED, "--", SEVERAL_SOURCES),
    Rule(Effect.DOUBTED, "-Bt* -Bv -Bd -C -sourceDependencies-"),
    Rule(
        Effect.KEY,
        """-nologo -O* -openmp* -EH* -MD -MDd -MT -MTd -LD -LDd -std:* -permissive -permissive- -Zc:*
        -ZH:* -Za -Ze -Zf -Zl -Zm* -Zo -Zo- -Zp* -GA -Gd -GF -GF- -GH -Gh -GL -GL- -Gm- -GR -GR- -Gr
        -Gregcall* -GS -GS- -Gs* -GT -Gv -Gw -Gw- -GX -GX- -Gy -Gy- -Gz -J -X -u -Y- -RTC* -sdl -sdl- -bigobj
        -Brepro -Brepro- -utf-8 -source-charset:* -execution-charset:* -validate-charset* -arch:* -favor:*
        -tune:* -fp:* -fpcvt:* -guard:* -hotpatch -homeparams -JMC -JMC- -kernel -volatile:* -vd* -vm* -Qpar*
        -Qspectre* -Qvec* -Qfast_transcendentals -Qgather- -Qscatter- -QIntel-jcc-erratum -arm64EC -await*
        -constexpr:* -diagnostics:* -errorReport:* -external:W* -external:anglebrackets
        -external:templates* -experimental:external -experimental:deterministic -experimental:c11atomics
        -experimental:preprocessor -options:strict -ifcOutput*^ -analyze- -FC -FS -Fd* -Fd:*^ -Fp* -Fp:*^ -Fe*
        -Fe:*^ -showIncludes -showIncludes:user -showFilenames -showFilenames- -vctoolsdir*^ -vctoolsversion*^
        -winsdkdir*^ -winsdkversion*^ -winsysroot*^ -diasdkdir*^ --driver-mode=cl --rsp-quoting=windows -link
        -fastfail -feature:* -forceInterlockedFunctions* -jumptablerdata -presetPadding* -Ge -GZ -Gu -Gu-
        -QIfist -Qimprecise_fwaits -Qsafe_fp_loads -QIntel-jcc-erratum- -vlen* -volatileMetadata* -Yd -Yl*
        -F^ -Fm* -Fi* -experimental:module -experimental:module- -experimental:newLambdaProcessor""",
    ),
]

# /d1 and /d2 hand a switch to cl's front end or back end. Microsoft lists none, but hands them out as
# workarounds. Those that report or name a file say so.
_REPORTS = "PP|(?i:.*(?:report|summary|dump|log|file|path|time|stat|print|trace|pdb|pch|import|include))"
_PATTERNS = [
    Pattern(Effect.KEY, "-d1nodatetime"),
    Pattern(Effect.KEY, rf"-d[12](?!{_REPORTS})[\w+-]+(?::[\w+-]+)?"),
    *gnu.PATTERNS,
]

DRIVER = Table([*_FROM_CLANG, *_RULES], _PATTERNS, slashes=True)


def read(words: list[str]) -> list[Option]:
    """What follows /link is the linker's, and what follows -- are sources."""
    options = DRIVER.read(words, _is_source)
    for position, option in enumerate(options):
        if option.name in ("-link", "--"):
            before, rest = options[:position], words_of(options[position + 1 :])
            if option.name == "--" and len(rest) == 1:
                return [*before, Option(Effect.SOURCE, "", rest[0], ("--", *rest))]
            return [*before, option._replace(words=(*option.words, *rest))]
    return options


def pdb_format(options: list[Option]) -> str:
    """/Zi or /ZI, if that is the last word on debug information, or else ""."""
    formats = [option.name for option in options if option.name in ("-Z7", "-Zi", "-ZI")]
    return formats[-1] if formats and formats[-1] != "-Z7" else ""


def embed_debug_info(options: list[Option]) -> list[Option]:
    """/Zi and /ZI write to a PDB that many compiles share. /Z7 puts the same information in the object."""
    return [
        DRIVER.read([option.words[0][0] + "Z7"])[0] if option.name in ("-Zi", "-ZI") else option
        for option in options
    ]


def lift_dependency_options(options: list[Option]) -> list[Option]:
    """CMake asks clang-cl for a dependency file with -clang:-MD and the like, and Firefox with -Xclang."""
    lifted = []
    remaining = list(reversed(options))
    while remaining:
        option = remaining.pop()
        has_a_value = remaining and option.name == remaining[-1].name == "-Xclang"
        if has_a_value and option.value in _CLANGS_NAMES:
            value = remaining.pop()
            words = (*option.words, *value.words)
            lifted.append(Option(Effect.DEPENDENCIES, _CLANGS_NAMES[option.value], value.value, words))
            if option.value == "-dependency-file":  # Without -sys-header-deps, it lists no system header.
                lifted.append(Option(Effect.DEPENDENCIES, "-MMD", "", ()))
        elif option.name == "-clang:" or (option.name, option.value) == ("-Xclang", "-MP"):
            inner = gnu.DRIVER.read([option.value])[0]
            lifted.append(
                inner._replace(words=option.words) if inner.effect is Effect.DEPENDENCIES else option
            )
        else:
            lifted.append(option)
    return lifted


def _is_source(word: str) -> bool:
    """Off Windows, an absolute path looks like an option."""
    is_option = word.startswith(("/D", "/F", "/Tc", "/Tp", "/clang:", "/Y"))
    return os.name != "nt" and word.lower().endswith(SOURCES) and "/" in word[1:] and not is_option

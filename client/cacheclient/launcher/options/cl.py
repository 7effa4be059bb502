"""The options of cl and clang-cl. They are written here with a dash, and may be given with a slash."""

from __future__ import annotations

import os

from cacheclient.launcher.options import gnu
from cacheclient.launcher.options.table import Effect, Option, Rule, Table, words_of

SOURCES = (".c", ".cc", ".cpp", ".cxx")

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
    Rule(Effect.FORCED_INCLUDE, "-FI*^"),
    Rule(Effect.WARNING, "-W* -w -wd* -we* -wo* -w1* -w2* -w3* -w4*"),
    Rule(Effect.DEBUG, "-Z7"),
    Rule(Effect.PREFIX_MAP, "-d1trimfile:* -pathmap:*"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-clang:*", "driver"),
    Rule(Effect.NOT_A_COMPILE, "-E -EP -P -Zs -? -help -HELP -v -###"),
    Rule(Effect.PRECOMPILED, "-Yc* -Yu*"),
    Rule(Effect.REFUSED, "-Zi -ZI", "a shared PDB (/Zi or /ZI)"),
    Rule(
        Effect.REFUSED,
        """-interface -internalPartition -exportHeader -reference*^ -headerUnit*^ -ifc* -stdIfcDir*^
        -experimental:module -scanDependencies*^ -translateInclude""",
        gnu.MODULES,
    ),
    Rule(
        Effect.REFUSED,
        """-FA* -Fa* -FR* -Fr* -Fx -FU*^ -AI*^ -doc* -analyze* -sourceDependencies*^ -experimental:log*^ -clr*
        -ZW* -Gm -Bt* -Bv -d1* -d2* -C -link -- -external:env:* -fastfail""",
    ),
    Rule(
        Effect.KEY,
        """-nologo -O* -openmp* -EH* -MD -MDd -MT -MTd -MP* -LD -LDd -std:* -permissive -permissive- -Zc:*
        -ZH:* -Za -Ze -Zf -Zl -Zm* -Zo -Zo- -Zp* -GA -Gd -GF -GF- -GH -Gh -GL -GL- -Gm- -GR -GR- -Gr
        -Gregcall* -GS -GS- -Gs* -GT -Gv -Gw -Gw- -GX -GX- -Gy -Gy- -Gz -J -X -u -Y- -RTC* -sdl -sdl- -bigobj
        -Brepro -Brepro- -utf-8 -source-charset:* -execution-charset:* -validate-charset* -arch:* -favor:*
        -tune:* -fp:* -fpcvt:* -guard:* -hotpatch -homeparams -JMC -JMC- -kernel -volatile:* -vd* -vm* -Qpar*
        -Qspectre* -Qvec* -Qfast_transcendentals -Qgather- -Qscatter- -QIntel-jcc-erratum -arm64EC -await*
        -cgthreads* -constexpr:* -diagnostics:* -errorReport:* -external:W* -external:anglebrackets
        -external:templates* -experimental:external -experimental:deterministic -experimental:c11atomics
        -experimental:preprocessor -options:strict -ifcOutput*^ -analyze- -FC -FS -Fd* -Fd:*^ -Fp* -Fp:*^ -Fe*
        -Fe:*^ -showIncludes -showIncludes:user -showFilenames -showFilenames- -d2FH4 -d2FH4- -d2SSAOptimizer-
        -d2ReducedOptimizeHugeFunctions -d2archSSE42 -d2Zi+ -d1nodatetime -vctoolsdir*^ -vctoolsversion*^
        -winsdkdir*^ -winsdkversion*^ -winsysroot*^ -diasdkdir*^ --driver-mode=cl""",
    ),
]

DRIVER = Table([*_FROM_CLANG, *_RULES], gnu.SWITCHES, slashes=True)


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


def embed_debug_info(options: list[Option]) -> list[Option]:
    """/Zi and /ZI write to a PDB that many compiles share. /Z7 puts the same information in the object."""
    return [
        DRIVER.read([option.words[0][0] + "Z7"])[0] if option.name in ("-Zi", "-ZI") else option
        for option in options
    ]


def lift_dependency_options(options: list[Option]) -> list[Option]:
    """CMake asks clang-cl for a dependency file with -clang:-MD and the like, each in one word."""
    lifted = []
    for option in options:
        inner = gnu.DRIVER.read([option.value])[0] if option.name == "-clang:" else option
        lifted.append(inner._replace(words=option.words) if inner.effect is Effect.DEPENDENCIES else option)
    return lifted


def _is_source(word: str) -> bool:
    """Off Windows, an absolute path looks like an option."""
    is_option = word.startswith(("/D", "/F", "/Tc", "/Tp", "/clang:", "/Y"))
    return os.name != "nt" and word.lower().endswith(SOURCES) and "/" in word[1:] and not is_option

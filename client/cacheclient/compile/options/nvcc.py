"""nvcc's options. Each has a short name with one dash and a long one with two."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.options import cl, gnu, quoting, steps
from cacheclient.compile.options.table import Effect, Option, Rule, Table, with_unknown_values

_OBJECT = ".obj" if os.name == "nt" else ".o"
_SHORT_NAMES: dict[str, str] = {}


def _rule(effect: Effect, names: str, detail: str = "") -> Rule:
    """Each of `names` is `short,long`, or one name that is both. A final = says that it takes a value."""
    spellings = []
    for entry in names.split():
        short, _, long = entry.rstrip("=").partition(",")
        for name in ("-" + short, "--" + (long or short)):
            _SHORT_NAMES[name] = "-" + short
            spellings.append(steps.with_values(name) if entry.endswith("=") else name)
    return Rule(effect, " ".join(spellings), detail)


_RULES = [
    _rule(Effect.MODE, "c,compile dc,device-c dw,device-w", _OBJECT),
    _rule(Effect.MODE, "ptx", ".ptx"),
    _rule(Effect.MODE, "cubin", ".cubin"),
    _rule(Effect.MODE, "fatbin", ".fatbin"),
    _rule(Effect.MODE, "optix-ir", ".optixir"),
    _rule(Effect.MODE, "ltoir", ".ltoir"),
    _rule(Effect.OUTPUT, "o,output-file="),
    _rule(Effect.LANGUAGE, "x="),
    _rule(
        Effect.DEPENDENCIES,
        """MD,generate-dependencies-with-compile MMD,generate-nonsystem-dependencies-with-compile
        MP,generate-dependency-targets MF,dependency-output= MT,dependency-target-name=""",
    ),
    _rule(Effect.DEFINE, "D,define-macro= U,undefine-macro="),
    Rule(Effect.DEFINE, "-D* -U*"),
    _rule(Effect.FOLDER, "I,include-path= isystem,system-include="),
    Rule(Effect.FOLDER, "-I*"),
    _rule(Effect.FORCED_INCLUDE, "include,pre-include="),
    _rule(Effect.PROGRAMS, "ccbin,compiler-bindir="),
    _rule(Effect.DEBUG, "g,debug G,device-debug lineinfo,generate-line-info"),
    _rule(Effect.SHOWS_PATHS, "sanitize= fdevice-sanitize= src-in-ptx,source-in-ptx"),
    _rule(Effect.INPUT, "apply-controls="),
    _rule(Effect.IDLE, "t,threads="),
    _rule(
        Effect.FOR_THE_LINKER,
        """l,library= L,library-path= Xlinker,linker-options= Xarchive,archive-options=
        Xnvlink,nvlink-options= Xnvprune,nvprune-options=""",
    ),
    Rule(Effect.FOR_THE_LINKER, "-l* -L*"),
    _rule(Effect.FOR_ANOTHER_PROGRAM, "Xcompiler,compiler-options=", "host"),
    _rule(Effect.FOR_ANOTHER_PROGRAM, "Xptxas,ptxas-options=", "ptxas"),
    _rule(Effect.FOR_ANOTHER_PROGRAM, "Xcudafe,cudafe-options=", "cudafe"),
    _rule(Effect.FOR_ANOTHER_PROGRAM, "Xfatbin,fatbin-options=", "fatbinary"),
    _rule(Effect.FOR_ANOTHER_PROGRAM, "Xcicc,cicc-options=", "cicc"),
    _rule(Effect.FOR_ANOTHER_PROGRAM, "Xtileiras,tileiras-options=", "tileiras"),
    _rule(
        Effect.NOT_A_COMPILE,
        """E,preprocess M,generate-dependencies MM,generate-nonsystem-dependencies cuda dlink,device-link
        dryrun clean,clean-targets h,help V,version code-ls,list-gpu-code
        arch-ls,list-gpu-arch fdevice-syntax-only""",
    ),
    _rule(
        Effect.REFUSED,
        """optf,options-file= keep save-temps time= fdevice-time-trace= odir,output-directory= v,verbose
        v2,verbose2 hls,host-linker-script=""",
    ),
    _rule(
        Effect.DOUBTED,
        """ldir,libdevice-directory= noprof,dont-use-profile idp,input-drive-prefix=
        ddp,dependency-drive-prefix= dp,drive-prefix= qpp-config= objtemp,objdir-as-tempdir""",
    ),
    _rule(
        Effect.KEY,
        """O,optimize= Ofc,Ofast-compile= dopt= std= m,machine= m64 arch,gpu-architecture= code,gpu-code=
        gencode,generate-code= rdc,relocatable-device-code= e,entries= maxrregcount= use_fast_math ftz=
        prec-div= prec-sqrt= fmad= extra-device-vectorization default-stream= pg,profile
        opt-info,optimization-info= dlto,dlink-time-opt lto gen-opt-lto ftemplate-backtrace-limit=
        ftemplate-depth= noeh,no-exceptions nohdinitlist,no-host-device-initializer-list
        nohdmoveforward,no-host-device-move-forward expt-relaxed-constexpr extended-lambda
        expt-extended-lambda static-global-template-stub= device-entity-has-hidden-visibility=
        forward-unknown-to-host-compiler forward-unknown-to-host-linker forward-unknown-opts
        forward-slash-prefix-opts allow-unsupported-compiler use-local-env force-cl-env-setup
        split-compile= split-compile-extended= jobserver keep-dir= no-align-double
        nodlink,no-device-link keep-device-functions restrict ewp,extensible-whole-program w,disable-warnings
        Werror= Wreorder Wdefault-stream-launch Wmissing-launch-bounds Wext-lambda-captures-this
        Wno-deprecated-declarations Wno-deprecated-gpu-targets res-usage,resource-usage
        err-no,display-error-number no-err-no,no-display-error-number diag-error= diag-suppress= diag-warn=
        brief-diag,brief-diagnostics= no-compress compress-mode= astoolspatch,compile-as-tools-patch
        jtd,jump-table-density= reloc-ptx,relocatable-ptx device-stack-protector= frandom-seed= shared
        link lib run cudart= cudadevrt= arbin,archiver-binary= run-args= target-dir,target-directory=
        m32 dQ,version-ident=
        skip-ptx-semantics-check enable-tile tile-preview= tile-only simt-only stdlib= fmax-errors= prune
        fdevice-time-trace-granularity= Wconversion concat utf-8 safety-compat,safety-compatibility""",
    ),
    Rule(Effect.KEY, "-O0 -O1 -O2 -O3"),
    Rule(Effect.IDLE, " ".join(f"-t{digit}*" for digit in range(10))),
]

_DRIVER = Table(_RULES, slashes=os.name == "nt")
_LIST_ITEM = re.compile(r'(?:\\"|"[^"]*"|[^,])+' if os.name == "nt" else r'(?:\\.|"[^"]*"|[^,])+')


def read(words: list[str], words_in: Callable[[str], list[str]] | None = None) -> list[Option]:
    """Options get their short names. With `words_in`, options files give way to what they hold."""
    for _ in range(quoting.MAX_RESPONSE_FILES):
        options = [_named(option) for option in _DRIVER.read(words)]
        if not words_in or all(option.name != "-optf" for option in options):
            return options
        words = []
        for option in options:
            if option.name == "-optf":
                words += [word for path in option.value.split(",") for word in words_in(path)]
            else:
                words += option.words
        if len(words) > 100_000:
            break
    raise Uncacheable("nvcc options files that include each other")


def items(value: str) -> list[str]:
    """The items of a list with commas between them. On Windows, a backslash before a comma ends a folder."""
    found: list[str] = _LIST_ITEM.findall(value)
    return found if os.name == "nt" else [item.replace("\\,", ",") for item in found]


def words_for(program: str, options: list[Option]) -> list[str]:
    """What a program gets. nvcc joins a list's items with spaces, and a shell splits them again."""
    words = []
    for option in options:
        if option.detail == program and option.effect is Effect.FOR_ANOTHER_PROGRAM:
            text = " ".join(items(option.value))
            if os.name == "nt":
                words += quoting.split_for_cl(text[1:-1] if re.fullmatch('"[^"]*"', text) else text)
            else:
                words += quoting.split_for_gnu(os.fsencode(text))
    return words


def host_options(options: list[Option]) -> list[Option]:
    words = words_for("host", options)
    if os.name == "nt":
        return with_unknown_values(cl.read(words), lambda _: False)
    return gnu.read_for("driver", words)


def debug_format(options: list[Option]) -> str:
    """The option with which cl would write a PDB, or ""."""
    if os.name == "nt" and any(option.name == "-g" for option in options):
        return "-Zi"
    return cl.pdb_format(host_options(options))


def passed_on(options: list[Option]) -> list[Option]:
    """What the host compiler, ptxas and the other steps get, read by their tables."""
    host = host_options(options)
    inner = [*host, *gnu.passed_on(host)]
    for program in steps.TABLES:
        inner += gnu.read_for(program, words_for(program, options))
    return inner


def embed_debug_info(options: list[Option]) -> list[Option]:
    """Turns /Zi and /ZI into /Z7 for the host compiler. To nvcc.exe, -g means no more than /Zi."""
    rewritten = []
    for option in options:
        if option.name == "-g" and os.name == "nt":
            option = read(["-Xcompiler=-Z7"])[0]
        elif option.detail == "host":
            value = re.sub(r'(?<![^ ,"])([/-])Z[iI](?![^ ,"])', r"\1Z7", option.value)
            last = option.words[-1][: len(option.words[-1]) - len(option.value)] + value
            option = option._replace(value=value, words=(*option.words[:-1], last))
        rewritten.append(option)
    return rewritten


def _named(option: Option) -> Option:
    if option.effect is Effect.UNKNOWN:  # nvcc forwards it to the host compiler, or fails.
        return Option(Effect.FOR_ANOTHER_PROGRAM, option.name, option.words[0], option.words, "host")
    name = _SHORT_NAMES.get(option.name.rstrip("="), option.name)
    if re.fullmatch(r"-t\d", name):
        option, name = option._replace(value=name[2:] + option.value), "-t"
    if name == "-t" and not option.value.isdecimal():  # nvcc fails, and so must a job.
        option = option._replace(effect=Effect.KEY)
    return option._replace(name=name)

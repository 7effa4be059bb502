"""The options of gcc and clang, and of the programs that they pass options on to."""

from __future__ import annotations

from cacheclient.launcher.options.table import Effect, Option, Rule, Table

MODULES = "C++ modules"

RULES = [
    Rule(Effect.MODE, "-c", ".o"),
    Rule(Effect.MODE, "-S", ".s"),
    Rule(Effect.OUTPUT, "-o*^"),
    Rule(Effect.LANGUAGE, "-x*^"),
    Rule(Effect.DEPENDENCIES, "-MD -MMD -MP -MF*^ -MT*^ -MQ*^ -Wp,-MD,* -Wp,-MMD,*"),
    Rule(Effect.DEFINE, "-D*^ -U*^"),
    Rule(Effect.FOLDER, "-I*^ -isystem*^ -iquote*^ -idirafter*^"),
    Rule(Effect.FORCED_INCLUDE, "-include*^ -imacros*^ --include=* --imacros=* --include^ --imacros^"),
    Rule(Effect.WARNING, "-W*"),
    Rule(
        Effect.PROGRAMS, "-B*^ --cuda-path=* --rocm-path=* --hip-path=* --gcc-toolchain=* --gcc-install-dir=*"
    ),
    Rule(Effect.PREFIX_MAP, "-ffile-prefix-map=* -fmacro-prefix-map=*"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Wp,* -Xpreprocessor^", "preprocessor"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Wa,* -Xassembler^", "assembler"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Xclang^ -Xclang=*", "clang"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Xarch_host^ -Xarch_device^ -Xarch_x86_64^ -Xarch_arm64^", "driver"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-mllvm^ -mllvm=*", "llvm"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Xcuda-ptxas^", "ptxas"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Xcuda-fatbinary^", "fatbinary"),
    Rule(
        Effect.DEBUG,
        """-g -g1 -g2 -ggdb -ggdb1 -ggdb2 -gdwarf -gdwarf-* -gline-tables-only -gline-directives-only -gmlt
        -glldb -gsce -gdbx -gfull -gused -gbtf -gctf -gtoggle -gstabs -gstabs+
        --cuda-noopt-device-debug""",
    ),
    Rule(
        Effect.RECORDS_OPTIONS,
        """-g3 -ggdb3 -gcodeview -fdebug-macro -grecord-gcc-switches -grecord-command-line
        -frecord-gcc-switches""",
    ),
    Rule(Effect.SHOWS_PATHS, "-fsanitize=* -funique-internal-linkage-names -fdiagnostics-absolute-paths"),
    Rule(
        Effect.INPUT,
        """-fplugin=* -fpass-plugin=* -specs=* --specs=* -specs^ --specs^ --config=* --config^
        -fsanitize-blacklist=* -fsanitize-ignorelist=* -fsanitize-system-ignorelist=*
        -fsanitize-coverage-allowlist=* -fsanitize-coverage-ignorelist=* -frandomize-layout-seed-file=*
        -fxray-attr-list=* -fxray-always-instrument=* -fxray-never-instrument=* -fembed-offload-object=*
        -fbasic-block-sections=list=* --warning-suppression-mappings=* --ptxas-path=*""",
    ),
    Rule(
        Effect.PROFILE,
        """-fprofile-use=* -fprofile-instr-use=* -fprofile-sample-use=* -fauto-profile=* -fprofile-list=*
        -fprofile-remapping-file=* -fmemory-profile-use=*""",
    ),
    Rule(
        Effect.LOCATED,
        """-fprofile-arcs -fprofile-generate -fprofile-generate=* -fprofile-instr-generate
        -fprofile-instr-generate=* -fcs-profile-generate -fcs-profile-generate=* -fcoverage-mapping
        -fcoverage-mcdc -fcondition-coverage -gsplit-dwarf=single""",
    ),
    Rule(Effect.SIDE_OUTPUT, "--coverage -coverage -ftest-coverage", ".gcno"),
    Rule(Effect.SIDE_OUTPUT, "-gsplit-dwarf -gsplit-dwarf=split", ".dwo"),
    Rule(Effect.SIDE_OUTPUT, "-fstack-usage", ".su"),
    Rule(Effect.SIDE_OUTPUT, "-fcallgraph-info -fcallgraph-info=*", ".ci"),
    Rule(
        Effect.NOT_A_COMPILE,
        # CMake learns this machine's folders from -v.
        """- -E -M -MM -v --verbose -### --version --help* -help --target-help -fsyntax-only -dumpversion
        -dumpfullversion -dumpmachine -dumpspecs -print-* --print-* -ccc-print-* -fdriver-only""",
    ),
    Rule(Effect.PRECOMPILED, "-include-pch^"),
    Rule(Effect.REFUSED, "-fpch-preprocess -fpch-deps"),
    Rule(
        Effect.REFUSED,
        """-fmodules* -fmodule-* -fcxx-modules -fprebuilt-* -fimplicit-module* -fbuiltin-module-map -fdeps-*
        -gmodules --precompile""",
        MODULES,
    ),
    # Each reads or writes a file that the launcher cannot name, prints what differs from run to run, or
    # hides the headers. The second group is how clang's driver spells such options to its compiler.
    Rule(
        Effect.REFUSED,
        """-save-temps* --save-temps* -save-stats* --save-stats* -fdump-* -fopt-info*
        -fsave-optimization-record* -foptimization-record-* -ftime-trace* -ftime-report* -fmem-report*
        -fproc-stat-report* -fcompare-debug* -fprofile-use -fprofile-instr-use -fprofile-sample-use
        -fauto-profile -fbranch-probabilities -fprofile-note=* -fthinlto-index=* -fthin-link-bitcode=*
        -fdiagnostics-format=json-file -fdiagnostics-format=sarif-file -aux-info*^ -MJ*^ -MG -MV
        --serialize-diagnostics^ -serialize-diagnostics^ -dumpbase^ -dumpdir^ -wrapper^ -ivfsoverlay*^
        -vfsoverlay*^ --vfsoverlay*^ -working-directory*^ -remap -I- -P -C -CC -traditional* --traditional*
        -fpreprocessed -fdirectives-only -frewrite-* -frecord-command-line -fembed-bitcode* -gembed-source
        -fapinotes* -fstats -fcreate-profile -fself-test=* -fwpa* -fltrans* -fvtv-* -fvtable-verify=* -fgimple
        -fminimize-whitespace -fkeep-system-includes -fdebug-cpp -module-* -migrate*
        -mzos-* -objcmt-* -object* -offload* --analyze

        -opt-record-file^ -dependency-file^ -dependency-dot^ -header-include-file^ -serialize-diagnostic-file^
        -diagnostic-log-file^ -stats-file=* -gen-cdb-fragment-path^ -index-store-path^ -analyze""",
    ),
    Rule(
        Effect.KEY,
        """-O* -std=* --std=* --std^ -ansi --ansi -pedantic -pedantic-errors --pedantic --pedantic-errors
        -no-pedantic -w -pipe --pipe -pthread -pthreads -no-pthread -p -pg -undef -trigraphs -H -R* -m*
        -nostdinc -nostdinc++ -nostdlibinc -nobuiltininc -ibuiltininc -stdlib=* --stdlib=* -stdlib++-isystem*^
        --sysroot=* --sysroot^ -isysroot*^ -iprefix*^ -iwithprefix*^ -iwithprefixbefore*^ -iwithsysroot*^
        -imultilib^ -imultiarch^ -cxx-isystem*^ -iframework*^ -F*^ -iplugindir=* -resource-dir=*
        -resource-dir^ --system-header-prefix=* --no-system-header-prefix=* -no-canonical-prefixes
        -canonical-prefixes --no-default-config --target=* -target^ -arch^ --driver-mode=gcc --driver-mode=g++
        --param=* --param^ -Qunused-arguments -Qn -Qy --start-no-unused-arguments --end-no-unused-arguments
        -emit-llvm -integrated-as -no-integrated-as -ObjC -ObjC++ -G*^ -EB -EL

        -g0 -ggdb0 -gz -gz=* -gno-* -gdwarf32 -gdwarf64 -gcolumn-info -gstrict-dwarf -gpubnames -ggnu-pubnames
        -gsimple-template-names -gtemplate-alias -gomit-unreferenced-methods -gcodeview-ghash -ginline-*
        -gas-* -gdescribe-dies -gstatement-frontiers -gvariable-location-views*
        -ginternal-reset-location-views

        -l*^ -L*^ -Wl,* -Xlinker^ -z^ -u^ -s -static -static-* -shared -shared-* -pie -no-pie -rdynamic
        -nostdlib -nostdlib++ -nostartfiles -nodefaultlibs -nolibc -rtlib=* --rtlib=* -unwindlib=*
        --unwindlib=* --ld-path=* -framework^

        --cuda-gpu-arch=* --no-cuda-gpu-arch=* --offload-arch=* --no-offload-arch=* --cuda-host-only
        --cuda-device-only --cuda-compile-host-device --offload-host-only --offload-device-only
        --cuda-include-ptx=* --no-cuda-include-ptx=* --no-cuda-version-check --cuda-path-ignore-env
        --cuda-feature=* -fuse-cuid=* -cuid=* --gpu-bundle-output --no-gpu-bundle-output
        --offload-compress --no-offload-compress --offload-new-driver --no-offload-new-driver
        --gpu-max-threads-per-block=* --hip-device-lib-path=* --rocm-device-lib-path=* --hip-version=*
        --hip-link -nocudainc -nocudalib -nogpuinc -nogpulib -nohipwrapperinc -no-hip-rt

        -fno-* -fabi-version=* -fabi-compat-version=* -falign-* -fanalyzer-* -fbasic-block-sections=*
        -fbinutils-version=* -fbracket-depth=* -fc++-abi=* -fcall-saved-* -fcall-used-* -fcf-protection=*
        -fchecking=* -fclang-abi-compat=* -fcomplex-arithmetic=* -fconcepts-* -fconstexpr-*
        -fcoverage-compilation-dir=* -fcoverage-prefix-map=* -fcrash-diagnostics-dir=*
        -fdebug-compilation-dir=* -fdebug-compilation-dir^ -fdebug-default-version=*
        -fdebug-info-for-profiling -fdebug-prefix-map=* -fdenormal-fp-math=* -fdiagnostics-color=*
        -fdiagnostics-column-* -fdiagnostics-escape-format=* -fdiagnostics-format=text
        -fdiagnostics-format=clang -fdiagnostics-format=msvc -fdiagnostics-format=vi
        -fdiagnostics-plain-output -fdiagnostics-show-* -fdiagnostics-urls=* -fdiagnostics-fixit-info
        -fdiagnostics-print-source-range-info -femit-all-decls -femit-class-debug-always -femit-struct-debug-*
        -ferror-limit=* -fexcess-precision=* -fexec-charset=* -ffile-compilation-dir=* -ffile-reproducible
        -ffixed-* -ffp-* -fforce-emit-vtables -fgnuc-version=* -fgpu-default-stream=* -finline-limit=*
        -finline-max-stacksize=* -finput-charset=UTF-8 -finput-charset=utf-8 -finstrument-functions-exclude-*
        -fipa-profile -fira-* -flarge-source-files -flax-vector-conversions=* -flifetime-dse=*
        -flive-patching=* -flto=* -flto-partition=* -flto-compression-level=* -flto-jobs=*
        -fmacro-backtrace-limit=* -fmax-* -fmessage-length=* -fms-* -fmsc-version=* -fnew-alignment=*
        -faligned-new=* -fobjc-* -fopenmp=* -fopenmp-version=* -foperator-arrow-depth=* -fpack-struct=*
        -fpatchable-function-entry=* -fpch-instantiate-templates -fplugin-arg-* -fprofile-abs-path
        -fprofile-correction -fprofile-dir=* -fprofile-exclude-files=* -fprofile-filter-files=*
        -fprofile-partial-training -fprofile-prefix-* -fprofile-update=* -fprofile-values -frandom-seed=*
        -frandomize-layout-seed=* -freorder-blocks-algorithm=* -fsanitize-* -fshow-overloads=*
        -fsimd-cost-model=* -fspell-checking-limit=* -fstack-check=* -fstack-reuse=* -fstrict-flex-arrays=*
        -fstrong-eval-order=* -ftabstop=* -ftemplate-* -ftls-model=* -ftracer -ftrack-macro-expansion=*
        -ftrap-function=* -ftree-parallelize-loops=* -ftree-vectorizer-verbose=* -ftrivial-auto-var-init*
        -fuse-ld=* -fuse-linker-plugin -fveclib=* -fvect-cost-model=* -fvisibility* -fwide-exec-charset=*
        -fxray-instruction-threshold=* -fzero-call-used-regs=* -fzero-init-padding-bits=* -fcaller-saves
        -fsplit-paths -fuse-line-directives -fisolate-erroneous-paths-* -fprintf-return-value -fbuiltin-printf
        -fsched-critical-path-heuristic -fsched-stalled-insns* -fasan-shadow-offset=* -fsso-struct=*
        -fdiagnostics-path-format=* -fstack-limit-* -fprofile-reproducible=* -fcaret-diagnostics-max-lines=*
        -fcrash-diagnostics=*""",
    ),
]

# A switch of code generation has no value. One whose name speaks of files needs a rule of its own.
_SPEAKS_OF_FILES = (
    "dump|report|record|save|stats|trace|usage|info|profile|coverage|plugin|pch|module|output|file|emit|"
    "embed|include|import|path|database|index|sarif|json|help|list|print|debug-pass|repo|xref"
)
SWITCHES = rf"-f(?!.*(?:{_SPEAKS_OF_FILES}))[\w+-]+"

DRIVER = Table(RULES, SWITCHES)

_CLANG = [
    Rule(Effect.INPUT, "-load^ -mlink-builtin-bitcode^ -mlink-bitcode-file^"),
    Rule(Effect.PROFILE, "-fprofile-instrument-use-path=*"),
    Rule(Effect.DEBUG, "-debug-info-kind=*"),
    Rule(Effect.LOCATED, "-coverage-data-file* -fprofile-instrument=*"),
    Rule(Effect.SIDE_OUTPUT, "-coverage-notes-file*", ".gcno"),
    Rule(Effect.SIDE_OUTPUT, "-split-dwarf-output^", ".dwo"),
    Rule(Effect.SIDE_OUTPUT, "-stack-usage-file^", ".su"),
    Rule(
        Effect.KEY,
        """-target-feature^ -target-cpu^ -target-abi^ -emit-pch -disable-O0-optnone -disable-llvm-passes
        -no-opaque-pointers -opaque-pointers -std^ -stack-protector^ -ferror-limit^
        -fdebug-compilation-dir^ -mrelocation-model^ -mframe-pointer=*""",
    ),
]
CLANG = Table([*RULES, *_CLANG], SWITCHES)

_ASSEMBLER = Table(
    [
        Rule(Effect.FOLDER, "-I*^"),
        Rule(Effect.DEBUG, "-g --gen-debug --gdwarf* -gdwarf* --gstabs*"),
        Rule(Effect.REFUSED, "-a* --MD^ -MD^ --MD=* -o*^ --statistics --dump-config"),
        Rule(
            Effect.KEY,
            """-m* -O* -W -w -L -EB -EL --32 --64 --x32 --defsym^ --defsym=* -defsym^ --noexecstack
            --execstack --fatal-warnings --no-warn --warn --divide --compress-debug-sections*
            --nocompress-debug-sections -compress-debug-sections* --debug-prefix-map^ --debug-prefix-map=*
            --generate-missing-build-notes=* --gsframe --keep-locals --no-pad-sections --size-check=*
            --elf-stt-common=* --crel --allow-experimental-crel""",
        ),
    ]
)

_LLVM = Table(
    [
        Rule(
            Effect.KEY,
            """-inline-threshold=* -inlinehint-threshold=* -unroll-threshold=* -x86-asm-syntax=* -polly
            -amdgpu-early-inline-all* -amdgpu-function-calls* -instcombine-lower-dbg-declare=*
            -asan-use-private-alias=* -asan-stack=* -asan-globals=* -enable-misched* -align-all-*""",
        )
    ]
)


def with_values(names: str) -> str:
    """NVIDIA's programs take a value after = or as the next word."""
    return " ".join(f"{name}^ {name}=*" for name in names.split())


_PTXAS = Table(
    [
        Rule(Effect.DEBUG, "-g --device-debug -lineinfo --generate-line-info"),
        Rule(
            Effect.KEY,
            """-O* -w --disable-warnings -Werror --warning-as-error -warn-* --warn-* -suppress-* --suppress-*
            -v --verbose -c --compile-only -no-bb-merge --dont-merge-basicblocks -ret-end --return-at-end
            -disable-optimizer-consts --disable-optimizer-constants -preserve-relocs --preserve-relocs
            -sp-bounds-check --sp-bounds-check -ewp --extensible-whole-program """
            + with_values(
                """--opt-level -dlcm --def-load-cache -dscm --def-store-cache -flcm --force-load-cache -fscm
                --force-store-cache -maxrregcount --maxrregcount -fmad --fmad -maxntid --maxntid
                -minnctapersm --minnctapersm -regUsageLevel --register-usage-level -split-compile
                --split-compile -allow-expensive-optimizations --allow-expensive-optimizations"""
            ),
        ),
    ]
)

_FATBINARY = Table([Rule(Effect.KEY, "-compress* --compress* -no-asm --no-asm")])

_CUDAFE = Table(
    [
        Rule(
            Effect.KEY,
            "--display_error_number --no_display_error_number --promote_warnings --no_warnings -w --remarks "
            + with_values("--diag_suppress --diag_error --diag_warning --diag_remark --error_limit")
            + " "
            + with_values("--pending_instantiations"),
        )
    ]
)

PROGRAMS = {
    "driver": DRIVER,
    "preprocessor": DRIVER,
    "clang": CLANG,
    "assembler": _ASSEMBLER,
    "llvm": _LLVM,
    "ptxas": _PTXAS,
    "fatbinary": _FATBINARY,
    "cudafe": _CUDAFE,
    "cicc": Table([Rule(Effect.KEY, "-O0 -O1 -O2 -O3")]),
}


def passed_on(options: list[Option]) -> list[Option]:
    """What -Wp, -Wa, -Xclang and their like hand to other programs, read by those programs' tables."""
    words: dict[str, list[str]] = {}
    for option in options:
        if option.effect is Effect.FOR_ANOTHER_PROGRAM:
            parts = option.value.split(",") if option.name.endswith(",") else [option.value]
            words.setdefault(option.detail, []).extend(parts)
    inner = [option for program, given in words.items() for option in PROGRAMS[program].read(given)]
    return [*inner, *passed_on(inner)] if inner else []

"""The options of gcc and clang."""

from __future__ import annotations

from cacheclient.compile.options import llvm, steps
from cacheclient.compile.options.table import Effect, Option, Pattern, Rule, Table, with_unknown_values

MODULES = "C++ modules"

RULES = [
    Rule(Effect.MODE, "-c", ".o"),
    Rule(Effect.MODE, "-S", ".s"),
    Rule(Effect.OUTPUT, "-o*^"),
    Rule(Effect.LANGUAGE, "-x*^"),
    Rule(
        Effect.DEPENDENCIES,
        "-MD -MMD -MP -MF*^ -MT*^ -MQ*^ -Wp,-MD,* -Wp,-MMD,* -Wp,-MT,* -Wp,-MQ,* -Wp,-MP",
    ),
    Rule(Effect.DEFINE, "-D*^ -U*^ --define-macro=* --define-macro^ --undefine-macro=* --undefine-macro^"),
    Rule(Effect.FOLDER, "-I*^ -isystem*^ -iquote*^ -idirafter*^ --include-directory=* --include-directory^"),
    Rule(Effect.FORCED_INCLUDE, "-include*^ -imacros*^ --include=* --imacros=* --include^ --imacros^"),
    Rule(Effect.WARNING, "-W*"),
    Rule(
        Effect.PROGRAMS,
        """-B*^ --cuda-path=* --rocm-path=* --hip-path=* --gcc-toolchain=* -gcc-toolchain^ --gcc-install-dir=*
        -ccc-install-dir^""",
    ),
    Rule(Effect.PREFIX_MAP, "-ffile-prefix-map=* -fmacro-prefix-map=*"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Wp,* -Xpreprocessor^", "preprocessor"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Wa,* -Xassembler^", "assembler"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Xclang^ -Xclang=*", "clang"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Xarch_&", "driver"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-mllvm^ -mllvm=*", "llvm"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Xcuda-ptxas^", "ptxas"),
    Rule(Effect.FOR_ANOTHER_PROGRAM, "-Xcuda-fatbinary^", "fatbinary"),
    Rule(
        Effect.DEBUG,
        """-g -g1 -g2 -ggdb -ggdb1 -ggdb2 -gdwarf -gdwarf-* -gline-tables-only -gline-directives-only -gmlt
        -glldb -gsce -gdbx -gfull -gused -gbtf -gctf -gtoggle -gstabs -gstabs+
        --cuda-noopt-device-debug -gembed-source --debug""",
    ),
    Rule(
        Effect.RECORDS_OPTIONS,
        """-g3 -ggdb3 -gcodeview -fdebug-macro -grecord-gcc-switches -grecord-command-line
        -frecord-gcc-switches -frecord-command-line -gcodeview-command-line""",
    ),
    Rule(Effect.SHOWS_PATHS, "-fsanitize=* -funique-internal-linkage-names -fdiagnostics-absolute-paths"),
    Rule(
        Effect.INPUT,
        """-fplugin=* -fpass-plugin=* -specs=* --specs=* -specs^ --specs^ --config=* --config^
        -fsanitize-blacklist=* -fsanitize-ignorelist=* -fsanitize-system-ignorelist=*
        -fsanitize-coverage-allowlist=* -fsanitize-coverage-ignorelist=* -frandomize-layout-seed-file=*
        -fxray-attr-list=* -fxray-always-instrument=* -fxray-never-instrument=* -fembed-offload-object=*
        -fbasic-block-sections=list=* --warning-suppression-mappings=* --ptxas-path=*
        -fexperimental-sanitize-metadata-ignorelist=* --gpu-instrument-lib=*""",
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
        -fcoverage-mcdc -fcondition-coverage -fpath-coverage -gsplit-dwarf=single -fmemory-profile
        -fmemory-profile=*""",
    ),
    Rule(Effect.SIDE_OUTPUT, "--coverage -coverage -ftest-coverage", ".gcno"),
    Rule(Effect.SIDE_OUTPUT, "-gsplit-dwarf -gsplit-dwarf=split", ".dwo"),
    Rule(Effect.SIDE_OUTPUT, "-fstack-usage", ".su"),
    Rule(Effect.SIDE_OUTPUT, "-fcallgraph-info -fcallgraph-info=*", ".ci"),
    Rule(Effect.NAMED_OUTPUT, "-MJ*^ --serialize-diagnostics^ -serialize-diagnostics^"),
    Rule(
        Effect.NOT_A_COMPILE,
        """-E -M -MM -### --version --help* -help --target-help -fsyntax-only -dumpversion
        -dumpfullversion -dumpmachine -dumpspecs -print-* --print-* -ccc-print-* -fdriver-only""",
    ),
    Rule(Effect.PRECOMPILED, "-include-pch^"),
    Rule(Effect.MODULES, "-fmodules -fmodules-ts -fmodule-mapper=*"),
    Rule(Effect.DEBUG_MAP, "-fdebug-prefix-map=*"),
    Rule(Effect.FOR_THE_LINKER, "-l*^ -L*^ -Wl,* -Xlinker^"),
    Rule(
        Effect.REFUSED,
        """-fmodules-* -fmodule-* -fprebuilt-* -fimplicit-module* -fbuiltin-module-map -fdeps-file=*
        -fdeps-target=* -gmodules --precompile""",
        MODULES,
    ),
    # Each reads or writes a file that the launcher cannot name, or hides the headers. CMake learns this
    # machine's folders from -v. The second group is how clang's driver spells such options to its compiler.
    Rule(
        Effect.REFUSED,
        """-v --verbose -save-temps* --save-temps* -save-stats* --save-stats* -fdump-*
        -fsave-optimization-record* -foptimization-record-* -ftime-trace* -fproc-stat-report=*
        -fprofile-use -fprofile-instr-use -fprofile-sample-use -fauto-profile -fbranch-probabilities
        -fprofile-note=* -fthinlto-index=* -fthin-link-bitcode=* -fdiagnostics-format=json-file
        -fdiagnostics-format=sarif-file -fdiagnostics-add-output=* -fdiagnostics-set-output=* -aux-info*^ -MG
        -MV -dumpbase^ -dumpdir^ -ivfsoverlay*^ -vfsoverlay*^ --vfsoverlay*^ -working-directory*^ -remap -I-
        -fpch-deps -fpreprocessed -fdirectives-only -frewrite-* -fapinotes* -fcreate-profile -fself-test=*
        -fwpa* -fltrans* -fvtv-* -fvtable-verify=* -fkeep-system-includes -module-* -migrate* -mzos-*
        -objcmt-* -object* -offload* --analyze -dM -fdepfile-entry=*

        -opt-record-file^ -dependency-file^ -dependency-dot^ -header-include-file^ -serialize-diagnostic-file^
        -diagnostic-log-file^ -stats-file=* -gen-cdb-fragment-path^ -index-store-path^ -analyze""",
    ),
    # They print times, change the preprocessed text, or compile in passes that may read different headers.
    Rule(
        Effect.DOUBTED,
        """-ftime-report* -fmem-report* -fproc-stat-report -fstats -fcompare-debug* -wrapper^ -P -C -CC
        -traditional* --traditional* -fembed-bitcode* -fgimple -fminimize-whitespace -fdebug-cpp
        -finput-charset=* -fopenmp-targets=* -fsycl -fsycl-targets=* -fcxx-modules""",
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

        -z^ -u^ -s -static -static-* -shared -shared-* -pie -no-pie -rdynamic
        -nostdlib -nostdlib++ -nostartfiles -nodefaultlibs -nolibc -rtlib=* --rtlib=* -unwindlib=*
        --unwindlib=* --ld-path=* -framework^ --shared --static -rpath^ -undefined^ -T*^

        --cuda-gpu-arch=* --no-cuda-gpu-arch=* --offload-arch=* --no-offload-arch=* --cuda-host-only
        --cuda-device-only --cuda-compile-host-device --offload-host-only --offload-device-only
        --cuda-include-ptx=* --no-cuda-include-ptx=* --no-cuda-version-check --cuda-path-ignore-env
        --cuda-feature=* -fuse-cuid=* -cuid=* --gpu-bundle-output --no-gpu-bundle-output
        --offload-compress --no-offload-compress --offload-new-driver --no-offload-new-driver
        --gpu-max-threads-per-block=* --hip-device-lib-path=* --rocm-device-lib-path=* --hip-version=*
        --hip-link -nocudainc -nocudalib -nogpuinc -nogpulib -nohipwrapperinc -no-hip-rt
        --offload-host-device --offload-compression-level=* --hip-device-lib=* --amdgpu-target=*
        --hipcc-func-supp --hipcc-no-func-supp
        --no-cuda-noopt-device-debug --gpu-use-aux-triple-only -Xoffload-linker&

        --no-pedantic --trigraphs --gcc-triple=* --rsp-quoting=posix -darwin-target-variant^ -pass-exit-codes
        -fpch-preprocess -fpch-codegen -fpch-debuginfo -fpch-validate-input-files-content -fdeps-format=*
        -fprofile-sample-accurate -fauto-profile-accurate -fsample-profile-use-profi -fshow-skipped-includes
        -fprofile-reorder-functions -fprofile-function-groups=* -fprofile-selected-function-group=*
        -femit-dwarf-unwind=* -femit-compact-unwind-non-canonical -fstruct-path-tbaa -fauto-import
        -fsafe-buffer-usage-suggestions -fintegrated-objemitter -fxray-always-emit-* -fxray-function-index
        -fptrauth-* -frtlib-add-rpath -fdiagnostics-format=json -fdiagnostics-format=json-stderr
        -fdiagnostics-format=sarif -fdiagnostics-format=sarif-stderr -fdiagnostics-parseable-fixits
        -finput-charset=utf8 -finput-charset=UTF8 -fworking-directory -freport-bug -isystem-after*^ --optimize
        --optimize=* -gkey-instructions -gstructor-decl-linkage-names

        -fno-* -fabi-version=* -fabi-compat-version=* -falign-* -fanalyzer-* -fbasic-block-sections=*
        -fbinutils-version=* -fbracket-depth=* -fc++-abi=* -fcall-saved-* -fcall-used-* -fcf-protection=*
        -fchecking=* -fclang-abi-compat=* -fcomplex-arithmetic=* -fconcepts-* -fconstexpr-*
        -fcoverage-compilation-dir=* -fcoverage-prefix-map=*
        -fdebug-compilation-dir=* -fdebug-compilation-dir^ -fdebug-default-version=*
        -fdebug-info-for-profiling -fdenormal-fp-math=* -fdiagnostics-color=*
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
        -fsplit-paths -fuse-line-directives -fisolate-erroneous-paths-* -fprintf-return-value -fbuiltin-*
        -fsched-critical-path-heuristic -fsched-stalled-insns* -fasan-shadow-offset=* -fsso-struct=*
        -fdiagnostics-path-format=* -fstack-limit-* -fprofile-reproducible=* -fcaret-diagnostics-max-lines=*
        -fcrash-diagnostics=* -fcrash-diagnostics-dir=* -parallel-jobs=* --offload-jobs=*""",
    ),
]

_SPEAKS_OF_FILES = (
    "dump|report|record|save|stats|trace|usage|info|profile|coverage|plugin|pch|module|output|file|emit|"
    "embed|include|import|path|database|index|sarif|json|help|list|print|debug-pass|repo|xref|-dir|cache|"
    "incremental|-verbose"
)
PATTERNS = [
    Pattern(Effect.KEY, r"-fopt-info[a-z-]*(?:=stdout|=stderr)?"),
    Pattern(Effect.REFUSED, r"-fopt-info.*"),
    # A switch of code generation has no path for a value. One that speaks of files needs a rule of its own.
    Pattern(Effect.KEY, rf"-f(?!.*(?:{_SPEAKS_OF_FILES}))[\w+-]+(?:=(?:[\w+,:=-]|(?<=\d)\.)*)?"),
]

DRIVER = Table(RULES, PATTERNS)

_CLANG = [
    Rule(Effect.INPUT, "-load^ -mlink-builtin-bitcode^ -mlink-bitcode-file^"),
    Rule(Effect.PROFILE, "-fprofile-instrument-use-path=*"),
    Rule(Effect.DEBUG, "-debug-info-kind=*"),
    Rule(Effect.RECORDS_OPTIONS, "-debug-info-macro"),
    Rule(Effect.REFUSED, "-fixit* -remap-file^ -foverride-record-layout=*"),
    Rule(Effect.LOCATED, "-coverage-data-file* -fprofile-instrument=*"),
    Rule(Effect.SIDE_OUTPUT, "-coverage-notes-file*", ".gcno"),
    Rule(Effect.SIDE_OUTPUT, "-split-dwarf-output^", ".dwo"),
    Rule(Effect.SIDE_OUTPUT, "-stack-usage-file^", ".su"),
    Rule(
        Effect.KEY,
        """-target-feature^ -target-cpu^ -target-abi^ -emit-pch -disable-O0-optnone -disable-llvm-passes
        -no-opaque-pointers -opaque-pointers -std^ -stack-protector^ -ferror-limit^
        -fdebug-compilation-dir^ -mrelocation-model^ -mframe-pointer=* -add-plugin^ -plugin-arg-&
        --dependent-lib=* --linker-option=* -triple^ -tune-cpu^ -aux-target-cpu^ -aux-target-feature^
        -default-function-attr^ -stack-protector-buffer-size^ -pic-level^ -pic-is-pie -cfguard
        -cfguard-no-checks -ehcontguard -disable-lifetime-markers -disable-llvm-verifier -disable-red-zone
        -disable-noundef-analysis -enable-noundef-analysis -no-enable-noundef-analysis -discard-value-names
        -new-struct-path-tbaa -no-struct-path-tbaa -pointer-tbaa -no-pointer-tbaa -relaxed-aliasing
        -vectorize-loops -vectorize-slp -no-implicit-float -debug-forward-template-params
        -clear-ast-before-backend -no-clear-ast-before-backend -coverage-version=* -vtordisp-mode=*
        -coverage-no-function-names-in-data -nostdsysteminc
        -fallow-pch-with-compiler-errors -fcuda-allow-variadic-functions""",
    ),
]
CLANG = Table([*RULES, *_CLANG], PATTERNS)

PROGRAMS = {"driver": DRIVER, "preprocessor": DRIVER, "clang": CLANG, "llvm": llvm.TABLE, **steps.TABLES}


def read_for(program: str, words: list[str]) -> list[Option]:
    """The options that a driver passes on. No source is among them."""
    words = llvm.with_values_joined(words) if program == "llvm" else words
    return with_unknown_values(PROGRAMS[program].read(words), lambda _: False)


def passed_on(options: list[Option]) -> list[Option]:
    """What -Wp, -Wa, -Xclang and their like hand to other programs, read by those programs' tables."""
    words: dict[str, list[str]] = {}
    for option in options:
        if option.effect is Effect.FOR_ANOTHER_PROGRAM:
            parts = option.value.split(",") if option.name.endswith(",") else [option.value]
            words.setdefault(option.detail, []).extend(parts)
    inner = [option for program, given in words.items() for option in read_for(program, given)]
    return [*inner, *passed_on(inner)] if inner else []

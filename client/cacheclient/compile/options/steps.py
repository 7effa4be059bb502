"""The options of the programs that a driver runs: the assembler, and those of NVIDIA's toolkit."""

from __future__ import annotations

from cacheclient.compile.options.table import Effect, Pattern, Rule, Table


def with_values(names: str) -> str:
    """NVIDIA's programs take a value after = or as the next word."""
    return " ".join(f"{name}^ {name}=*" for name in names.split())


_ASSEMBLER = Table(
    [
        Rule(Effect.FOLDER, "-I*^"),
        Rule(Effect.DEBUG, "-g --gen-debug --gdwarf* -gdwarf* --gstabs*"),
        Rule(Effect.REFUSED, "-a* --MD^ -MD^ --MD=* -o*^"),
        Rule(Effect.DOUBTED, "--statistics --dump-config --alternate"),
        Rule(
            Effect.KEY,
            """-m* -O* -W -w -L -EB -EL -KPIC -k --32 --64 --x32 -a32 -a64 --defsym^ --defsym=* -defsym^
            --noexecstack --execstack --fatal-warnings --no-warn --warn --divide --compress-debug-sections*
            --nocompress-debug-sections -compress-debug-sections* --debug-prefix-map^ --debug-prefix-map=*
            --generate-missing-build-notes=* --gsframe* --keep-locals --no-pad-sections --size-check=*
            --elf-stt-common=* --crel --allow-experimental-crel --no-info --reduce-memory-overheads
            --strip-local-absolute --traditional-format --sectname-subst --scfi=* --trap --break
            -fatal-warnings -fdebug-compilation-dir^ -isa=* -dsp -A* --undeclared-regs""",
        ),
    ]
)

_PTXAS = Table(
    [
        Rule(Effect.DEBUG, "-g --device-debug -lineinfo --generate-line-info"),
        Rule(Effect.SHOWS_PATHS, with_values("-sanitize --sanitize")),
        Rule(Effect.INPUT, with_values("-apply-controls --apply-controls")),
        Rule(Effect.REFUSED, with_values("-optf --options-file -o --output-file")),
        Rule(
            Effect.KEY,
            """-O* -O^ -w --disable-warnings -Werror --warning-as-error -warn-* --warn-* -suppress-*
            --suppress-* -v --verbose -c --compile-only -no-bb-merge --dont-merge-basicblocks -ret-end
            --return-at-end -disable-optimizer-consts --disable-optimizer-constants -preserve-relocs
            --preserve-relocs -sp-bounds-check --sp-bounds-check -ewp --extensible-whole-program -astoolspatch
            --compile-as-tools-patch -annotate --compiler-annotations -g-tmem-access-check
            --g-tensor-memory-access-check -gno-* --gno-* -legacy-bar-warp-wide-behavior
            --legacy-bar-warp-wide-behavior -make-errors-visible-at-exit --make-errors-visible-at-exit
            -opt-fp-atomics --optimize-float-atomics -override-directive-values --override-directive-values
            -jobserver --jobserver -abi=* """
            + with_values(
                """--opt-level -dlcm --def-load-cache -dscm --def-store-cache -flcm --force-load-cache -fscm
                --force-store-cache -maxrregcount --maxrregcount -fmad --fmad -maxntid --maxntid
                -minnctapersm --minnctapersm -regUsageLevel --register-usage-level -split-compile
                --split-compile -allow-expensive-optimizations --allow-expensive-optimizations -Ofc
                --Ofast-compile -func-maxrregcount --device-function-maxrregcount -device-stack-protector
                --device-stack-protector -enable-func-clone-sc --enable-func-clone-sc -e --entry -arch
                --gpu-name -pic --position-independent-code"""
            ),
        ),
    ]
)

_FATBINARY = Table(
    [
        Rule(
            Effect.KEY,
            "-compress* --compress* -no-asm --no-asm -concat --concat "
            + with_values("-compress-mode --compress-mode"),
        )
    ]
)

# NVIDIA lists none of cudafe++'s options. Those that builds pass choose which messages it prints.
_CUDAFE = Table(
    [
        Rule(
            Effect.KEY,
            "-w --remarks "
            + with_values(
                """--diag_suppress --diag_error --diag_warning --diag_remark --diag_once --error_limit
                --context_limit --pending_instantiations"""
            ),
        )
    ],
    [Pattern(Effect.KEY, r"--(?:no_)?\w*(?:warnings|diagnostics|error_number)")],
)

TABLES = {
    "assembler": _ASSEMBLER,
    "ptxas": _PTXAS,
    "fatbinary": _FATBINARY,
    "cudafe": _CUDAFE,
    "cicc": Table([Rule(Effect.KEY, "-O0 -O1 -O2 -O3")]),
    "tileiras": Table([Rule(Effect.KEY, "-O0 -O1 -O2 -O3")]),
}

"""The options that -mllvm passes on.

LLVM has about two thousand, they change with each release, and ROCm adds its own. So they are told apart by
rule: an option only tunes the code, unless a word of its name speaks of files or reports, or its value looks
like a path. The tests hold the rule against LLVM's own listing, which gives the type of each value.
"""

from __future__ import annotations

from cacheclient.compile.options.table import Effect, Pattern, Rule, Table

# With these a pass writes or reads a file of its own, or starts a program.
_OF_FILES = (
    "file filename files path dir directory dot export jscop replay plugin exec channel abilist workload "
    "view viewbfi viewer graph log"
)
# These print what may differ from run to run, such as times and addresses, or take a file's name as a word.
_OF_REPORTS = (
    "dump dumpafter print printing show stats time timers track report debug debugify help version output "
    "write summary list interactive import assembler mapping"
)


def _with_one_of(words: str) -> str:
    return rf"--?(?:[\w.]+-)*(?:{'|'.join(words.split())})(?:[-=].*)?"


_NUMBER = r"-?\d[\da-fx.]*"
# The last word of the name of a limit, which may well be one on paths or imports.
_LIMITS = (
    "threshold limit length cost cutoff cold hot multiplier factor scale offset granularity version origins"
)

TABLE = Table(
    [Rule(Effect.KEY, "-crash-diagnostics-dir=*")],  # Only a compile that fails writes there.
    [
        Pattern(Effect.KEY, rf"--?[\w-]+-(?:{'|'.join(_LIMITS.split())})={_NUMBER}"),
        Pattern(Effect.DOUBTED, _with_one_of(f"{_OF_FILES} {_OF_REPORTS}")),
        Pattern(Effect.KEY, rf"--?[\w.-]+(?:=(?:{_NUMBER}|[\w+,:-]*))?"),
    ],
)


def with_values_joined(words: list[str]) -> list[str]:
    """LLVM takes `-mllvm -name -mllvm value` for `-name=value`."""
    joined: list[str] = []
    for word in words:
        if joined and "=" not in joined[-1] and not word.startswith(("-", "@")):
            joined[-1] += "=" + word
        else:
            joined.append(word)
    return joined

"""A seeded walk through edits of sources, options, variables and tools, for gcc, clang and cl.

At each step the files, the messages and the status are the plain compiler's, and a state seen before hits.
"""

import os
import random

import pytest

from testbed.jobs import (
    PATH_MODES,
    script,
    write,
)
from tests.compilers import plain

SOURCE = """{padding}#include <v.h>
#include "local.h"
#if __has_include(<optional.h>)
int optional;
#endif
__asm__(".incbin \\"blob\\"");
const char date[] = {date}, text[] = TEXT;
int line = __LINE__, sum = V + LOCAL + FROM_FILE;
int f(int n) {{ char b[8]; b[n] = 1; {statement} return b[0]; }}
"""
GNU = {
    "options": [
        "-O0",
        "-O2",
        "-g",
        "-O1 -g -gsplit-dwarf",
        "-fstack-usage",
        "-Wall",
        "-Wall -Werror",
        "-fPIC -pipe",
    ],
    "dependencies": ["", "-MD", "-MMD -MP", "-MD -MT target -MF out/list", "-Wp,-MMD,out/list"],
    "output": ["", "-o out/a.o", "-o out/b.o"],
    "extra": ["", "-fstack-protector-all", "-fno-common"],
}
CL = {
    "options": ["/Od", "/O2", "/Z7", "/W4", "/W4 /WX", "/Gy /MD"],
    "dependencies": ["", "/showIncludes", "-clang:-MD -clang:-MFout/list"],
    "output": ["", "/Foout/", "/Foout/b.obj"],
    "extra": ["", "/GS-", "-fno-common"],
}
SHARED = {
    "padding": ["", "\n\n"],
    "statement": ["", "int unused;", "n++;"],
    "date": ['""', "__DATE__"],
    "epoch": ["4000000", "8000000"],
    "text": ["one", "two"],
    "header": [1, 2, 3],
    "shadow": [None, "early", "cpath"],
    "local": ["late", "."],
    "optional": [False, True],
    "blob": ["1", "22"],
    "response_file": [1, 2],
    "assembler": [None, 1, 2],
    "wrapper": [False, True],
}
COMPILERS = {"gcc": GNU, "clang-19": GNU, "clang-cl-19": CL}


def lay_out(folder, compiler, state):
    """Gives the command and its variables."""
    for name in ("early/v.h", "cpath/v.h", "local.h", "late/optional.h", "bin/as"):
        (folder / name).unlink(missing_ok=True)
    files = {
        "a.c": SOURCE.format(**state),
        "late/v.h": f"#define V {state['header']}\n",
        f"{state['shadow'] or 'late'}/v.h": f"#define V {state['header']} + {len(state['shadow'] or '')}\n",
        f"{state['local']}/local.h": f"#define LOCAL {len(state['local'])}\n",
        "blob": state["blob"],
        "flags": f"-DFROM_FILE={state['response_file']}\n",
        "out/unused": "",
    }
    write(folder, {"late/local.h": "#define LOCAL 4\n"} | files)
    write(folder, {"late/optional.h": ""} if state["optional"] else {})
    if state["assembler"]:
        script(folder / "bin/as", f'exec /usr/bin/as --defsym added={state["assembler"]} "$@"')
    wrapper = script(folder / "wrapper" / compiler, f'exec {compiler} $EXTRA "$@"')
    late = "/Brepro /imsvc late" if "cl-" in compiler else "-isystem late"
    words = (
        f"-Iearly {late} @flags {state['options']} {state['dependencies']} {state['output']} -c a.c".split()
    )
    variables = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "CPATH": "cpath", "EXTRA": state["extra"]}
    command = [wrapper if state["wrapper"] else compiler, f'-DTEXT="{state["text"]}"', *words]
    return command, variables | {"SOURCE_DATE_EPOCH": state["epoch"]}


def walk(jobs, folder, compiler, steps):
    generator, choices = random.Random(compiler), SHARED | COMPILERS[compiler]
    history = [{name: values[0] for name, values in choices.items()}]
    seen, hits = [], 0
    for _ in range(steps):
        state = history[-1]
        command, variables = lay_out(folder, compiler, state)
        expected = plain.plainly(jobs[0], command, folder, **variables)
        for job in jobs:
            outcome, left = plain.through(job, command, folder, **variables)
            assert left == expected, (job.options, state, outcome)
            allowed = ["plain"] if outcome.status else ["hit"] if state in seen else ["hit", "miss"]
            assert outcome.kind in allowed, (job.options, state, outcome)
            hits += outcome.kind == "hit"
        seen.append(state)
        edits = {name: generator.choice(choices[name]) for name in generator.sample(sorted(choices), 3)}
        history.append(generator.choice(history) if generator.random() < 0.3 else state | edits)
    assert hits >= len(jobs)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_short_walk(jobs, compiler):
    walk(jobs, jobs.new_folder(), compiler, 10)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_long_walk(start_job, checkout, compiler):
    walk([start_job(*options) for options in PATH_MODES], checkout, compiler, 150)

"""The command lines of real projects: each is cached, and gives what the plain compiler gives."""

import os
import re
from functools import partial

import pytest

from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.options import cl, gnu, nvcc
from cacheclient.compile.options.table import Effect, refuse, values_of
from testbed import microsoft_cl
from testbed.jobs import write
from testbed.tools import tool
from tests.compilers import objects, plain
from tests.compilers.real_lines import LINES

PROGRAMS = {"clang": "clang-19", "clang++": "clang++-19", "clang-cl": "clang-cl-19"}
HERE = [line for line in LINES if line.program != "nvcc.exe"]  # tests/windows compiles those.
QUICK = ("linux: perf and the other tools", "firefox: For Windows", "pytorch: torch_cpu on Windows")
FUNCTION = '#include "own.h"\nint function(int number);\nint function(int number) { return number + OWN; }\n'
KERNEL = '#include "own.h"\n__attribute__((global)) void kernel(int *out);\n'
KERNEL += "__attribute__((global)) void kernel(int *out) { *out = OWN; }\n"
ASSEMBLY = '#include "own.h"\n.long OWN\n'


def options_of(line, top):
    """With those that they pass on."""
    words = [word for word in line.arguments(top) if not word.startswith("@")]
    if line.program == "nvcc":
        options = nvcc.read(words, lambda _: [])
        return [*options, *nvcc.passed_on(options)]
    options = cl.read(words) if line.program in ("cl", "clang-cl") else gnu.DRIVER.read(words)
    options = cl.lift_dependency_options(cl.embed_debug_info(options))
    return [*options, *gnu.passed_on(options)]


def test_the_tables_know_every_option_and_refuse_only_the_marked_lines():
    reasons = {}
    for line in HERE:
        options = options_of(line, "/top")
        try:
            refuse(options, [])
        except Uncacheable as reason:
            reasons[line.name] = str(reason)
        else:
            assert len(values_of(options, Effect.SOURCE)) == 1 and values_of(options, Effect.MODE), line.name
    assert reasons == {line.name: line.plain for line in HERE if line.plain}


def lay_out(line, folder):
    """Makes the files and folders that the line names. Gives the working folder and the source."""
    cwd, options = folder / "out/build", options_of(line, folder)
    files = {"unused": ""}
    for option in options:
        if option.effect in (Effect.FORCED_INCLUDE, Effect.INPUT):
            files[option.value] = ""
        elif option.effect is Effect.MODULES and option.value:
            files[option.value] = "$root .\n"
        elif option.effect is Effect.FOLDER and not option.value.startswith("/usr"):
            files[option.value + "/unused"] = ""
        elif (
            option.effect in (Effect.OUTPUT, Effect.DEPENDENCIES, Effect.NAMED_OUTPUT) or option.name == "-Fd"
        ):
            files[os.path.join(os.path.dirname(option.value), "unused")] = ""
    for word in line.arguments(folder):
        if word.startswith("@") or word.endswith(".rsp"):
            files[word.removeprefix("@")] = '-I"."\n' if word.endswith(".rsp") else ""
    (source,) = values_of(options, Effect.SOURCE)
    files[source] = {".cu": KERNEL, ".hip": KERNEL, ".S": ASSEMBLY}.get(os.path.splitext(source)[1], FUNCTION)
    write(cwd, files)
    return cwd, cwd / source


def lasting(words, path):
    """What two runs of a compiler agree on."""
    content = path.read_bytes()
    if b".nvFatBinSegment" in content:  # The symbols, and device code with -G, hold temporary names.
        sections = objects.sections(content)
        device_code = sections.get(".nv_fatbin") or sections["__nv_relfatbin"]
        return sections[".text"], "-G" in words or device_code
    if path.suffix in (".gcno", ".pdb", ".idb") or b".gnu.lto_" in content or b".gcda" in content:
        return "random"
    return content


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(line, id=line.name, marks=() if line.name in QUICK else pytest.mark.slow)
        for line in HERE
        if not line.unrun
    ],
)
def test_a_line_misses_then_hits_and_sees_an_edit(jobs, line):
    job, folder = jobs[0], jobs.new_folder()
    cwd, source = lay_out(line, folder)
    program = (
        microsoft_cl.install(folder) if line.program == "cl" else PROGRAMS.get(line.program, line.program)
    )
    command = [tool(program) if isinstance(program, str) else program, *line.arguments(folder)]
    kinds, read = [], partial(lasting, command)
    for number, runs in ((1, 2), (22, 1)):
        write(source.parent, {"own.h": f"#define OWN {number}\n"})
        expected = plain.plainly(job, command, cwd, read, watched=folder)
        assert expected.status == 0 and expected.files, expected.stdout + expected.stderr
        for _ in range(runs):
            outcome, left = plain.through(job, command, cwd, read, watched=folder)
            assert _without_times(left) == _without_times(expected), outcome
            kinds.append(next(iter(outcome.uncacheable), outcome.kind))
    assert kinds == ([line.plain] * 3 if line.plain else ["miss", "hit", "miss"])


def _without_times(left):
    """ptxas tells how long it took, and with threads the architectures come in any order."""
    return left._replace(stderr=sorted(re.sub(r"[\d.]+ ms", "", left.stderr).splitlines()))

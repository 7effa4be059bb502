"""Builds that a compile cache can get wrong. Each has to leave what the plain compiler leaves."""

import mmap
import os
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from testbed.jobs import (
    PATH_MODES,
    run,
    script,
    write,
)
from testbed.processes import wait_for
from testbed.tools import tool
from tests.compilers import plain

FUNCTION = "int f(int n) { char b[8]; b[n] = 1; return b[0]; }\n"
USES_V = '#include "v.h"\nint v = V;\n'
FALLS_THROUGH = "int f(int n) { switch (n) { case 0: n++; /* %s */\n case 1: n++; } return n; }\n"
PROBES = "#if %s\nint found;\n#else\nint absent;\n#endif\n"
PLUGIN = """extern void *asm_out_file;
int plugin_is_GPL_compatible, fputs(const char *, void *);
void register_callback(const char *, int, void (*)(void *, void *), void *);
extern const char *const *plugin_event_name;
static void emit(void *event, void *data) { fputs(".ident \\"%s\\"\\n", asm_out_file); }
int plugin_init(char **info, void *version) {
    int event = 0;
    while (__builtin_strcmp(plugin_event_name[event], "PLUGIN_START_UNIT")) event++;
    register_callback(*info, event, emit, 0);
    return 0;
}
"""
KERNEL = """#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#include "v.h"
#else
#define V 0
#endif
struct dim3 { int x; };
extern "C" int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((global)) void k(int *p) { *p = V; }
"""


class Case(NamedTuple):
    """`first` is compiled, and then `second` is laid over it. A name in capitals is a variable."""

    command: str
    first: dict
    second: dict
    prepare: str = ""
    reason: str = ""
    """A part of the reason, when the first is not cached."""
    second_reason: str = ""


def defines(value):
    return f"#define V {value}\n"


def sh(body):
    return f"#!/bin/sh\n{body}\n"


def shadow(source, old, new, options="-Iearly -Ilate", compiler="gcc"):
    files = {"a.c": f"{source}\nint v = V;\n", old: defines(1)}
    return Case(f"{compiler} {options} -c a.c", files, {new: defines(2)})


def probe(condition, before="", options=""):
    return Case(f"gcc -I. {options} -c a.c", {"a.c": before + PROBES % condition}, {"v.h": ""})


CHANGES = {
    "a plugin": Case(
        "gcc -fplugin=./p.so -c a.c",
        {"p.c": PLUGIN % "old"},
        {"p.c": PLUGIN % "new"},
        prepare="gcc -w -shared -fPIC p.c -o p.so",
    ),
    "specs": Case(
        "gcc -specs=s.specs -c a.c",
        {"s.specs": "*cc1_options:\n+ -O1\n"},
        {"s.specs": "*cc1_options:\n+ -fstack-protector-all\n"},
    ),
    "specs that are found by -B": Case(
        "gcc -Bown/ -c a.c",
        {"own/unused": ""},
        {"own/as": sh('exec /usr/bin/as --defsym own=1 "$@"')},
    ),
    "clang's configuration file": Case(
        "clang-19 --config=./c.cfg -c a.c", {"c.cfg": "-O1\n"}, {"c.cfg": "-fstack-protector-all\n"}
    ),
    "an ignore list": Case(
        "clang-19 -fsanitize=address -fsanitize-ignorelist=list -c a.c", {"list": ""}, {"list": "fun:f\n"}
    ),
    "a response file": Case("gcc @outer -c a.c", {"outer": "@inner", "inner": "-O0"}, {"inner": "-O2"}),
    ".incbin": Case("gcc -c a.c", {"a.c": '__asm__(".incbin \\"blob\\"");', "blob": "1"}, {"blob": "2"}),
    ".incbin in pieces": Case(
        "clang-19 -c a.c",
        {"a.c": '#define IN(x) ".inc" "bin \\"" #x "\\""\n__asm__(IN(blob));', "blob": "1"},
        {"blob": "2"},
    ),
    ".incbin in assembly": Case("gcc -c a.S", {"a.S": '.incbin "blob"\n', "blob": "1"}, {"blob": "2"}),
    ".include": Case(
        "gcc -Wa,-Iinc -c a.s",
        {"a.s": '.include "m.s"\n', "inc/m.s": "one:\n"},
        {"inc/m.s": "two:\n"},
        reason="embeds a file",
    ),
    "#embed": Case(
        "clang-19 -std=c23 -c a.c",
        {"a.c": 'char b[] = {\n#embed "blob"\n};', "blob": "1"},
        {"blob": "2"},
        reason="embeds a file",
    ),
    "the assembler": Case(
        "gcc -c a.c",
        {"bin/as": sh('exec /usr/bin/as --defsym one=1 "$@"')},
        {"bin/as": sh('exec /usr/bin/as --defsym two=2 "$@"')},
    ),
    "an assembler that appears": Case("gcc -c a.c", {}, {"bin/as": sh('exec /usr/bin/as --defsym n=1 "$@"')}),
    "the assembler's variable": Case(
        "gcc -c a.c", {"bin/as": sh('exec /usr/bin/as --defsym n=$N "$@"'), "N": "1"}, {"N": "2"}
    ),
    "a wrapper's variable": Case(
        "bin/gcc -c a.c", {"bin/gcc": sh('exec /usr/bin/gcc $EXTRA "$@"')}, {"EXTRA": "-fstack-protector-all"}
    ),
    "a wrapper's file": Case(
        "bin/cc -c a.c", {"bin/cc": sh('exec clang-19 $(cat flags) "$@"'), "flags": ""}, {"flags": "-O2"}
    ),
    "a wrapper's side output": Case(
        "bin/cc -c a.c",
        {"bin/cc": sh('exec gcc $EXTRA "$@"')},
        {"EXTRA": "-fdump-tree-original"},
        second_reason="-fdump-",
    ),
    "CCC_OVERRIDE_OPTIONS": Case("clang-19 -c a.c", {}, {"CCC_OVERRIDE_OPTIONS": "#+-O2"}),
    "CPATH": Case(
        "gcc -c a.c", {"a.c": USES_V, "x/v.h": defines(1), "y/v.h": defines(2), "CPATH": "x"}, {"CPATH": "y"}
    ),
    "SOURCE_DATE_EPOCH": Case(
        "gcc -c a.c",
        {"a.c": "char d[] = __DATE__ __TIME__;", "SOURCE_DATE_EPOCH": "4000000"},
        {"SOURCE_DATE_EPOCH": "8000000"},
    ),
    "SOURCE_DATE_EPOCH for clang": Case(
        "clang-19 -c a.c",
        {"a.c": "#define J(a, b) a##b\nchar d[] = J(__DA, TE__);", "SOURCE_DATE_EPOCH": "4000000"},
        {"SOURCE_DATE_EPOCH": "8000000"},
    ),
    "the date": Case("gcc -c a.c", {"a.c": "char d[] = __DATE__;", "TZ": "AAA+13"}, {"TZ": "BBB-13"}),
    "a string macro": Case(
        "gcc @flags -c a.c", {"a.c": "char s[] = ID;", "flags": "'-DID=\"1\"'"}, {"flags": "'-DID=\"2\"'"}
    ),
    "the locale's quotation marks": Case(
        "gcc -Wall -c a.c", {"a.c": "static int unused;", "LC_ALL": "C"}, {"LC_ALL": "C.UTF-8"}
    ),
    "an earlier folder": shadow("#include <v.h>", "late/v.h", "early/v.h"),
    "an earlier folder for clang": shadow("#include <v.h>", "late/v.h", "early/v.h", compiler="clang-19"),
    "an earlier folder for cl": shadow(
        "#include <v.h>", "late/v.h", "early/v.h", "/Brepro /Iearly /Ilate", "clang-cl-19"
    ),
    "a large folder that is being written": Case(
        "gcc -Iearly -Ilate -c a.c",
        {"a.c": USES_V, "late/v.h": defines(1)} | {f"early/{number:060}.o": "" for number in range(400)},
        {"early/v.h": defines(2)},
    ),
    "beside the source": shadow('#include "v.h"', "late/v.h", "v.h"),
    "a folder that -Wp names": shadow("#include <v.h>", "late/v.h", "early/v.h", "-Wp,-Iearly -isystem late"),
    "a computed name": shadow("#define S(x) #x\n#include S(d/v.h)", "late/d/v.h", "d/v.h"),
    "a forced include": shadow("", "late/v.h", "v.h", "-Ilate -include v.h"),
    "a header of the system's": shadow(
        "#include <limits.h>\n#ifndef V\n#define V 1\n#endif", "unused.h", "early/limits.h"
    ),
    "__has_include": probe('__has_include("v.h")'),
    "__has_include by another name": probe("HAVE(<v.h>)", "#define HAVE(x) __has_include(x)\n"),
    "__has_include of a macro": probe("__has_include(NAME)", options="'-DNAME=<v.h>'"),
    "__has_include of a pasted name": probe("HAVE(v)", "#define HAVE(x) __has_include(<x.h>)\n")._replace(
        reason="computed"
    ),
    "__has_include in another file's macro": Case(
        "gcc -c s/a.c",
        {"s/a.c": '#include "../h/h.h"\n' + PROBES % "HAVE", "h/h.h": '#define HAVE __has_include("v.h")\n'},
        {"s/v.h": ""},
    ),
    "assembly with a dependency option": Case("gcc -MD -c a.s", {"a.s": "one:\n"}, {"a.s": "two:\n"}),
    "a copy under #pragma once": Case(
        "gcc -c a.c",
        {"a.c": '#include "x.h"\n#include "y.h"\n', "x.h": "#pragma once\n", "y.h": "#pragma once\n"},
        {"y.h": "int edited;\n"},
        prepare="touch -r x.h y.h",
    ),
    "a system header under -MMD": Case(
        "gcc -MMD -isystem s -c a.c", {"a.c": USES_V, "s/v.h": defines(1)}, {"s/v.h": defines(2)}
    ),
    "a module": Case(
        "clang++-19 -std=c++20 -fprebuilt-module-path=. -c a.cpp",
        {
            "a.cpp": "import m;\nint v = f();",
            "m.cppm": "export module m;\nexport inline int f() { return 1; }",
        },
        {"m.cppm": "export module m;\nexport inline int f() { return 2; }"},
        prepare="clang++-19 -std=c++20 --precompile m.cppm -o m.pcm",
        reason="modules",
    ),
    "a precompiled header that is forced": Case(
        "gcc -Winvalid-pch -include p.h -c a.c",
        {"a.c": "int v = V;", "p.h": '#include "v.h"\n', "v.h": defines(1)},
        {"v.h": defines(2)},
        prepare="gcc -x c-header p.h -o p.h.gch",
        reason="not made through the launcher",
    ),
    "a precompiled header that appears": Case(
        "gcc -c a.c",
        {"a.c": USES_V, "v.h": defines(1)},
        {"other.h": defines(2)},
        prepare="[ ! -e other.h ] || gcc -x c-header other.h -o v.h.gch",
        second_reason="precompiled",
    ),
    "a link to a system folder": Case(
        "gcc -MD -isystem $PWD/sdk/current -c a.c",
        {"a.c": "#include <v.h>\nint v = V;\n", "sdk/1/v.h": defines(1), "sdk/2/v.h": defines(2), "at": "1"},
        {"at": "2"},
        prepare="ln -sfn $(cat at) sdk/current",
    ),
    "a link to the same header elsewhere": Case(
        "gcc -MD -isystem $PWD/sdk/current -c a.c",
        {"a.c": "#include <v.h>\nint v = V;\n", "sdk/1/v.h": defines(1), "sdk/2/v.h": defines(1), "at": "1"},
        {"at": "2"},
        prepare="ln -sfn $(cat at) sdk/current",
    ),
    "a system header that is a link": Case(
        "gcc -isystem $PWD/system -c a.c",
        {"a.c": "#include <v.h>\nint v = V;\n", "1": defines(1), "2": defines(2), "system/at": "1"},
        {"system/at": "2"},
        prepare="ln -sfn ../$(cat system/at) system/v.h",
    ),
    "a raw string that holds a comment's start": Case(
        "g++ -c a.cpp",
        {"a.cpp": 'auto s = R"(\n*/*\n)";\n' + PROBES % '__has_include("t.h")' + "/* */\n"},
        {"t.h": ""},
    ),
    "a digit separator before a comment's start": Case(
        "g++ -c a.cpp",
        {"a.cpp": "int n = 1'0; auto s = \"'/*\";\n" + PROBES % '__has_include("t.h")' + "/* */\n"},
        {"t.h": ""},
    ),
    "a directive in pieces": probe('__has_\\\ninclude /* \n */ ("v.h")'),
    "a pasted __has_include": probe('JOIN(__has_, include)("v.h")', "#define JOIN(a, b) a##b\n")._replace(
        reason="computed"
    ),
    "a file that a wrapper sources": Case(
        "bin/cc -c a.c",
        {
            "a.c": USES_V,
            "x/v.h": defines(1),
            "y/v.h": defines(2),
            "bin/cc": sh('. ./env.sh; exec gcc "$@"'),
            "env.sh": "export CPATH=x\n",
        },
        {"env.sh": "export CPATH=y\n"},
    ),
    "a file that a wrapper reads in its own way": Case(
        "bin/cc -c a.c",
        {
            "a.c": USES_V,
            "x/v.h": defines(1),
            "y/v.h": defines(2),
            "place": "x",
            "bin/cc": sh('f=pla; CPATH=$(head -n1 ${f}ce) exec gcc "$@"'),
        },
        {"place": "y"},
    ),
    "a folder that has to exist": Case(
        "gcc -Werror=missing-include-dirs -Iinc -c a.c",
        {"inc/unused": ""},
        {"gone": ""},
        prepare="[ ! -e gone ] || rm -r inc",
    ),
    "a file in a folder's place": Case("gcc -Iinc -c a.c", {}, {"inc": ""}),
    "a link and then a copy under #pragma once": Case(
        "clang-19 -c a.c",
        {"a.c": 'int v = 0\n#include "x.h"\n#include "y.h"\n;', "x.h": "#pragma once\n+ 1\n", "how": "ln -s"},
        {"how": "cp"},
        prepare="rm -f y.h; $(cat how) x.h y.h",
    ),
    "a copy of another age under #pragma once": Case(
        "gcc -c a.c",
        {"a.c": 'int v = 0\n#include "x.h"\n#include "y.h"\n;', "x.h": "#pragma once\n+ 1\n", "age": "@1"},
        {"age": "@9"},
        prepare="cp x.h y.h; touch -d @1 x.h; touch -d $(cat age) y.h",
    ),
    "beside an including file, as cl looks": Case(
        "clang-19 -w -fms-compatibility -Ilate -c s/a.c",
        {"s/a.c": '#include "../h/h.h"\nint v = V;', "h/h.h": '#include "v.h"\n', "late/v.h": defines(1)},
        {"s/v.h": defines(2)},
    ),
    "a macro's parameter named embedding": Case(
        "gcc -c a.c",
        {"a.c": USES_V + "#define NAME(embedding) #embedding\n", "v.h": defines(1)},
        {"v.h": defines(2)},
    ),
    "line numbers": Case(
        "g++ -O1 -c a.cpp",
        {"a.cpp": "int at(int n = __builtin_LINE());\nint f() { return at(); }"},
        {"a.cpp": "//\n" * 20 + "int at(int n = __builtin_LINE());\nint f() { return at(); }"},
    ),
    "a comment under -Werror": Case(
        "gcc -Wextra -Werror -c a.c",
        {"a.c": '#include "v.h"\n', "v.h": FALLS_THROUGH % "fall through"},
        {"v.h": FALLS_THROUGH % "no comment"},
    ),
    "the line that a message quotes": Case(
        "gcc -Wall -c a.c", {"a.c": '#line 1 "a.y"\nstatic int unused;', "a.y": "one\n"}, {"a.y": "two\n"}
    ),
}

# What each writes has to come back, or else it is not cached, for a reason that has these words.
OUTPUTS = {
    "gcc -fstack-usage -c a.c": "",
    "clang-19 -fstack-usage -c a.c -o out/b.o": "",
    "gcc -g -gsplit-dwarf -c a.c -o out/a.o": "",
    "clang-19 -g -gsplit-dwarf -c a.c -o out/a.o": "",
    "gcc --coverage -frandom-seed=1 -c a.c -o out/a.o": "",
    "clang-19 --coverage -c a.c": "",
    "gcc -S a.c": "",
    "gcc -MD -c a.c -o out/a.o": "",
    "gcc -MMD -MP -MQ '$(a b)' -MT ./t -MF d -c ./a.c": "",
    "gcc -Wp,-MD,out/d -c a.c -o out/b.o": "",
    "clang-19 -MD -MP -MT ./t -MQ '$(a b)' -c a.c": "",
    "clang-19 -Wp,-MMD,out/d -c a.c -o out/b.o": "",
    "clang-cl-19 /Brepro /c -clang:-MD -clang:-MFd a.c": "",
    "clang-cl-19 /Brepro /c /showIncludes /Foout/ a.c": "",
    "clang-19 -MJ db.json -c a.c": "",
    "clang-19 -O2 -fsave-optimization-record -c a.c": "-fsave-optimization-record",
    "clang-19 -Xclang -dependency-dot -Xclang d -c a.c": "-dependency-dot",
    "gcc -Wa,-al=listing -c a.c": "the option -a",
    "gcc -Wa,--MD,d -pipe -c a.c": "--MD",
    "gcc -save-temps -c a.c": "-save-temps",
    "clang-cl-19 /Brepro /c /FA a.c": "/FA",
    "gcc -c a.c -o /dev/null": "not a regular file",
    "gcc -x c-header -c a.c -o a.gch": "making a precompiled header",
}


def lay_out(folder, files):
    """Gives the variables among the files."""
    for name, text in files.items():
        if not name.isupper():
            write(folder, {name: text})
            (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
    return {name: text for name, text in files.items() if name.isupper()}


def check(outcome, kind, reason):
    if reason:
        assert [reason in text for text in outcome.uncacheable] == [True], outcome
    else:
        assert outcome.kind == (kind if outcome.status == 0 else "plain"), outcome


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_gives_what_the_plain_compiler_gives(jobs, tmp_path, name):
    case, results, variables = CHANGES[name], [], {}
    folder = jobs.new_folder()
    command = [word.replace("$PWD", str(folder)) for word in shlex.split(case.command)]
    for files, reason in (({"a.c": FUNCTION} | case.first, case.reason), (case.second, case.second_reason)):
        variables |= lay_out(folder, files)
        run(["sh", "-c", case.prepare], folder, jobs[0].outside)
        path = f"{folder}/bin:{os.environ['PATH']}"
        results.append(plain.plainly(jobs[0], command, folder, PATH=path, **variables))
        for job in jobs:
            for kind in ("miss", "hit"):
                outcome, left = plain.through(job, command, folder, PATH=path, **variables)
                assert left == results[-1], (job.options, outcome)
                check(outcome, kind, reason or case.reason)
    assert results[0].status == 0 and results[0] != results[1], "the case shows nothing"


@pytest.mark.parametrize("command", OUTPUTS)
def test_all_that_a_compile_writes_comes_back(jobs, command):
    source = '#include <stdio.h>\n#include "a b#$.h"\n' + FUNCTION
    if "clang-cl" in command:
        source = '#include <stddef.h>\n#include "a b.h"\n' + FUNCTION
    folder = write(jobs.new_folder(), {"a.c": source, "a b#$.h": "", "a b.h": "", "out/unused": ""})
    for job in jobs:
        for kind in ("miss", "hit"):
            read = (lambda path: None) if OUTPUTS[command] else plain.content  # Some differ from run to run.
            check(plain.as_plain(job, shlex.split(command), folder, read), kind, OUTPUTS[command])


def test_a_name_that_a_tool_opens_later_is_this_builds(start_job, tmp_path):
    """The second compile has another object's name than the first, and the third another folder."""
    for number, mode in enumerate(PATH_MODES):
        for place, outputs in ((f"one{number}", ["o1", "o2"]), (f"two{number}", ["o1"])):
            folder = write(tmp_path / place, {"a.c": FUNCTION, "o1/unused": "", "o2/unused": ""})
            job = start_job(*mode, checkout=folder)
            for output in outputs:
                for options in (["-g", "-gsplit-dwarf"], ["--coverage", "-frandom-seed=1"]):
                    command = ["gcc", *options, "-c", folder / "a.c", "-o", f"{output}/a.o"]
                    assert plain.as_plain(job, command, folder).kind == "miss"


def test_an_unknown_option_is_named_and_can_be_vouched_for(jobs, start_job, checkout):
    write(checkout, {"a.c": FUNCTION, "flags": "-fsched-verbose=0"})
    trusting = start_job("--trust-options", "-fother -fsched-verbose=*")
    for options in (["-fsched-verbose=0"], ["-O1", "@flags"], ["-Wp,-fsched-verbose=0"]):
        command = ["gcc", *options, "-c", "a.c"]
        outcome = plain.as_plain(jobs[0], command, checkout)
        assert outcome.uncacheable == {"the unknown option -fsched-verbose (see --trust-options)": 1}
        assert [plain.as_plain(trusting, command, checkout).kind for _ in range(2)] == ["miss", "hit"]


@pytest.mark.parametrize("moment", ["-E", "-c"])
@pytest.mark.parametrize("edit", ["a.c", "late/v.h", "early/v.h"])
def test_nothing_is_stored_when_an_input_changes_during_the_compile(jobs, moment, edit):
    """The edit comes after the preprocessor or after the compile, and is undone before the next build."""
    for job in jobs:
        files = {"a.c": "#include <v.h>\nint v = V;\n", "late/v.h": defines(1), "early/unused": ""}
        folder = write(jobs.new_folder(), files)
        saves = (
            f'case " $* " in *" -### "*) ;; *" {moment} "*) [ ! -e edits ] || echo "int e;" >>{edit} ;; esac'
        )
        command = [
            script(folder / "gcc", f'/usr/bin/gcc "$@" || exit\n{saves}'),
            "-Iearly",
            "-Ilate",
            "-c",
            "a.c",
        ]
        write(folder, {"edits": "", "early/unused": ""})
        outcome = job.compile(*command, cwd=folder, check=False)
        assert outcome.kind in ("uncacheable", "plain") and not outcome.misses
        for name in ("edits", "early/v.h", "a.o"):
            (folder / name).unlink(missing_ok=True)
        write(folder, files)
        assert plain.as_plain(job, command, folder).kind == "miss"


def test_a_header_that_appears_just_after_the_preprocessors_run_is_not_overlooked(jobs):
    for job in jobs:
        files = {"a.c": "#include <v.h>\nint v = V;\n", "late/v.h": defines(1), "new.h": defines(2)}
        folder = write(jobs.new_folder(), files | {"early/unused": ""})
        time.sleep(0.1)  # A source that is newer than this is preprocessed twice anyway.
        appears = 'case " $* " in *" -E "*a.c*|*a.c*" -E "*) [ ! -e new.h ] || mv new.h early/v.h ;; esac'
        command = [
            script(folder / "gcc", f'/usr/bin/gcc "$@" || exit\n{appears}'),
            "-Iearly",
            "-Ilate",
            "-c",
            "a.c",
        ]
        assert job.compile(*command, cwd=folder).uncacheable == {"an input changed during the compile": 1}


@pytest.mark.parametrize("language", ["cuda", "hip"])
def test_clang_as_a_device_compiler_is_keyed_by_every_pass(jobs, language):
    folder = write(jobs.new_folder(), {"a.cu": KERNEL})
    command = ["clang++-19", "-x", language, "-nogpuinc", "-nogpulib", "-fuse-cuid=none", "-w", "-c", "a.cu"]
    if language == "cuda":
        real = tool("nvcc", "12.6").parent
        for name in ("ptxas", "fatbinary"):
            script(folder / "T/bin" / name, f'exec {real / name} "$@"')
        write(
            folder,
            {"T/include/cuda.h": "#define CUDA_VERSION 12030\n", "T/nvvm/libdevice/libdevice.10.bc": ""},
        )
        command += ["--cuda-path=T", "--cuda-gpu-arch=sm_80"]
    else:
        command += ["--offload-arch=gfx906", "--cuda-device-only", "-S", "-o", "a.s"]
        command.remove("-c")
    changes = [lambda: write(folder, {"v.h": defines(1)}), lambda: write(folder, {"v.h": defines(2)})]
    if language == "cuda":
        changes.append(
            lambda: script(folder / "T/bin/ptxas", f'exec {real}/ptxas "$@" -O0 --maxrregcount 24')
        )
    results = []
    for change in changes:
        change()
        results.append(plain.plainly(jobs[0], command, folder))
        assert results[-1].status == 0 and results[-1] not in results[:-1], results[-1].stderr
        for job in jobs:
            for kind in ("miss", "hit"):
                outcome, left = plain.through(job, command, folder)
                assert (outcome.kind, left) == (kind, results[-1]), outcome


def test_a_header_that_is_rewritten_through_an_open_mapping_is_noticed(jobs):
    folder = write(jobs.new_folder(), {"a.c": USES_V, "v.h": defines(1)})
    with open(folder / "v.h", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        for value in (2, 3):
            mapping[:] = defines(value).encode()
            time.sleep(0.1)  # A file that is newer than this is never remembered.
            assert [plain.as_plain(jobs[0], ["gcc", "-c", "a.c"], folder).kind for _ in "12"] == [
                "miss",
                "hit",
            ]


@pytest.mark.parametrize("options", [[], ["-g", "-MD"], ["-fstack-usage"]])
def test_what_is_stored_is_this_compiles_own_output(start_job, checkout, options):
    """Another job compiles to the same path, between this compiler's write and its end."""
    rests = 'case " $* " in *" -### "* | *" -E "*) ;; *-DV=1*) touch written; sleep 1 ;; esac'
    gcc = script(write(checkout, {"a.c": "int v = V;\n"}) / "gcc", f'/usr/bin/gcc "$@" || exit\n{rests}')
    first, second = start_job(), start_job()
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(first.compile, gcc, *options, "-DV=1", "-c", "a.c")
        wait_for((checkout / "written").exists, interval=0.01)
        second.compile(gcc, *options, "-DV=2", "-c", "a.c")
    assert slow.result().kind == "miss"
    assert first.compile(gcc, *options, "-DV=1", "-c", "a.c").kind == "hit"
    cached = (checkout / "a.o").read_bytes()
    run(["/usr/bin/gcc", *options, "-DV=1", "-c", "a.c"], checkout, first.outside)
    assert cached == (checkout / "a.o").read_bytes()


def test_two_trees_in_one_job_stay_apart_when_cl_prints_full_paths(start_job, checkout):
    full_paths = 'sed "s#file: *\\.\\./#file: ${PWD%/*}/#"'
    body = f'{{ clang-cl-19 -w -U__clang_version__ "$@" 2>&1 >&3 | {full_paths} >&2; }} 3>&1'
    cl, job = script(checkout / "bin/cl", body), start_job()
    for tree, value in (("one", 1), ("two", 2)):
        files = {"src/a.c": USES_V, "src/v.h": defines(value), "build/CMakeCache.txt": ""}
        build = write(checkout / tree, files) / "build"
        assert plain.as_plain(job, [cl, "/c", "/Brepro", "../src/a.c"], build).kind == "miss"

"""Seeded edits to every kind of input: what comes through the cache equals plain nvcc's."""

import random

import pytest

from testbed.jobs import (
    PATH_MODES,
    clean_environment,
    run,
    script,
    write,
)
from testbed.tools import tool
from tests.compilers.objects import contents

VERSIONS = ["13.0", "12.6"]
SOURCE = """
#include <system.h>
#include "shadowed.h"
#if __has_include("optional.h")
#include "optional.h"
#else
#define OPTIONAL 0
#endif
#ifndef __CUDA_ARCH__
#include "host_only.h"
int host() {{ return {host_code} + HOST_HEADER + HOST_COMPILER + __CUDACC_VER_MAJOR__; }}
#elif __CUDA_ARCH__ == 800
#define ARCH {first_arch_code}
#else
#include "second_arch.h"
#define ARCH ({second_arch_code} + SECOND_ARCH_HEADER)
#endif
__global__ void kernel(int *out) {{
#ifdef __CUDA_ARCH__
    *out = ARCH + SYSTEM_HEADER + SHADOWED + OPTIONAL + OPTIONS_FILE + APPENDED + PREPENDED;
#endif
}}
"""
INPUTS = ["host_code", "host_header", "first_arch_code", "second_arch_code", "second_arch_header"]
INPUTS += ["system_header", "shadowing_header", "optional_header", "options_file", "appended", "prepended"]
INPUTS += ["host_compiler", "toolkit"]
ARGUMENTS = ["-c", "kernel.cu", "-o", "kernel.o", "-std=c++11", "-no-compress", "-MMD", "-Ifirst", "-Isecond"]
ARGUMENTS += ["-isystem", "system", "--options-file", "options.txt"]
ARGUMENTS += ["-gencode=arch=compute_80,code=sm_80", "-gencode", "arch=compute_90,code=sm_90"]


class Project:
    """Each input adds a number to the code. Two scripts that never change stand for the compilers."""

    def __init__(self, checkout, version):
        self.checkout, self.bin = checkout, checkout.parent / "bin"
        self.versions = sorted(VERSIONS, key=lambda other: other != version)
        self.state = dict.fromkeys(INPUTS, 0)
        self.command = [script(self.bin / "nvcc", f'exec {self.bin}/toolkit/nvcc "$@"'), *ARGUMENTS]
        self.command += ["-ccbin", script(self.bin / "g++", f'exec {self.bin}/host "$@"')]

    def lay_out(self):
        state = self.state
        files = {
            "kernel.cu": SOURCE.format(**state),
            "host_only.h": f"#define HOST_HEADER {state['host_header']}\n",
            "second_arch.h": f"#define SECOND_ARCH_HEADER {state['second_arch_header']}\n",
            "system/system.h": f"#define SYSTEM_HEADER {state['system_header']}\n",
            "first/unused.h": "",
            "second/shadowed.h": "#define SHADOWED 0\n",
            "first/shadowed.h": f"#define SHADOWED {state['shadowing_header']}\n",
            "second/optional.h": f"#define OPTIONAL {state['optional_header']}\n",
            "options.txt": f"-DOPTIONS_FILE={state['options_file']}\n",
        }
        write(self.checkout, files)
        for name, path in (
            ("shadowing_header", "first/shadowed.h"),
            ("optional_header", "second/optional.h"),
        ):
            if not state[name]:
                (self.checkout / path).unlink()
        script(self.bin / "toolkit/nvcc", f'exec {tool("nvcc", self.versions[state["toolkit"]])} "$@"')
        release = state["host_compiler"]
        script(
            self.bin / "host",
            f'[ "$1" != --version ] || exec echo "g++ (release {release})"\n'
            f'exec /usr/bin/g++ -DHOST_COMPILER={release} "$@"',
        )
        return {
            "NVCC_APPEND_FLAGS": f"-DAPPENDED={state['appended']}",
            "NVCC_PREPEND_FLAGS": f"-DPREPENDED={state['prepended']}",
        }

    def edit(self, name, generator):
        toggles = name in ("shadowing_header", "optional_header", "toolkit")
        new = 1 if name == "toolkit" else generator.randrange(1, 1 << 20)
        self.state = self.state | {name: 0 if toggles and self.state[name] else new}


def compare(project, jobs, edits, generator):
    """`undo` goes back to an earlier state, of which the cache holds the object or a near miss."""
    history, expected, said, kinds = [], {}, {}, []
    output, listing = project.checkout / "kernel.o", project.checkout / "kernel.d"
    for edit in ["start", *edits]:
        if edit == "undo":
            project.state = generator.choice(history)
        elif edit != "start":
            project.edit(edit, generator)
        history.append(project.state)
        variables, state = project.lay_out(), tuple(project.state.values())
        if state not in expected:
            result = run(project.command, project.checkout, clean_environment() | variables)
            plain = contents(output)
            assert len(plain) == 3 and plain not in expected.values(), f"{edit} did not change the object"
            expected[state], said[state] = plain, (result.stdout, result.stderr, listing.read_text())
        for job in jobs:
            output.unlink()
            listing.unlink()
            outcome = job.compile(*project.command, **variables)
            assert contents(output) == expected[state], f"{job.options} after {edit}: {outcome.kind}"
            assert (outcome.stdout, outcome.stderr, listing.read_text()) == said[state]
            assert outcome.kind in ("hit", "miss"), outcome
            kinds.append(outcome.kind)
    return kinds


@pytest.mark.parametrize("version", [VERSIONS[0], pytest.param(VERSIONS[1], marks=pytest.mark.slow)])
def test_each_input_once(start_job, checkout, version):
    """The two versions share the inputs between them."""
    generator = random.Random(1)
    edits = generator.sample(INPUTS, len(INPUTS))[VERSIONS.index(version) :: 2]
    jobs = [start_job()]
    kinds = compare(Project(checkout, version), jobs, [*edits, "undo"], generator)
    assert kinds[-1] == "hit"


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("version", VERSIONS)
def test_long_sequence(start_job, checkout, version):
    generator = random.Random(version)
    edits = [*INPUTS, *generator.choices(INPUTS, k=5), *["undo"] * 8]
    generator.shuffle(edits)
    kinds = compare(
        Project(checkout, version), [start_job(*options) for options in PATH_MODES], edits, generator
    )
    for number in range(len(PATH_MODES)):
        assert kinds[number :: len(PATH_MODES)].count("hit") >= edits.count("undo")

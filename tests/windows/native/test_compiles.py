"""Through edits of sources, options and variables, a compile gives what the plain compiler gives."""

import mmap
import os
import re
import time

import pytest
from windows_jobs import HIT, MISS, NEITHER, run, write

from cacheclient.compile.inputs import objects

CL = ["cl", "/nologo", "/Brepro", "/c", "/Iearly", "/Ilate", "/Foa.obj", "a.c"]
SOURCES = {"a.c": "#include <v.h>\nint v = V;\n", "late/v.h": "#define V 1\n", "early/unused": ""}
# A toolkit's own headers define __launch_bounds__.
CUDA = """#include "v.h"
#ifdef __launch_bounds__
__global__ void kernel(int *out) { *out = V; }
#endif
int v = V;
"""


def as_plain(job, folder, command, read=lambda path: path.read_bytes(), **variables):
    """Compiles both ways, compares the status, the messages and the object, and gives the counts."""

    def left(done):
        output = folder / "a.obj"
        content = read(output) if output.exists() else None
        output.unlink(missing_ok=True)
        return (
            done.returncode,
            *(re.sub(rb"tmpxft_\w+", b"", each) for each in (done.stdout, done.stderr)),
            content,
        )

    expected = left(run(command, folder, job.outside | variables, check=False))
    done, counts = job.run(job.launcher, *command, folder=folder, check=False, **variables)
    assert left(done) == expected
    return counts


def code_and_data(path):
    with path.open("rb") as file:
        sections = [each for each in objects.sections(file) if each.name.startswith((b".text", b".data"))]
        return [b"".join(objects.chunks(file, each)) for each in sections]


def test_edits_of_headers(job, folder):
    write(folder, SOURCES)
    steps = [
        ({}, MISS),
        ({}, HIT),
        ({"late/v.h": "#define V 2\n"}, MISS),
        ({"late/v.h": "#error no good\n"}, NEITHER),
        ({"late/v.h": "#define V 1\n"}, HIT),
        ({"early/v.h": "#define V 3\n"}, MISS),
    ]
    for files, expected in steps:
        assert as_plain(job, write(folder, files), [*CL, "/showIncludes"]) == expected


def test_an_edit_that_keeps_the_size_and_the_time(job, folder):
    header = write(folder, SOURCES) / "late/v.h"
    time.sleep(2.1)  # A digest is remembered only once its file has settled.
    assert as_plain(job, folder, CL) == MISS
    before = header.stat()
    header.write_bytes(b"#define V 2\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert as_plain(job, folder, CL) == MISS


def test_an_edit_through_a_mapping_that_stays_open(job, folder):
    write(folder, SOURCES)
    assert as_plain(job, folder, CL) == MISS
    with (folder / "late/v.h").open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        content[10:11] = b"1"
        time.sleep(2.1)
        assert job.run(job.launcher, *CL, folder=folder)[1] == HIT
        content[10:11] = b"2"
        # cl itself may refuse a header that has a writer.
        assert job.run(job.launcher, *CL, folder=folder, check=False)[1] != HIT


def test_options_in_a_response_file_and_in_variables(job, folder):
    write(folder, {"a.c": "int v = V + W;\n"})
    for in_file, in_variable, expected in ((1, 1, MISS), (1, 1, HIT), (2, 1, MISS), (1, 2, MISS)):
        write(folder, {"a.rsp": f"/DV={in_file} /O2".encode("utf-16")})
        assert as_plain(job, folder, [*CL, "@a.rsp"], _CL_=f"/DW={in_variable}") == expected


@pytest.mark.parametrize("options", [["/Z7", "/FC"], ["/W4"]])
def test_debug_information_and_warnings(job, folder, options):
    write(folder, {"a.c": "const char *name = __FILE__;\nvoid f(void) { int unused; }\n"})
    assert [as_plain(job, folder, [*CL, *options]) for _ in range(2)] == [MISS, HIT]


def test_what_is_no_compile_runs_as_it_is(job, folder):
    write(folder, SOURCES)
    assert as_plain(job, folder, ["cl", "/nologo", "/E", "/Ilate", "a.c"]) == NEITHER
    assert as_plain(job, folder, ["cl"]) == NEITHER


def test_nvcc(job, folder):
    command = ["nvcc", "-w", "-Xcompiler=-w", "-MD", "-MF", "a.d", "-x", "cu", "-c", "a.cu", "-o", "a.obj"]
    for value, expected in ((1, MISS), (2, MISS), (1, HIT)):
        write(folder, {"a.cu": CUDA, "v.h": f"#define V {value}\n"})
        assert as_plain(job, folder, command, code_and_data) == expected

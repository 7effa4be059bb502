"""An nvcc call that misses reuses the PTX and the cubins whose code is the same as before."""

import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from urllib.request import urlopen

import pytest

from cacheclient.compile.compilers import device_steps, device_text, toolkit
from testbed import kernels
from testbed.jobs import run, script, write
from testbed.tools import in_environment, tool
from tests.compilers import objects, plain
from tests.compilers.questions import QuestionsOnly

KERNEL = '#include "shared.h"\n' + kernels.HEAVY + "void launch(float *p) { heavy<<<1, 1>>>(p); }\n"


def targets(*numbers):
    return [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]


def reused(job):
    found = job.stop()["device_code"]
    return found["ptx"], found["cubins"]


def read(path):
    return objects.contents(path) if path.suffix == ".o" else path.read_bytes()


def test_an_edit_that_the_kernels_do_not_use_reuses_them(start_job, checkout, shared_server):
    write(checkout, {"a.cu": KERNEL, "shared.h": "int before;\n"})
    command = [tool("nvcc"), "-no-compress", "-MD", "-c", "a.cu"]
    first = start_job()
    assert first.compile(*command, *targets(80)).kind == "miss" and reused(first) == (0, 0)

    write(checkout, {"shared.h": "// Now it warns.\nint before;\nvoid host() { int never_read; }\n"})
    pull, other = start_job(branch="refs/pull/1"), start_job("--verify", "100%", branch="refs/pull/2")
    assert plain.as_plain(pull, [*command, *targets(80, 90), "--threads", "2"], checkout, read).kind == "miss"
    assert reused(pull) == (1, 1) and pull.summary["device_code"]["seconds_saved"] > 0.5
    assert "reused 2 device compiles" in urlopen(pull.summary["page"]).read().decode()
    assert shared_server.metric("device_compiles_reused_total") >= 2
    assert shared_server.metric("hits_total", kind="result", project=pull.summary["project"]) == 0

    assert other.compile(*command, *targets(80)).kind == "miss" and reused(other) == (0, 0)
    assert other.summary["verify"] == {"same": 2, "different": 0, "not_compared": {}}


ONLY_INSTANCES = """#include "shared.h"
static __constant__ float offset = 1;
template <class F> __global__ void heavy(float *p, F start) {
    float x = start(p[0]);
#pragma unroll
    for (int i = 1; i < 96; i++) x = powf(x, p[i]) + tanf(x * i);
    p[threadIdx.x] = x;
}
static void run(float *p) { heavy<<<1, 1>>>(p, [] __device__(float x) { return x + offset; }); }
template <int N> void launch(float *p) { run(p); }
template void launch<NUMBER>(float *);
"""
CALLS_BOTH = """template <int> void launch(float *);
int main(int n, char **) { if (n > 9) launch<1>(0), launch<2>(0); }
"""


@pytest.mark.slow
@pytest.mark.parametrize("version", ["12.6", "13.0"])
def test_a_source_without_an_external_name_reuses_its_device_code(start_job, checkout, version):
    """nvcc puts a process id into the names in such a source."""
    job, nvcc = start_job(), [tool("nvcc", version), "--extended-lambda", "-no-compress", *targets(80)]
    for number in (1, 2):
        write(checkout, {"a.cu": ONLY_INSTANCES, "shared.h": f"#define NUMBER {number}\n"})
        assert job.compile(*nvcc, "-c", "a.cu", "-o", f"{number}.o").kind == "miss"
    assert reused(job) == (1, 1)

    host = objects.sections((checkout / "2.o").read_bytes())
    (registered,) = re.findall(
        rb"_Z\w*heavy\w*", b"".join(host[name] for name in host if name.startswith(".rodata"))
    )
    (cubin,) = objects.contents(checkout / "2.o")[1:]
    run([*nvcc, "-c", "a.cu"], checkout, job.outside)
    (plain_cubin,) = objects.contents(checkout / "a.o")[1:]
    assert cubin[".text." + registered.decode()] in plain_cubin.values()
    assert sorted(cubin.values()) == sorted(plain_cubin.values())
    write(checkout, {"main.cpp": CALLS_BOTH})
    run([*nvcc, "1.o", "2.o", "main.cpp", "-o", "program"], checkout, job.outside)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "text"), [(["-rdc=true"], ""), ([], "namespace { int own = 1; int get() { return own; } }")]
)
def test_two_objects_of_such_a_source_keep_their_symbols_apart(start_job, checkout, options, text):
    job, nvcc = start_job(), [tool("nvcc"), "--extended-lambda", *targets(80), *options]
    for number in (1, 2):
        write(checkout, {"a.cu": ONLY_INSTANCES, "shared.h": f"#define NUMBER {number}\n{text}\n"})
        assert job.compile(*nvcc, "-c", "a.cu").kind == "miss"
        (checkout / "a.o").rename(checkout / f"{number}.o")
    write(checkout, {"main.cpp": CALLS_BOTH})
    run([*nvcc, "1.o", "2.o", "main.cpp", "-o", "program"], checkout, job.outside)


@pytest.mark.slow
def test_a_light_source_that_has_grown_is_weighed_anew(start_job, checkout):
    job, heavier = start_job(), KERNEL + kernels.HEAVY.replace("heavy", "second")
    for number, text in enumerate(["", heavier, heavier, heavier]):
        write(checkout, {"a.cu": text, "shared.h": f"// {number}\n"})
        assert job.compile(tool("nvcc"), *targets(80, 90), "-c", "a.cu").kind == "miss"
    assert reused(job) == (2, 2)


@pytest.mark.slow
def test_the_legs_of_a_run_share_device_code_with_each_other_and_with_nobody_else(start_job, checkout):
    command = [tool("nvcc"), "-no-compress", "-c", "a.cu"]
    write(checkout, {"a.cu": KERNEL, "shared.h": ""})
    outside = start_job()
    assert outside.compile(*command, *targets(80)).kind == "miss" and reused(outside) == (0, 0)

    options = "--share-work", "--run-only", "--run-id", "7"
    first = start_job(*options)
    assert first.compile(*command, *targets(90)).kind == "miss" and reused(first) == (0, 0)

    def leg(number):
        job = start_job(*options)
        outcome = job.compile(*command, *targets(80, 90), f"-DLEG={number}", "-o", f"{number}.o")
        return outcome.kind, reused(job)

    with ThreadPoolExecutor() as pool:
        kinds, counts = zip(*pool.map(leg, range(2)), strict=True)
    # Both reuse sm_90, and only one of them compiles sm_80.
    assert kinds == ("miss", "miss") and sum(ptx for ptx, _ in counts) == 3
    run([*command, *targets(80, 90)], checkout, outside.outside)
    assert read(checkout / "0.o") == read(checkout / "1.o") == read(checkout / "a.o")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["11.8", "12.0", "12.4", "12.9", "13.2", "13.5"])
def test_other_toolkits_reuse_device_code(start_job, checkout, version):
    nvcc = [in_environment(f"cuda-{version}", "nvcc"), "-no-compress"]
    nvcc += ["-ccbin", "g++-11"] if version == "11.8" else []  # It refuses a newer one.
    job = start_job()
    for edit in ("", "struct Unused;\n", "#define tanf sinf\n"):
        write(checkout, {"a.cu": KERNEL, "shared.h": edit})
        assert plain.as_plain(job, [*nvcc, *targets(80), "-MD", "-c", "a.cu"], checkout, read).kind == "miss"
    assert reused(job) == (1, 1)


def test_a_light_file_is_not_split_and_a_script_says_why_it_is_not(start_job, checkout):
    job, counter = start_job(), checkout / "calls"
    wrapper = script(checkout / "bin/nvcc", f'echo >>{counter}\nexec {tool("nvcc")} "$@"')
    for number, nvcc in enumerate([tool("nvcc"), tool("nvcc"), wrapper]):
        write(checkout, {"a.cu": f"// {number}\n__global__ void k(int *p) {{ *p = 1; }}\n"})
        assert job.compile(nvcc, "-cubin", "a.cu").kind == "miss"
    assert reused(job) == (0, 0)
    assert job.summary["notes"][-1].startswith("1 file could reuse no device code: nvcc is a script")


class Keys:
    """Runs nvcc's steps as far as cicc, with a fixed module id."""

    def __init__(self, root, version, options):
        self._root, self._folder = root, write(root / "work", {"a.cu": ""})
        command = [*kernels.OPTIONS, *options, "-w", "-arch=sm_90", "-c", "a.cu"]
        with chdir(self._folder):
            lines = toolkit.dry_run(QuestionsOnly.at(root, [str(tool("nvcc", version))]), command, {})
        self._variables, steps = toolkit.variables_in(lines), toolkit.steps_in(lines)
        self._cicc = next(step for step in steps if step[0].endswith("cicc"))
        self._step = device_steps.read(self._cicc[1:])
        self._preprocess = next(step for step in steps if step[-1] == self._step.input)

    def key_and_ptx(self, text):
        write(self._folder, {"a.cu": text, self._step.paths["--module_id_file_name"]: "_module"})
        environment = os.environ | self._variables
        for command in (self._preprocess, self._cicc):
            run(command, self._folder, environment)
        ptx = (self._folder / self._step.output).read_bytes()
        run(device_steps.front_end_command(self._cicc, self._step), self._folder, environment)
        with chdir(self._folder):
            call = QuestionsOnly.at(self._root, self._cicc, self._variables)
            return device_steps.ptx_key(call, self._step), ptx


def test_the_key_changes_with_what_the_lowered_text_leaves_out(tmp_path):
    keys = Keys(tmp_path, None, [])
    key, ptx = keys.key_and_ptx(kernels.source())
    unused = kernels.CHOICES["before"][2] + "\n\n" + kernels.HOST_TYPES
    assert keys.key_and_ptx(kernels.source(before=unused)) == (key, ptx)
    for edit in ({"kernel": "__maxnreg__(40)"}, {"argument": "__grid_constant__"}, {"branch": "[[likely]]"}):
        other_key, other_ptx = keys.key_and_ptx(kernels.source(**edit))
        assert other_key != key and other_ptx != ptx


LOWERED = b"""struct Far; struct Inner { int a; }; struct Outer {
struct Inner inner;} __attribute__((__aligned__(8)));
struct Host { int b; };
enum Kind { first, second };
typedef struct Outer Named;
___device__(static  __no_sc__) __inline__ int _Z4usedv(void);
___device__(static  __no_sc__) __inline__ const char *_Z6unusedv(struct Host *h){
return "{";
}
__global__ void k(Named n){
n.inner.a = _Z4usedv();
}
___device__(static  __no_sc__) __inline__ int _Z4usedv(void){
return second + '}';
}
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        (b"int a;", b"long a;", True),
        (b"__(8)", b"__(16)", True),
        (b"first, ", b"", True),
        (b"second + ", b"second - ", True),
        (b"int b;", b"long b;", False),
        (b'"{"', b'"}}"', False),
        (b"\n", b"\r\n#line 7\r\n", False),
    ],
)
def test_the_lowered_text_counts_as_far_as_the_kernels_reach(old, new, counts):
    texts = {device_text.essence(text, keeps_lines=False) for text in (LOWERED, LOWERED.replace(old, new))}
    assert old in LOWERED and len(texts) == 1 + counts


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("version", ["12.6", "13.0"])
@pytest.mark.parametrize("options", [[], ["-rdc=true"], ["-lineinfo"]], ids="".join)
def test_one_key_never_stands_for_two_texts_of_ptx(tmp_path, version, options):
    keys, seen = Keys(tmp_path, version, options), {}
    edits = [{place: choice} for place, choices in kernels.CHOICES.items() for choice in choices[1:]]
    for edit in [{}, *edits, {}]:
        key, ptx = keys.key_and_ptx(kernels.source(**edit))
        assert seen.setdefault(key, ptx) == ptx, edit
    assert len(edits) // 2 < len(seen) <= len(edits) + 1


LINES = [
    targets(80, 90),
    [*targets(80), "-rdc=true"],
    [*targets(80), "-lineinfo"],
    [*targets(80), "-G"],
    ["-gencode=arch=compute_80,code=compute_80"],
    ["-gencode=arch=compute_80,code=[sm_80,lto_80]", "-rdc=true"],
    [*targets(80, 90), "--threads", "2", "-Xptxas", "-v"],
]
MAIN = "void launch(float *, int *, float);\nint main(int n, char **) { if (n > 9) launch(0, 0, 1); }\n"


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("version", ["12.6", "13.0"])
@pytest.mark.parametrize("line", LINES, ids=" ".join)
def test_random_edits_give_plain_nvccs_code_and_messages_and_link(start_job, checkout, version, line):
    draw, chosen, job = random.Random(f"{version} {line}"), {}, start_job()
    nvcc = [tool("nvcc", version), *kernels.OPTIONS, *line, "-no-compress"]
    write(checkout, {"main.cpp": MAIN})
    for number in range(4):
        if number == 2:
            chosen = {
                place: draw.choice(kernels.CHOICES[place]) for place in draw.sample([*kernels.CHOICES], 3)
            }
        write(checkout, {"a.cu": kernels.source(**chosen) + kernels.HEAVY + f"void host{number}() {{}}\n"})
        expected = plain.plainly(job, [*nvcc, "-c", "a.cu"], checkout, read)
        outcome = job.compile(*nvcc, "-c", "a.cu")
        said = [
            sorted(re.sub(r".*Compile time.*", "", each.stderr).splitlines()) for each in (outcome, expected)
        ]
        assert (outcome.kind, read(checkout / "a.o"), said[0]) == ("miss", expected.files["a.o"][0], said[1])
    run([*nvcc, "a.o", "main.cpp", "-o", "program"], checkout, job.outside)
    assert subprocess.call([checkout / "program"]) == 0
    assert (sum(reused(job)) >= 2 or "-G" in line) and not job.summary["device_code"]["not_split"]

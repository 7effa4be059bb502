"""A clang call that misses reuses the object if its intermediate code is the same as before."""

import random
from urllib.request import urlopen

import pytest

from testbed.jobs import script, write
from testbed.tools import tool
from tests.compilers import plain

pytestmark = pytest.mark.usefixtures("clang")

# Its optimiser takes seconds, and its front end next to nothing.
HEAVY = """#include "shared.h"
#ifndef FACTOR
#define FACTOR 3
#endif
#ifndef KIND
#define KIND __attribute__((used))
#endif
template <int N> KIND void step(float *p, const int *q, int n) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < 12; j++)
            for (int k = 0; k < 12; k++) p[q[i + j]] += p[q[k]] > N ? p[j * k] * FACTOR : p[k] / N;
}
template <int... N> void (*steps[])(float *, const int *, int) = {step<N + 1>...};
template <class, int... N> struct All { static auto get() { return steps<N...>; } };
auto all = __make_integer_seq<All, int, 120>::get();
"""
LOOP = """void loop(int *p, int (*f)(int)) {
#pragma clang loop vectorize(enable)
    while (f(*p)) p++;
}
"""
COMMAND = ["clang++-19", "-std=c++17", "-O3", "-Wall", "-MD", "-c", "a.cpp"]


@pytest.fixture
def clang():
    return tool("clang++-19")


def reused(job):
    return job.stop()["reused_objects"]["files"]


def test_an_edit_that_leaves_the_code_reuses_the_object(start_job, checkout, shared_server):
    source = HEAVY + 'void wait() { asm volatile("pause"); }\n'
    write(checkout, {"a.cpp": source, "shared.h": "", "new.h": "struct Unused;\n"})
    first = start_job()
    assert first.compile(*COMMAND).kind == "miss" and reused(first) == 0

    write(
        checkout,
        {
            "a.cpp": "// Moved.\n" + source,
            "shared.h": '#include "new.h"\ninline void f() { int never_read; }\n',
        },
    )
    pull, other = start_job(branch="refs/pull/1"), start_job("--verify", "100%", branch="refs/pull/2")
    outcome = plain.as_plain(pull, [*COMMAND, "-DBUILD_NUMBER=2"], checkout)
    assert outcome.kind == "miss" and "never_read" in outcome.stderr
    assert reused(pull) == 1 and pull.summary["reused_objects"]["seconds_saved"] > 0.5
    assert "reused 1 object" in urlopen(pull.summary["page"]).read().decode()
    assert shared_server.metric("objects_reused_total") >= 1

    assert other.compile(*COMMAND).kind == "miss" and reused(other) == 0
    assert other.summary["verify"] == {"same": 1, "different": 0, "not_compared": {}}


def test_a_warning_of_the_optimiser_comes_back_when_its_pragma_goes(start_job, checkout):
    job, command = start_job(), [*COMMAND, "-Werror"]
    push, pop = (
        '#pragma clang diagnostic push\n#pragma clang diagnostic ignored "-Wpass-failed"\n',
        "#pragma clang diagnostic pop\n",
    )
    write(checkout, {"a.cpp": HEAVY, "shared.h": push + LOOP + pop})
    assert job.compile(*command).kind == "miss"
    write(checkout, {"shared.h": push + LOOP + pop + "struct Unused;\n"})
    assert job.compile(*command).kind == "miss"
    write(checkout, {"shared.h": push + pop + LOOP})
    outcome = job.compile(*command, check=False)
    assert outcome.status == 1 and "loop not vectorized" in outcome.stderr and reused(job) == 1


@pytest.mark.slow
def test_what_only_the_back_end_reads_or_says_is_never_stale(start_job, checkout):
    job, warns = start_job(), 'void warn() { asm(".warning \\"old\\""); }\n'
    write(checkout, {"a.cpp": HEAVY, "b.cpp": HEAVY.replace("shared.h", "b.h")})
    for content in ("one", "two"):
        write(checkout, {"shared.h": 'asm(".incbin \\"data\\"");\n', "data": content})
        assert plain.as_plain(job, COMMAND, checkout).kind == "miss"
    for text in ("#pragma clang system_header\n" + warns, warns):
        write(checkout, {"b.h": text})
        outcome = plain.as_plain(job, [*COMMAND[:-1], "b.cpp"], checkout)
        assert ("old" in outcome.stderr) == (text == warns)
    assert reused(job) == 0


EDITS = [
    "struct Unused { int a; };",
    "inline int unused(int a) { return a; }",
    "inline void f() { int never_read; }",
    "#define FACTOR 5",
    "#pragma clang fp contract(off)",
    "#pragma clang fp reassociate(on)",
    '#pragma clang section text="other"',
    "#pragma GCC visibility push(hidden)",
    '#define KIND __attribute__((used, target("avx2")))',
    "#define KIND __attribute__((used, aligned(64)))",
    "int line = __LINE__; const char *file = __FILE__;",
    "#pragma weak all",
]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "options",
    [
        "-fPIC",
        "-S",
        "-flto=thin",
        "-fno-integrated-as",
        "-fsanitize=address",
        "--target=aarch64-linux-gnu -L.",
        "-g",
    ],
)
def test_random_edits_give_plain_clangs_files_and_messages(start_job, checkout, options):
    draw, job = random.Random(options), start_job()
    for number in range(3):
        edit = "\n".join(draw.sample(EDITS, 2 * number))
        for ending in ("", "struct Another;"):
            write(checkout, {"a.cpp": HEAVY, "shared.h": f"{edit}\n{ending}\n"})
            command = [word for word in COMMAND if (word, options) != ("-c", "-S")]
            plain.as_plain(job, [*command, *options.split()], checkout)
    assert reused(job) == 0 if options == "-g" else reused(job) >= 2 or "lto" in options


DEVICE = """#include "shared.h"
struct dim3 { int x; };
extern "C" int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
static __attribute__((device)) int hidden;
template <int N> __attribute__((global)) void k(float *p, const int *q) {
    asm volatile("" ::: "memory");
    _Pragma("unroll") for (int j = 0; j < SIZE; j++)
        _Pragma("unroll") for (int i = 0; i < SIZE; i++) p[q[j]] += p[q[i]] * (FACTOR + N) + hidden++;
}
void *all[] = {(void *)k<1>, (void *)k<2>, (void *)k<3>, (void *)k<4>, (void *)k<5>, (void *)k<6>, &hidden};
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("language", ["cuda", "hip"])
def test_a_device_compile_depends_on_the_code_of_every_pass(start_job, checkout, tmp_path, language):
    command = ["clang++-19", "-x", language, "-nogpuinc", "-nogpulib", "-O3", "-MD", "-c", "a.cu"]
    if language == "cuda":
        for name in ("ptxas", "fatbinary"):
            script(checkout / "T/bin" / name, f'exec {tool("nvcc", "12.6").parent / name} "$@"')
        write(
            checkout,
            {"T/include/cuda.h": "#define CUDA_VERSION 12030\n", "T/nvvm/libdevice/libdevice.10.bc": ""},
        )
        command += ["--cuda-path=T", "--cuda-gpu-arch=sm_80", "--cuda-gpu-arch=sm_90", "-DSIZE=16"]
    else:
        tool("ld.lld-19")
        command += ["--offload-arch=gfx906", "--offload-arch=gfx90a", "-DSIZE=10"]
    (temporary := tmp_path / "temporary").mkdir()
    second_only = (
        "#if __CUDA_ARCH__ == 900 || defined(__gfx90a__)\n#define FACTOR 5\n#else\n#define FACTOR 3\n#endif"
    )
    job = start_job()
    for text in (
        "#define FACTOR 3",
        "struct Unused;\n#define FACTOR 3",
        second_only,
        "int host;\n#define FACTOR 3",
    ):
        write(checkout, {"a.cu": DEVICE, "shared.h": text + "\n"})
        assert plain.as_plain(job, command, checkout, TMPDIR=str(temporary)).kind == "miss"
    assert reused(job) == 1 and not [path for path in temporary.rglob("*") if path.is_file()]

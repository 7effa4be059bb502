"""Each class of option that is neither simply in the key nor refused, held against the plain compiler."""

import re
import subprocess

import pytest

from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.options import gnu
from cacheclient.compile.options.table import Effect
from testbed.jobs import script, write
from testbed.tools import in_environment, tool
from tests.compilers import objects, plain
from tests.compilers.sweep import llvm_listing
from tests.compilers.test_arguments import read

SOURCES = {"a.c": '#include "a.h"\nint f(int n) { return n * A; }\n', "a.h": "#define A 3\n"}
TOOLKITS = ("11.8", "12.0", "12.4", "12.6", "12.9", "13.0", "13.2", "13.5")


@pytest.fixture
def folder(jobs):
    return write(jobs.new_folder(), SOURCES)


@pytest.fixture
def outcome(jobs, folder):
    """Of a compile that gives what the plain compiler gives: hit, miss, plain, or why it is uncacheable."""

    def compile(*command, read=plain.content, job=jobs[0], **variables):
        found = plain.as_plain(job, command, folder, read, **variables)
        return next(iter(found.uncacheable), found.kind)

    return compile


def test_no_option_that_llvm_lists_with_a_file_is_cached():
    def is_cached(option):
        return gnu.read_for("llvm", [option.name + "=word" * bool(option.value)])[0].effect is Effect.KEY

    listing = llvm_listing()
    takes_text = [
        each for each in listing if each.value not in ("", "value", "uint", "int", "ulong", "number")
    ]
    with_files = [
        each for each in takes_text if re.search(r"(?i)\b(file(name)?|path|directory)\b", " ".join(each[1:]))
    ]
    assert len(with_files) > 40 and [each.name for each in with_files if is_cached(each)] == []
    assert sum(map(is_cached, listing)) > 0.85 * len(listing)


def test_llvms_options_are_in_the_key(outcome, folder):
    write(folder, {"a.c": "static int g(int n) { return n * n / 7; }\nint f(int n) { return g(g(n)); }\n"})
    command = ["clang-19", "-O2", "-c", "a.c", "-mllvm", "-enable-post-misched=0", "-mllvm"]
    for words in (["-inline-threshold=-99"], ["-inline-threshold", "-mllvm", "500"], ["-regalloc=basic"]):
        assert [outcome(*command, *words) for _ in range(2)] == ["miss", "hit"]
    assert outcome(*command, "-info-output-file=x") == "the option -info-output-file (see --trust-options)"


@pytest.mark.parametrize(
    ("compiler", "options"),
    [
        ("gcc", "-Wp,-MD,d -Wp,-MT,x.o"),
        pytest.param("gcc", "-Wp,-MD,d,-MT,x.o,-MP", marks=pytest.mark.slow),
        ("gcc", "-Wp,-MMD,d -MT y.o -Wp,-MQ,x$.o -Wp,-MT,z.o -Wp,-MP"),
        pytest.param("gcc", "-MD -MF d -Wp,-MT,x.o", marks=pytest.mark.slow),
        pytest.param("gcc", "-Wp,-MD,d -MT y.o", marks=pytest.mark.slow),
        pytest.param("gcc", "-Wp,-MD,d", marks=pytest.mark.slow),
        ("gcc", "-MMD -MD -MF d"),
        pytest.param("gcc", "-MD -MMD", marks=pytest.mark.slow),
        ("clang-19", "-Wp,-MD,d -Wp,-MT,x.o"),
        pytest.param("clang-19", "-Wp,-MMD,d -MT y.o -Wp,-MT,z.o -Wp,-MP", marks=pytest.mark.slow),
        pytest.param("clang-19", "-MD -MF d -Wp,-MT,x.o", marks=pytest.mark.slow),
    ],
)
def test_dependency_options_for_the_preprocessor(outcome, compiler, options):
    assert [outcome(compiler, *options.split(), "-c", "a.c", "-o", "out.o") for _ in range(2)] == [
        "miss",
        "hit",
    ]


@pytest.mark.parametrize(
    ("compiler", "option"),
    [
        ("gcc", "-g3"),
        pytest.param("gcc", "-ggdb3", marks=pytest.mark.slow),
        pytest.param("clang-19", "-fdebug-macro", marks=pytest.mark.slow),
    ],
)
def test_macros_in_debug_information(outcome, folder, compiler, option):
    command = [compiler, "-g", option, "-c", "a.c"]
    assert [outcome(*command, f'-DUNUSED="{text}"') for text in "aab"] == ["miss", "hit", "miss"]
    write(folder, {"a.c": "char stamp[] = __TIMESTAMP__;\n"})
    assert "__TIMESTAMP__" in outcome(*command)


def test_a_map_for_debug_information_is_in_the_key_only_where_it_shows(outcome, folder):
    def versions(*command):
        maps = [f"-fdebug-prefix-map={folder}=/usr/local/src/conda/p-{version}" for version in (1, 2)]
        return [outcome(*command, each, "-c", folder / "a.c") for each in maps]

    assert versions("gcc", "-O2") == ["miss", "hit"]
    for command in (["gcc", "-g"], ["gcc", "-fverbose-asm"], ["gcc", "-frecord-gcc-switches"], ["clang-19"]):
        assert versions(*command) == ["miss", "miss"], command
    write(folder, {"a.c": f'asm(".file 1 \\"{folder}/a.c\\"\\n.loc 1 1\\nnop");\n'})
    assert all("inline assembly" in reason for reason in versions("gcc"))


def test_the_linkers_options_are_in_the_key_only_where_a_message_names_them(outcome):
    for compiler, expected in (("gcc", ["miss", "hit"]), ("clang-19", ["miss", "miss"])):
        lines = [[f"-L/{name}", f"-l{name}", f"-Wl,-rpath,/{name}"] for name in ("one", "two")]
        assert [outcome(compiler, "-c", "a.c", *words) for words in lines] == expected


@pytest.mark.parametrize("option", ["-MJ", pytest.param("--serialize-diagnostics", marks=pytest.mark.slow)])
def test_an_output_that_an_option_names_comes_back(outcome, folder, option):
    write(folder, {"a.c": "#warning noted\nint a;\n"})
    kinds = [outcome("clang-19", "-c", "a.c", option, name) for name in ("one", "one", "two", "two")]
    assert kinds == ["miss", "hit", "miss", "hit"]


def test_switches_with_plain_values_and_reports_to_the_terminal(outcome):
    command = ["gcc", "-O3", "-c", "a.c", "-fopt-info-all", "-fdiagnostics-minimum-margin-width=3"]
    assert [outcome(*command) for _ in range(2)] == ["miss", "hit"]
    assert outcome(*command[:4], "-fopt-info-all=report") == "the option -fopt-info-all"


@pytest.mark.parametrize("version", ["12", pytest.param("15", marks=pytest.mark.slow)])
def test_modules_that_are_turned_on_and_not_used(outcome, folder, version):
    """As CMake compiles each C++20 source. From gcc 14 on, that writes a list of modules too."""
    compiler = "g++" if version == "12" else in_environment("cuda-13.2", "x86_64-conda-linux-gnu-g++")
    write(folder, {"a.cpp": SOURCES["a.c"] + "int import;\n", "map": "$root .\n"})
    modules = [compiler, "-std=gnu++20", "-fmodules-ts"]
    command = [*modules, "-MD", "-MF", "a.d", "-fmodule-mapper=map", "-MD", "-x", "c++", "-o", "a.cpp.o"]
    command += ["-c", "a.cpp", *(["-fdeps-format=p1689r5"] if version == "15" else [])]
    assert [outcome(*command) for _ in range(2)] == ["miss", "hit"]

    for header in ("./a.h", folder / "a.h"):  # gcc imports a header whose compiled form it finds.
        write(folder, {"a.cpp": f'#include "{header}"\nint a = A;\n', "map": "$root gcm.cache\n"})
        assert [outcome(*command) for _ in range(2)] == ["miss", "hit"]
        subprocess.run([*modules, "-x", "c++-header", header], cwd=folder, check=True)
        assert outcome(*command) == "C++ modules"
        subprocess.run(["rm", "-r", folder / "gcm.cache"], check=True)
    write(folder, {"a.cpp": "export module m;\n", "map": "$root .\nm m.gcm\n"})
    assert outcome(*command, read=lambda path: path.name) == "C++ modules"
    assert outcome(*modules, "-c", "a.cpp", read=lambda path: path.name) == "C++ modules"


def test_trust_lifts_what_is_unknown_or_doubted_and_nothing_that_is_known_to_be_wrong(start_job, checkout):
    job = start_job("--trust-options", "-finput-charset -P -dumpbase-ext -save-temps")
    write(checkout, SOURCES)

    def outcomes(*words):
        found = [plain.as_plain(job, ["gcc", *words, "-c", "a.c"], checkout) for _ in range(2)]
        return [next(iter(each.uncacheable), each.kind) for each in found]

    for words in (["-finput-charset=ISO-8859-1"], ["-P"], ["-dumpbase-ext", ".c"]):
        assert outcomes(*words) == ["miss", "hit"], words
    assert outcomes("-C") == ["the option -C (see --trust-options)"] * 2
    assert outcomes("-save-temps") == ["the option -save-temps"] * 2


def test_openmp_for_a_device_needs_trust():
    command = ["clang-19", "-fopenmp", "--offload-arch=gfx90a", "-nogpulib", "-nogpuinc", "-c", "a.c"]
    with pytest.raises(Uncacheable, match=r"--offload-arch \(see --trust-options\)"):
        read(" ".join(command))


def test_a_path_or_a_macro_that_only_looks_like_a_stream(outcome, folder):
    write(folder, {"dev/stdlib/a.c": "int a;\n", "proc/self/tmpxft_.h": ""})
    command = ["gcc", "-c", folder / "dev/stdlib/a.c", f"-I{folder}/proc/self/", "-DLOG=/dev/stderr"]
    assert [outcome(*command) for _ in range(2)] == ["miss", "hit"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("gcc -shared a.c -o a.so", "a compile and a link in one call"),
        ("gcc -x c -c - -o a.o <a.c", "a source from a pipe"),
        ("cat a.c | gcc -x c -c /dev/stdin -I. -o a.o", "a source from a pipe"),
        ("clang-19 -c a.c @<(echo -DB)", "a response file that is a pipe"),
        ("gcc -c a.c -include <(echo 'int b;')", "an option that names a pipe or an open file"),
        ("gcc -v -c a.c", "the option -v"),
        ("ar rc libb.a && gcc -c a.c libb.a", "an object or a library among the sources"),
        ("cp a.c b.c && gcc -c a.c b.c", "several sources in one call"),
        ("gcc -E a.c && gcc -M a.c && gcc -fsyntax-only a.c && gcc -v && gcc -print-search-dirs", None),
        ("echo 'export module m;' >m.cppm && clang-19 -std=c++20 -c m.cppm", "C++ modules"),
        ("gcc -Werror -fno-common -c -x c /dev/null -o trial.o", None),
        ("cp a.c conftest.c && gcc -shared conftest.c -o conftest", None),
        ("/usr/bin/gcc -c a.c && gcc -shared a.o -o a.so", None),
    ],
)
def test_every_compile_that_runs_plainly_is_counted(jobs, folder, line, reason):
    line = re.sub(r"(?<!/)\b(gcc|clang-19)\b", rf"{jobs[0].launcher} \1", line)
    found = jobs[0].run("bash", "-c", line, cwd=folder)
    assert (
        found.uncacheable == ({reason: 1} if reason else {}) and not found.hits + found.misses + found.errors
    )


def test_nvccs_threads_cost_no_hit(jobs, folder):
    """Before CUDA 13, a dry run with threads fails."""
    write(folder, {"a.cu": "__global__ void kernel() {}\n"})
    command = [tool("nvcc", "12.6"), "-c", "a.cu", "-arch=compute_80", "-code=sm_80,sm_86", "--threads"]
    assert [jobs[0].compile(*command, number, cwd=folder).kind for number in "42"] == ["miss", "hit"]


@pytest.mark.slow
@pytest.mark.parametrize("version", TOOLKITS)
def test_the_number_of_nvccs_threads_is_not_in_the_key(outcome, folder, version):
    nvcc = tool("nvcc", version) if version == "13.0" else in_environment(f"cuda-{version}", "nvcc")
    source = '#if __CUDA_ARCH__ == 860\n#include "a.h"\n#else\n#define A 1\n#endif\n'
    write(folder, {"a.cu": source + "__global__ void kernel(int *out) { *out = A; }\n"})
    command = [nvcc, "-c", "a.cu", "-MD", "-no-compress", "-gencode=arch=compute_80,code=sm_80"]
    command += ["-gencode=arch=compute_86,code=sm_86"]

    def code(path):
        return objects.contents(path) if path.suffix == ".o" else path.read_bytes()

    assert [outcome(*command, *words, read=code) for words in (["--threads", "4"], ["-t0"])] == [
        "miss",
        "hit",
    ]
    write(folder, {"a.h": "#define A 4\n"})
    assert [outcome(*command, *words, read=code) for words in ([], ["--threads=2"])] == ["miss", "hit"]
    assert outcome(*command, "--threads", "ON") == "plain"
    assert outcome(*command, "-t2", "-t3", read=code) == "miss"  # nvcc warns of the second.


@pytest.mark.slow
@pytest.mark.parametrize("version", ["12.6", "13.0"])
def test_threads_that_a_wrapper_script_adds(jobs, folder, version):
    nvcc = script(folder / "nvcc", f'exec {tool("nvcc", version)} "$@" --threads 4')
    write(folder, {"a.cu": "__global__ void kernel() {}\n"})
    command = [nvcc, "-c", "a.cu", *(f"-gencode=arch=compute_{n},code=sm_{n}" for n in (75, 80, 86, 90))]
    assert [jobs[0].compile(*command, cwd=folder).kind for _ in range(6)] == ["miss", *["hit"] * 5]


@pytest.mark.slow
def test_the_native_architecture_is_that_of_this_runners_gpu(start_job, checkout, tmp_path):
    """A script stands in for the program with which nvcc asks the driver."""
    real = in_environment("cuda-13.5", "nvcc").parents[1] / "nvidia/cu13"
    subprocess.run(["cp", "-rs", real.resolve(), tmp_path / "cuda"], check=True)
    subprocess.run(["cp", "--remove-destination", real / "bin/nvcc", tmp_path / "cuda/bin"], check=True)
    (tmp_path / "cuda/bin/__nvcc_device_query").unlink()
    write(checkout, {"a.cu": "__global__ void kernel() {}\n"})
    for gpu, kind in ((80, "miss"), (90, "miss"), (80, "hit")):
        script(tmp_path / "cuda/bin/__nvcc_device_query", f"printf {gpu}")
        job = start_job()
        assert job.compile(tmp_path / "cuda/bin/nvcc", "-arch=native", "-c", "a.cu").kind == kind
        assert f"sm_{gpu}".encode() in (checkout / "a.o").read_bytes()
        job.stop()

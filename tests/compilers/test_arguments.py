"""The pure parts: reading and rewriting command lines, paths and dependency files."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheclient.compile import compilers, depfile
from cacheclient.compile.call import Call
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.inputs import directives, receipt
from cacheclient.compile.inputs.roots import Root, Roots
from cacheclient.compile.options import cl, gnu, nvcc, quoting
from cacheclient.compile.options.table import words_of
from cacheclient.link.settings import Settings

WORDS = st.lists(st.text(' \t\\"/aZi@é', max_size=8), max_size=6)
NVCC_WORDS = ["-c", "-o", "-I", "-Ia", "-isystem=b", "a.cu", "-Xcompiler", "-O2", "--std", "=", "", "-MD"]


class Reading(Call):
    run = check_wanted = None


def read(line):
    return compilers.read(Reading(Settings(""), line.split(), {}))


def expand_for_cl(words, read_file):
    return quoting.expand(words, lambda path: quoting.split_for_cl(quoting.decode_for_cl(read_file(path))))


def parse(words, read_file=None):
    return nvcc.read(words, read_file and (lambda path: quoting.split_for_nvcc(read_file(path).encode())))


@given(WORDS)
def test_cl_words_survive_quoting_by_us_and_by_python(words):
    assert quoting.split_for_cl(quoting.join_for_cl(words)) == words
    assert quoting.split_for_cl(subprocess.list2cmdline(words)) == words


def test_cl_splits_as_windows_does():
    text = '/Fo"x64\\Debug\\\\" /I"C:\\a b"\r\n/D"A=""x""" C:\\dir\\ ""'
    assert quoting.split_for_cl(text) == ["/Fox64\\Debug\\", "/IC:\\a b", '/DA="x"', "C:\\dir\\", ""]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_cl_response_files_in_each_encoding(encoding):
    files = {"outer": "/c @inner\r\n".encode(encoding), "inner": '"é b.c"'.encode(encoding)}
    assert expand_for_cl(["/O2", "@outer"], files.get) == ["/O2", "/c", "é b.c"]


@pytest.mark.parametrize("content", [b"@self", b"\xff\xfe\0"])
def test_a_response_file_that_cannot_be_read_is_uncacheable(content):
    with pytest.raises(Uncacheable):
        expand_for_cl(["@self"], lambda _: content)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("/c /src/a.b.cpp /DX=y.c /FI z.c", "a.b.obj"),
        ("/Fo: out/ /Tp a.inl", "out/a.obj"),
        ("/Fofirst.obj -Foout/ /Tca.x", "out/a.obj"),
        ("/Fo:x.obj a.c", "x.obj"),
        ("/wd 4100 /F 4096 a.c", "a.obj"),
    ],
)
def test_cls_object_is_named(line, expected):
    assert read(f"cl /c {line}").output == expected


def test_only_cls_own_debug_options_are_rewritten():
    kept = ["/D", "/Zi", "/DZi", "/Zi.c", "/zi", "/link", "/Zi"]
    assert words_of(cl.embed_debug_info(cl.read(["/Zi", "-ZI", *kept]))) == ["/Z7", "-Z7", *kept]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["-Xcompiler", "/Zi"], ["-Xcompiler", "/Z7"]),
        (["-Xcompiler=-MDd -Zi -Ob0"], ["-Xcompiler=-MDd -Z7 -Ob0"]),
        (["--compiler-options", '"/W3,/ZI,/ZI,/Zi"'], ["--compiler-options", '"/W3,/Z7,/Z7,/Z7"']),
        (["-Zi"], ["-Z7"]),
        (["-DA=/Zi", "-Xcompiler", "/I/Zi /Zinc"], ["-DA=/Zi", "-Xcompiler", "/I/Zi /Zinc"]),
    ],
)
def test_nvcc_passes_z7_to_its_host_compiler(given, expected):
    assert words_of(nvcc.embed_debug_info(parse(given))) == expected


@given(st.lists(st.sampled_from(NVCC_WORDS)))
def test_reading_nvccs_arguments_loses_none(words):
    assert words_of(nvcc.embed_debug_info(parse(words))) == words


def test_nvcc_options_files_are_read_in_place():
    files = {"a": '-DA="x y"\r\n-optf c', "b": '  "-I/s p"-q\t-O2\n', "c": "-g"}
    options = parse(["-c", "--options-file=a,b", "k.cu"], files.get)
    assert words_of(options) == ["-c", "-DA=x y", "-g", "-I/s p-q", "-O2", "k.cu"]


@pytest.mark.parametrize("text", ["-optf self", "-DA='b'", "-DA=\\b", '-DA="b'])
def test_an_nvcc_options_file_that_could_be_misread_is_uncacheable(text):
    with pytest.raises(Uncacheable):
        parse(["-optf", "self"], lambda _: text)


@pytest.mark.parametrize(
    ("line", "output", "dependencies"),
    [
        ("-c src/a.cu", "a.o", None),
        ("--ptx src/a.b.cu -MMD", "a.b.ptx", "a.b.d"),
        ("-dc a.cu --output-file=out/x.cu.o -MD", "out/x.cu.o", "out/x.cu.d"),
        ("-x cu -c a.cpp -o a.o -MD --dependency-output=z.d -Xcudafe --remarks -std c++17", "a.o", "z.d"),
    ],
)
def test_nvccs_outputs(line, output, dependencies):
    compile = read(f"nvcc {line}")
    assert (compile.output, compile.dependencies and compile.dependencies.path) == (output, dependencies)


@pytest.mark.parametrize(
    "extra",
    [
        *(
            "b.cu",
            "--save-temps",
            "-odir x",
            "-DA=$HOME",
            "-MF x",
        ),
        *("-Xcompiler=-O2,@more", "-Xcompiler -fprofile-use", "-gsplit-dwarf", "-Xptxas -optf,x", "-o -"),
        *("-Xcompiler=-Wp,-MD,x", "-Xcompiler=/Zi"),
    ],
)
def test_nvcc_options_with_inputs_or_outputs_that_no_key_covers(extra):
    with pytest.raises(Uncacheable):
        read(f"nvcc -c a.cu {extra}")


@given(
    st.lists(st.sampled_from(["-c", "-o", "-Ia", "-I", "a.c", "-Xclang", "-Wp,-DA", "-MF", "", "-fnew=1"]))
)
def test_reading_gccs_arguments_loses_none(words):
    assert words_of(gnu.DRIVER.read(words)) == words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/src/a.c -I/src -isystem/src/i x=/src", "/new/a.c -I/new -isystem/new/i x=/new"),
        ("\x1b[01m\x1b[K/src/a.c:1", "\x1b[01m\x1b[K/new/a.c:1"),
        ("/src/build/a.h /src/builder", "/elsewhere/a.h /new/builder"),
        ("/usr/src/a ../src/a /src2/a /src.d", "/usr/src/a ../src/a /src2/a /src.d"),
    ],
)
def test_text_moves_from_one_runners_folders_to_anothers(text, expected):
    first = Roots((Root("checkout", "/src"), Root("build folder", "/src/build")))
    second = Roots((Root("checkout", "/new"), Root("build folder", "/elsewhere")))
    assert second.reveal(first.hide(text)) == expected


@given(st.text("/srcbuild -I.", max_size=30))
def test_hiding_the_roots_loses_nothing(text):
    roots = Roots((Root("checkout", "/s"), Root("build folder", "/s/b")))
    assert roots.reveal(roots.hide(text)) == text


@given(
    st.sampled_from(["gcc", "clang", "nvcc"]),
    st.lists(st.text("a #$:/é", min_size=1, max_size=40), min_size=1, max_size=6),
    st.booleans(),
)
def test_dependency_files_keep_their_paths(family, paths, phony):
    text = depfile.render(family, depfile.Request("", ["C:/a.o"], True, phony), paths)
    assert depfile.parse(text) == (["C:/a.o"], paths, paths[1:] if phony else [])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("#if defined(__has_include) && __has_include ( <a.h> ) // __has_include(b(c))", {"a.h"}),
        ("#ifndef __has_include\n#define __has_include(x) 0\n#endif", set()),
        ('#define H __has_include\n#define G(x) \\\n H(x)\n#if G("a.h")', {"a.h"}),
        ("#define N <a.h>\n#if __has_include(N) || __has_include_next(<b.h>)", {"a.h", "b.h"}),
    ],
)
def test_the_names_that_has_include_asks_about(text, names):
    assert {header.name for header in directives.probed([directives.read(text.encode()).others])} == names


@pytest.mark.parametrize("text", ["#if __has_include(S(a))", "#define N S(a)\n#if __has_include(N)"])
def test_a_computed_name_in_has_include_is_uncacheable(text):
    with pytest.raises(Uncacheable):
        directives.probed([directives.read(text.encode()).others])


@pytest.mark.parametrize("content", [b"", b"warning\n", b"0" * 40 + b" [1, 2]\n", b"0" * 40 + b" [\n"])
def test_what_is_no_whole_receipt_is_no_hit(content):
    assert receipt.parse(content) is None

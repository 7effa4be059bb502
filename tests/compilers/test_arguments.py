"""The pure parts: reading and rewriting command lines, paths and dependency files."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheclient.launcher import cl_arguments, depfile, lookups, nvcc_arguments
from cacheclient.launcher.call import Uncacheable
from cacheclient.launcher.nvcc import sccache_problem
from cacheclient.launcher.nvcc_arguments import Compile, parse, words_of
from cacheclient.launcher.paths import Relativizer

WORDS = st.lists(st.text(' \t\\"/aZi@é', max_size=8), max_size=6)
NVCC_WORDS = ["-c", "-o", "-I", "-Ia", "-isystem=b", "a.cu", "-Xcompiler", "-O2", "--std", "=", "", "-MD"]


@given(WORDS)
def test_cl_words_survive_quoting_by_us_and_by_python(words):
    assert cl_arguments.split(cl_arguments.join(words)) == words
    assert cl_arguments.split(subprocess.list2cmdline(words)) == words


def test_cl_splits_as_windows_does():
    text = '/Fo"x64\\Debug\\\\" /I"C:\\a b"\r\n/D"A=""x""" C:\\dir\\ ""'
    assert cl_arguments.split(text) == ["/Fox64\\Debug\\", "/IC:\\a b", '/DA="x"', "C:\\dir\\", ""]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_cl_response_files_in_each_encoding(encoding):
    files = {"outer": "/c @inner\r\n".encode(encoding), "inner": '"é b.c"'.encode(encoding)}
    assert cl_arguments.expand(["/O2", "@outer"], files.get) == ["/O2", "/c", "é b.c"]


@pytest.mark.parametrize("content", [b"@self", b"\xff\xfe\0"])
def test_a_response_file_that_cannot_be_read_is_uncacheable(content):
    with pytest.raises(Uncacheable):
        cl_arguments.expand(["@self"], lambda _: content)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("/c /src/a.b.cpp /DX=y.c /FI z.c", "/Foa.b.obj /c /src/a.b.cpp /DX=y.c /FI z.c"),
        ("/Fo: out/ /Tp a.inl", "/Foout/a.obj /Tp a.inl"),
        ("/Fofirst.obj -Foout/ /Tca.x", "/Foout/a.obj /Tca.x"),
        ("/Fo:x.obj a.c", "/Fo:x.obj a.c"),
    ],
)
def test_cls_object_is_named(line, expected):
    assert cl_arguments.name_object(line.split()) == expected.split()


def test_only_cls_own_debug_options_are_rewritten():
    kept = ["/D", "/Zi", "/DZi", "/Zi.c", "/zi", "/link", "/Zi"]
    assert cl_arguments.embed_debug_info(["/Zi", "-ZI", *kept]) == ["/Z7", "-Z7", *kept]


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
    assert words_of(nvcc_arguments.embed_debug_info(parse(given))) == expected


@given(st.lists(st.sampled_from(NVCC_WORDS)))
def test_reading_nvccs_arguments_loses_none(words):
    assert words_of(nvcc_arguments.embed_debug_info(parse(words))) == words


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
        ("-x cu -c a.cpp -o a.o -MD --dependency-output=z.d -Xcudafe --x -std c++17", "a.o", "z.d"),
    ],
)
def test_nvccs_outputs(line, output, dependencies):
    compile = Compile(parse(line.split()))
    assert (compile.output, compile.depfile) == (output, dependencies)


@pytest.mark.parametrize(
    "extra",
    [
        *(
            "b.cu",
            "--gpu-architecture native",
            "--save-temps",
            "-odir x",
            "-DA=$HOME",
            "-DA=__TIME__",
            "-MF x",
        ),
        *("-Xcompiler=-O2,@more", "-Xcompiler -fprofile-use=x", "-gsplit-dwarf", "-Xptxas -optf,x", "-o -"),
        *("-Xcompiler=-Wp,-MD,x", "-Xcompiler=/Zi", "-mcpu=native"),
    ],
)
def test_nvcc_options_with_inputs_or_outputs_that_no_key_covers(extra):
    with pytest.raises(Uncacheable):
        Compile(parse(["-c", "a.cu", *extra.split()]))


@pytest.mark.parametrize(
    ("sccache", "cuda", "bad"),
    [
        ((0, 9, 0), (12, 4), True),
        ((0, 9, 1), (13, 2), False),
        ((0, 17, 0), (13, 3), True),
        ((0, 18, 0), (13, 3), False),
    ],
)
def test_known_bad_pairs(sccache, cuda, bad):
    assert bool(sccache_problem(sccache, cuda)) == bad


@pytest.mark.parametrize(
    ("cwd", "path", "expected"),
    [
        ("/real/build", "/real/src/a.cu", "../src/a.cu"),
        ("/real/build", "/link/build/gen", "gen"),
        ("/real/build", "/link", ".."),
        ("/real", "/real", "."),
        ("/real", "/real/-a", "./-a"),
        ("/real/build", "/real/linked/../x", "../linked/../x"),
        ("/real/build", "/really/a", "/really/a"),
        ("/elsewhere", "/link/a", "../real/a"),
        ("/real", "src/a", "src/a"),
    ],
)
def test_paths_in_the_checkout_become_relative(cwd, path, expected):
    assert Relativizer("/link", "/real", cwd)(path) == expected


@given(st.lists(st.text("a #$:/é", min_size=1, max_size=6), min_size=1, max_size=4), st.booleans())
def test_dependency_files_keep_their_paths(paths, phony):
    assert depfile.parse(depfile.render("C:/a.o", paths, phony)) == paths


@pytest.mark.parametrize("stderr", [b"", b"warning\n", lookups.MARK + b"damaged"])
def test_a_result_without_its_lookups_is_no_hit(stderr):
    assert not lookups.still_hold(lookups.split(stderr)[1])

"""What the lexer takes for a directive, against the compilers' own preprocessors."""

import random
import subprocess

import pytest

from cacheclient.compile.inputs import directives

PIECES = [
    "/*",
    "*/",
    "//",
    '"',
    "'",
    "\\\n",
    "\n",
    "\n",
    'R"(',
    ')"',
    'R"x(',
    ')x"',
    "1'0",
    " ",
    "a",
    "\\",
    "??/",
]


@pytest.mark.parametrize("command", ["g++ -x c++", "gcc -x c -std=c99", "clang++-19 -x c++"])
def test_no_include_that_a_compiler_obeys_is_overlooked(tmp_path, command):
    draw, obeyed = random.Random(command), 0
    (tmp_path / "h.h").write_text("was_included\n")
    for number in range(60):
        before, after = ("".join(draw.choices(PIECES, k=draw.randrange(8))) for _ in range(2))
        (tmp_path / f"{number}.c").write_text(f'{before}\n#include "h.h"\n{after}\n*/\n')
    for number in range(60):
        done = subprocess.run(
            [*command.split(), "-E", "-w", f"{number}.c"], cwd=tmp_path, capture_output=True
        )
        if b"was_included" in done.stdout and done.returncode == 0:
            obeyed += 1
            text = (tmp_path / f"{number}.c").read_bytes()
            assert ("h.h", True) in directives.read(text).included, text
    assert obeyed > 10


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (b'/* #include "no.h" */\n// #include "no.h"\nchar s[] = "#include <no.h>";', []),
        (b'\xef\xbb\xbf# /* a */ inc\\\r\nlude /* b\n */ "a.h"\r%:include <b//c.h>\n', ["a.h", "b//c.h"]),
        (b"#include <it's.h>\n#import <b.h> /* '\n#include <no.h> */", ["b.h", "it's.h"]),
    ],
)
def test_comments_and_strings_hide_a_directive_and_break_none(text, names):
    assert sorted(header.name for header in directives.read(text).included) == names


@pytest.mark.parametrize(
    "piece", [b"include /**/ ", b"/* ", b'"\\', b"'", b'R"(', b"<a ", b"#if __has_include(<a>) \n"]
)
def test_a_long_repetition_is_read_in_linear_time(piece):
    """Time that grows faster would not end within the test's limit."""
    assert not directives.read(piece * 100_000).included

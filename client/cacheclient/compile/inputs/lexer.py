"""C's tokens: line splices, comments, literals, raw strings and header names. Linear time, and no I/O.

C++, C and assembly cut some text into other tokens, and a header does not say which of them reads it. Such a
text is read in each way, and whoever asks takes what any reading says.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple


class Dialect(NamedTuple):
    is_modern: bool
    """It has raw strings and digit separators."""
    has_lone_quotes: bool
    """A quote that nothing closes stands alone. Otherwise it takes the rest of its line."""


CXX = Dialect(is_modern=True, has_lone_quotes=False)
C = Dialect(is_modern=False, has_lone_quotes=False)
ASSEMBLY = Dialect(is_modern=False, has_lone_quotes=True)

_SPLICE = re.compile(rb"\\[ \t]*\n")
_TRIGRAPH = re.compile(rb"\?\?([=/'])")
_TRIGRAPHS = {b"=": b"#", b"/": b"\\", b"'": b"^"}
_OPENER = re.compile(rb"/[/*]|[\"']")
_STRING = rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*'
_CHARACTER = rb"'[^'\\\n]*(?:\\.[^'\\\n]*)*"
_LITERAL = {b'"': re.compile(_STRING + b'(")?'), b"'": re.compile(_CHARACTER + b"(')?")}
_RAW_PREFIX = re.compile(rb"(?<![\w$])(?:u8|[uUL])?R\Z")
_RAW_OPENER = re.compile(rb'"([^ ()\\\t\n]{0,16})\(')
_NUMBER_END = re.compile(rb"(?<![\w$.'])\.?\d[\w.']*\Z")
_HEADER_START = re.compile(rb"(?:include|include_next|import|embed)_*[ \t(]*<[^>\n]*\Z")
_LOOK_BACK = 200  # No number or header's name is longer.
_DIRECTIVE = re.compile(rb"^[ \t\f\v]*(?:#|%:)([^\n]*)", re.MULTILINE)
_TOKEN = re.compile(
    rb"<[^<>\s][^<>\n]*>(?=[ \t]*(?:[),]|\Z))|" + _STRING + b'"?|' + _CHARACTER + rb"'?|[\w$]+|##|\S"
)
_LINE_MARK = re.compile(rb"\n#(?: |line )\d[^\n]*")


def readings(text: bytes) -> list[bytes]:
    """The text with its lines joined, a space for each comment and "" for each raw string."""
    text = text[3:] if text.startswith(b"\xef\xbb\xbf") else text
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    found, is_ambiguous = _code(text, CXX)
    if not is_ambiguous and not _TRIGRAPH.search(text):
        return [found]
    strict = _TRIGRAPH.sub(lambda sign: _TRIGRAPHS[sign[1]], text)
    others = [_code(each, dialect)[0] for each in {text, strict} for dialect in (CXX, C, ASSEMBLY)]
    return sorted({found, *others})


def directives(code: bytes) -> list[bytes]:
    """What follows the # of each directive in a reading."""
    return [line.strip() for line in _DIRECTIVE.findall(code)]


def tokens(directive: bytes) -> list[bytes]:
    return _TOKEN.findall(directive)


def without_line_marks(preprocessed: bytes) -> bytes:
    return _LINE_MARK.sub(b"", b"\n" + preprocessed)


def strings(preprocessed: bytes) -> Iterator[bytes]:
    """The strings of a preprocessed text, as they are spelled. Those that follow each other are one."""
    text, position = without_line_marks(preprocessed), 0
    parts: list[bytes] = []
    for start, end in _spans(text, CXX):
        if text[start] == ord('"'):
            if parts and text[position:start].strip():
                yield b"".join(parts)
                parts = []
            parts.append(text[start + 1 : end - 1])
            position = end
    yield b"".join(parts)


def _code(text: bytes, dialect: Dialect) -> tuple[bytes, bool]:
    """One reading, and whether another could differ."""
    text = _SPLICE.sub(b"", text)
    kept: list[bytes] = []
    position, is_ambiguous = 0, False
    for start, end in _spans(text, dialect):
        first = text[start]
        if first == ord("/"):
            kept += text[position:start], b" "
            position = end
        elif dialect.is_modern and first == ord('"') and _raw_end(text, start):
            kept += text[position:start], b'""'
            position, is_ambiguous = end, True
        elif text[end - 1] != first or end == start + 1:  # A quote that nothing closes, or a digit separator.
            is_ambiguous = True
    return b"".join(kept) + text[position:], is_ambiguous


def _spans(text: bytes, dialect: Dialect) -> Iterator[tuple[int, int]]:
    """Where each comment and literal starts and ends."""
    is_modern = dialect.is_modern
    position = unclosed_until = 0
    while opener := _OPENER.search(text, position):
        start, sign = opener.start(), opener[0]
        before = b""
        if text[start - 1] not in b" \n\t(":  # Most follow a space, and then none of it matters.
            before = text[max(start - _LOOK_BACK, 0) : start].rpartition(b"\n")[2]
        if b"<" in before and _HEADER_START.search(before):
            position = start + 1
            continue
        if sign == b"//":
            position = _after(text, b"\n", start, keeps=False)
        elif sign == b"/*":
            position = _after(text, b"*/", start + 2)
        elif is_modern and sign == b'"' and (end := _raw_end(text, start)):
            position = end
        elif start < unclosed_until or (is_modern and sign == b"'" and _NUMBER_END.search(before)):
            position = start + 1
        else:
            literal = _LITERAL[sign].match(text, start)
            assert literal
            position = literal.end()
            if not literal[1] and dialect.has_lone_quotes:
                position, unclosed_until = start + 1, position
        yield start, position


def _raw_end(text: bytes, quote: int) -> int:
    """Where the raw string that this quote opens ends, or 0 if it opens none."""
    if text[quote - 1 : quote] != b"R" or not _RAW_PREFIX.search(text[max(quote - 4, 0) : quote]):
        return 0
    opener = _RAW_OPENER.match(text, quote)
    return _after(text, b")" + opener[1] + b'"', opener.end()) if opener else 0


def _after(text: bytes, closer: bytes, start: int, *, keeps: bool = True) -> int:
    found = text.find(closer, start)
    return len(text) if found < 0 else found + len(closer) * keeps

"""What the text of sources says about other files. No I/O.

These are patterns and not a preprocessor, so they also find what stands in dead code. That costs hits at
most.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from cacheclient.launcher.call import decode
from cacheclient.launcher.errors import Uncacheable

EMBEDS = "a source that embeds a file (.incbin, .include, #embed)"
_COMPUTED = "a __has_include whose header's name is computed"
_NAME = rb'([<"])([^<>"\t\r\n\0]+)[>"]'
# Each pattern starts with a literal, which makes its search fast.
_INCLUDE = re.compile(rb"include(?:_next)?(?:\s|\\|/\*.*?\*/)*" + _NAME)
_IMPORT = re.compile(rb"#[ \t]*import[ \t]*" + _NAME)
_COMPUTED_INCLUDE = re.compile(rb"#(?:\s|\\|/\*.*?\*/)*include(?:_next)?\b(?:\s|\\|/\*.*?\*/)+[A-Za-z_]")
_EMBED = re.compile(rb'#[ \t]*embed[ \t]*[<"A-Za-z_]|__has_embed[ \t]*\([ \t]*[<"A-Z]')
_DEPENDENCY = re.compile(
    rb"pragma[ \t]+(?:GCC|clang)[ \t]+(?:dependency|module|include_alias)|include_alias[ \t]*\("
)
_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?\*/|("(?:[^"\\\n]|\\.)*"|\'(?:[^\'\\\n]|\\.)\')', re.DOTALL)
_DEFINITION = re.compile(rb"[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?")
_ASSEMBLER_INCLUDE = re.compile(
    rb'\.(?i:(incbin)\b|include(?=(?:\s|\\t)*\\?["\\]))(?:\s|\\t)*(?:\\?"([^"\\\n]+)\\?")?'
)
_MOST_ALIASES = 50


class Header(NamedTuple):
    name: str
    is_quoted: bool


class Directives(NamedTuple):
    included: frozenset[Header]
    computes_includes: bool


def read(text: bytes) -> Directives:
    if b"embed" in text and _EMBED.search(text) and _EMBED.search(_code(text)):
        raise Uncacheable(EMBEDS)
    if (b"dependency" in text or b"include_alias" in text or b"module" in text) and _DEPENDENCY.search(text):
        raise Uncacheable("a #pragma that names another file")
    names = [*_INCLUDE.findall(text), *_IMPORT.findall(text)]
    included = frozenset(Header(decode(name), bracket == b'"') for bracket, name in names)
    return Directives(included, bool(_COMPUTED_INCLUDE.search(text)))


def probed(texts: list[bytes]) -> set[Header]:
    """The headers that these texts ask __has_include about.

    Macros that stand for __has_include are followed, and so are macros that stand for a header's name.
    """
    headers: set[Header] = set()
    asking = [text for text in texts if b"__has_" in text]

    def lines_with(word: bytes) -> Iterator[bytes]:
        for text in asking if word.startswith(b"__has_") else texts:
            if word in text:
                yield from _lines_with(word, text)

    def follow_name(macro: bytes) -> None:
        for line in lines_with(macro):
            definition = _DEFINITION.match(line)
            if definition and definition[1] == macro:
                literal = re.fullmatch(_NAME, line[definition.end() :].strip())
                if not literal:
                    raise Uncacheable(_COMPUTED)
                headers.add(Header(decode(literal[2]), literal[1] == b'"'))

    probes = [b"__has_include", b"__has_include_next", b"__has_include__", b"__has_include_next__"]
    for probe in probes:  # It grows as aliases are found.
        for line in lines_with(probe):
            definition = _DEFINITION.match(line)
            for use in re.finditer(rb"\b" + probe + rb"\b\s*(\(\s*(?:" + _NAME + rb"|(\w+)\s*\))?)?", line):
                has_call, bracket, name, word = use.groups()
                parameters = re.findall(rb"\w+", definition[2] or b"") if definition else []
                if definition and use.start() < definition.end():
                    continue  # The probe's own definition, for compilers that lack it.
                if name and set(re.findall(rb"\w+", name)).intersection(parameters):
                    raise Uncacheable(_COMPUTED)
                if name:
                    headers.add(Header(decode(name), bracket == b'"'))
                elif definition and (word in [*parameters, b"__VA_ARGS__"] or not has_call):
                    if definition[1] not in probes and len(parameters) <= 1:
                        probes.append(definition[1])
                    if len(parameters) > 1 or len(probes) > _MOST_ALIASES:
                        raise Uncacheable(_COMPUTED)
                elif word:
                    follow_name(word)
                elif has_call:
                    raise Uncacheable(_COMPUTED)
    return headers


def leading_include(text: bytes) -> str:
    """The name in the #include that a source begins with, or ""."""
    found = re.match(rb"(?:\xef\xbb\xbf)?\s*#[ \t]*include[ \t]*" + _NAME, _code(text))
    return decode(found[2]) if found else ""


def assembler_inputs(text: bytes) -> list[str]:
    """The files that .incbin names, in assembly or in the strings of preprocessed C."""
    joined = re.sub(rb'"(?<!\\")\s*(?:\n# \d[^\n]*\s*)*"', b"", text) if b"asm" in text else text
    paths = []
    for found in _ASSEMBLER_INCLUDE.finditer(joined):
        is_binary, path = found.groups()
        if re.search(rb"(?<!\\)\w\Z", joined[max(0, found.start() - 2) : found.start()]):
            continue  # a part of a longer name
        if not is_binary or not path:  # A file of assembly could include others in its turn.
            raise Uncacheable(EMBEDS)
        paths.append(decode(path))
    return paths


@lru_cache(maxsize=256)
def _lines_with(word: bytes, text: bytes) -> list[bytes]:
    return [line for line in _code(text).split(b"\n") if word in line]


def _code(text: bytes) -> bytes:
    """The text with its lines joined and its comments gone."""
    joined = text.replace(b"\\\r\n", b"").replace(b"\\\n", b"")
    return _COMMENT_OR_STRING.sub(lambda found: found[1] or b" ", joined)

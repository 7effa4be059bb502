"""What the text of sources says about other files. No I/O.

Nothing here follows #if, so it also finds what stands in dead code. That costs hits at most.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cacheclient.compile.call import decode
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.inputs import lexer

EMBEDS = "a source that embeds a file (.incbin, .include, #embed)"
_COMPUTED = "a __has_include whose header's name is computed"
_INCLUDES = (b"include", b"include_next", b"import")
_PROBES = (b"__has_include", b"__has_include_next", b"__has_include__", b"__has_include_next__")
_NAMING_PRAGMAS = ([b"GCC", b"dependency"], [b"clang", b"dependency"], [b"clang", b"module"])
_WORD = re.compile(rb"\w*")
_NAME = re.compile(rb'<([^>\t\0]+)>|"([^"\t\0]+)"')
_ASSEMBLER_INCLUDE = re.compile(rb'\.(?<!\w\.)(?i:(incbin)\b|include(?=\s*["\\]))\s*(?:"([^"\\\n]+)")?')
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]+)|(.))")
_MOST_ALIASES = 50


class Header(NamedTuple):
    name: str
    is_quoted: bool


class Directives(NamedTuple):
    included: frozenset[Header]
    computes_includes: bool
    is_once: bool
    """It has `#pragma once`."""
    imports: bool
    """It has an #import, which does the same to the file that it names."""
    others: bytes
    """All directives but the includes by name, one on a line and without their #."""


class _Definition(NamedTuple):
    name: bytes
    parameters: list[bytes]
    body: list[bytes]


def read(text: bytes) -> Directives:
    included, others, computes, is_once, imports = set(), [], False, False, False
    for code in lexer.readings(text):
        if b"include_alias" in code or (b"_Pragma" in code and b"GCC dependency" in code):
            raise Uncacheable("a #pragma that names another file")
        for line in lexer.directives(code):
            word = _WORD.match(line)[0]  # type: ignore[index]
            if word in _INCLUDES and (header := _header(line[len(word) :].lstrip())):
                included.add(header)
                imports |= word == b"import"
                continue
            others.append(line)
            computes |= word in _INCLUDES
            if word == b"embed" or (b"__has_embed" in line and _asks_for_an_embedded_file(line)):
                raise Uncacheable(EMBEDS)
            if word == b"pragma":
                words = lexer.tokens(line)[1:]
                is_once |= words[:1] == [b"once"]
                if words[:2] in _NAMING_PRAGMAS:
                    raise Uncacheable("a #pragma that names another file")
        is_once |= b'_Pragma("once")' in code
    return Directives(frozenset(included), computes, is_once, imports, b"\n".join(others))


def probed(texts: Sequence[bytes]) -> set[Header]:
    """The headers that __has_include is asked about. `texts` are the `others` of all files of one compile.

    Macros that stand for __has_include are followed, and so are macros that stand for a header's name.
    """
    asking = [text for text in texts if b"__has" in text]
    for words in _lines_with(b"__has", asking):
        if _PROBES[0] in b"".join(
            word for word in words if word not in (b",", b"##") and b"_include" not in word[1:]
        ):
            raise Uncacheable(_COMPUTED)  # A macro may paste it together.
    headers: set[Header] = set()
    probes = list(_PROBES)
    for probe in probes:  # It grows as aliases are found.
        for words in _lines_with(probe, asking if probe in _PROBES else texts):
            definition = _definition(words)
            parameters = definition.parameters if definition else []
            body = definition.body if definition else words
            for use in (place for place, word in enumerate(body) if word == probe):
                opener, argument, closer = [*body[use + 1 : use + 4], b"", b"", b""][:3]
                if opener == b"(" and _header(argument):
                    is_expanded = probe not in _PROBES or definition is not None
                    headers.add(_named(argument, parameters, texts if is_expanded else ()))
                elif definition and (opener != b"(" or (argument in parameters and closer == b")")):
                    if len(parameters) > 1 or len(probes) > _MOST_ALIASES:
                        raise Uncacheable(_COMPUTED)
                    probes += {definition.name}.difference(probes)
                elif opener == b"(" and closer == b")":
                    headers.update(_names_of(argument, texts))
                elif opener == b"(":
                    raise Uncacheable(_COMPUTED)
    return headers


def leading_include(text: bytes) -> str:
    """The name in the #include that a source begins with, or ""."""
    names = set()
    for code in lexer.readings(text):
        first = b"".join(lexer.directives(code.lstrip().partition(b"\n")[0]))
        header = _header(first[len(b"include") :].lstrip()) if first.startswith(b"include") else None
        names.add(header.name if header else "")
    return names.pop() if len(names) == 1 else ""


def assembler_inputs(text: bytes, *, is_assembly: bool) -> list[str]:
    """The files that .incbin names, in assembly or in the strings of preprocessed C."""
    if not is_assembly:
        strings = lexer.strings(text) if b"asm" in text else ()
        text = b"\n".join(_ESCAPE.sub(_unescaped, each) for each in strings)
    paths = []
    for is_binary, path in _ASSEMBLER_INCLUDE.findall(text):
        if not is_binary or not path:  # A file of assembly could include others in its turn.
            raise Uncacheable(EMBEDS)
        paths.append(decode(path))
    return paths


def _unescaped(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = escape.groups()
    if letter:
        return b" " if letter in b"nrtvf" else letter
    return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 255])


def _header(text: bytes) -> Header | None:
    found = _NAME.match(text)
    return Header(decode(found[1] or found[2]), bool(found[2])) if found else None


def _named(token: bytes, parameters: list[bytes], texts: Sequence[bytes]) -> Header:
    """Where it passes through a macro, the words between < and > are replaced as any others."""
    for word in re.findall(rb"\w+", token) if token.startswith(b"<") else ():
        defined = (_definition(words) for words in _lines_with(b"define " + word + b" ", texts))
        if word in parameters or any(each and each.body != [word] for each in defined):
            raise Uncacheable(_COMPUTED)
    header = _header(token)
    assert header
    return header


def _names_of(macro: bytes, texts: Sequence[bytes]) -> Iterator[Header]:
    for words in _lines_with(macro, texts):
        if (definition := _definition(words)) and definition.name == macro:
            if definition.parameters or len(definition.body) != 1 or not _header(definition.body[0]):
                raise Uncacheable(_COMPUTED)
            yield _named(definition.body[0], [], texts)


def _definition(words: list[bytes]) -> _Definition | None:
    if words[0] != b"define" or len(words) < 2:
        return None
    name, rest = words[1], words[2:]
    end = rest.index(b")") if b")" in rest else 0
    is_list = end and rest[0] == b"(" and not any(word in (b"(", *_PROBES) for word in rest[1:end])
    if not is_list:
        return _Definition(name, [], rest)
    parameters = [word for word in rest[1:end] if word not in (b",", b".")]
    return _Definition(name, parameters + [b"__VA_ARGS__"] * (b"." in rest[1:end]), rest[end + 1 :])


def _lines_with(part: bytes, texts: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The tokens of each directive that holds `part`."""
    for text in texts:
        if part in text:
            yield from (lexer.tokens(line) for line in text.split(b"\n") if part in line)


def _asks_for_an_embedded_file(line: bytes) -> bool:
    words = lexer.tokens(line)
    body = definition.body if (definition := _definition(words)) else words
    return any(pair == (b"__has_embed", b"(") for pair in zip(body, body[1:]))

"""The C text to which cicc's front end lowers a source, without what cannot show in the PTX.

Beside the kernels, that text has every type that the host's code uses, and those types' inline functions.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

_NUMBERED_NAME = re.compile(rb"__cuda_local_var_\d+_\d+|\b__[TC]\d+")
_LINE_MARK = re.compile(rb"^#(?:line)? \d+.*\n", re.MULTILINE)
_EMPTY_CONDITION = re.compile(rb"^#if .*\n#endif\n", re.MULTILINE)
_LITERAL_OR_MARK = re.compile(rb""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\n#.*|[{};]""")
_NAME = re.compile(rb"[A-Za-z_]\w*")
_ATTRIBUTE = rb"__attribute__\(\((?![^()]*used)(?:[^()]|\([^()]*\))*\)\)"
_FUNCTION = rb"(?:%b|[\w *])*?\b(?!__attribute__)(\w+)\(" % _ATTRIBUTE
# These have no effect unless other text names them. Each pattern's group holds the names.
_DECLARATIONS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"(?:struct|union) ()\w+;",
        rb"(?:struct|union) (\w+) \{.*\}(?: *%b)*;" % _ATTRIBUTE,
        rb"enum (\w+ \{[^{}]*)\}(?: *%b)*;" % _ATTRIBUTE,
        rb"typedef [^;{}()]*?\b(\w+)(?:\[\d*\])*;",
        rb"___device__\(static +__no_sc__\) __inline__ %b.*" % _FUNCTION,
        rb"(?:__device_builtin__ )?___device__\(extern +__no_sc__\) %b[^{]*;" % _FUNCTION,
    )
]


def essence(text: bytes, *, keeps_lines: bool) -> bytes:
    if not keeps_lines:
        text = _EMPTY_CONDITION.sub(b"", _LINE_MARK.sub(b"", text.replace(b"\r\n", b"\n")))
        text = b"\n".join(_in_use(list(filter(None, _statements(text)))))
    numbers: dict[bytes, bytes] = {}
    return _NUMBERED_NAME.sub(lambda name: numbers.setdefault(name[0], b"\1%d" % len(numbers)), text)


def _statements(text: bytes) -> Iterator[bytes]:
    """Those of the top level. A function's body ends with a brace at the end of a line."""
    start = depth = 0
    for found in _LITERAL_OR_MARK.finditer(text):
        mark, end = found[0], found.end()
        depth += (mark == b"{") - (mark == b"}")
        if depth == 0 and (mark == b";" or mark[:2] == b"\n#" or text[end - 1 : end + 1] == b"}\n"):
            yield text[start:end].strip()
            start = end
    yield text[start:].strip()


def _in_use(statements: list[bytes]) -> list[bytes]:
    """A statement of a form that is not known stays, and so does all that it names."""
    declaring: defaultdict[bytes, list[int]] = defaultdict(list)
    kept = []
    for number, statement in enumerate(statements):
        if found := next(filter(None, (form.fullmatch(statement) for form in _DECLARATIONS)), None):
            for name in _NAME.findall(found[1]):
                declaring[name].append(number)
        else:
            kept.append(number)
    for number in kept:  # It grows as declarations are reached.
        for name in declaring.keys() & set(_NAME.findall(statements[number])):
            kept += declaring.pop(name)
    return [statements[number] for number in sorted(set(kept))]

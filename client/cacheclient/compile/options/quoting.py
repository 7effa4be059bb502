"""How each compiler splits a response file or a variable into words.

Text that a compiler might read in another way than these functions do is uncacheable.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from cacheclient.compile.errors import Uncacheable

MAX_RESPONSE_FILES = 100
_SPACES = str.maketrans("\t\r\n", "   ")
_GNU_WORD = re.compile(r"""(?:[^\s'"\\]|\\.|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")+""", re.ASCII)
_GNU_PART = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|(\\.)""")


def expand(words: list[str], words_in: Callable[[str], list[str]]) -> list[str]:
    """Puts the words of each @file in its place."""
    expanded, pending, files = [], words[::-1], 0
    while pending:
        word = pending.pop()
        if word.startswith("@"):
            files += 1
            if files > MAX_RESPONSE_FILES:
                raise Uncacheable("response files that include each other")
            pending += reversed(words_in(word[1:]))
        else:
            expanded.append(word)
    return expanded


def split_for_gnu(content: bytes) -> list[str]:
    """A backslash escapes the next character, also inside quotes of either kind."""
    text = os.fsdecode(content)
    words = [
        _GNU_PART.sub(lambda part: re.sub(r"\\(.)", r"\1", part[part.lastindex or 0]), word)
        for word in _GNU_WORD.findall(text)
    ]
    if _GNU_WORD.sub("", text).strip() or "" in words or re.search("[\0\f\v\ufeff]", text):
        raise Uncacheable("a response file that gcc and clang read differently")
    return words


def split_for_nvcc(content: bytes) -> list[str]:
    """nvcc's own treatment of escapes is irregular, so only plain words and double quotes are read."""
    text = os.fsdecode(content)
    escape = r'\\[\\"]' if os.name == "nt" else r"\\"  # On Windows, any other backslash is a part of a path.
    if re.search(rf"{escape}|['\0\ufeff]", text) or text.count('"') % 2:
        raise Uncacheable("an nvcc options file with escapes or single quotes")
    words = [word.replace('"', "") for word in re.findall(r'(?:[^\s"]|"[^"]*")+', text, re.ASCII)]
    return [word for word in words if word]


def split_nvcc_variable(text: str) -> list[str]:
    if any(character in text for character in "\\'\""):
        raise Uncacheable("quotes or escapes in NVCC_PREPEND_FLAGS or NVCC_APPEND_FLAGS")
    return text.split()


def decode_for_cl(content: bytes) -> str:
    """MSBuild writes UTF-16. Without a byte order mark, cl reads the system's code page."""
    try:
        if content.startswith((b"\xff\xfe", b"\xfe\xff")):
            return content.decode("utf-16")
        if content.startswith(b"\xef\xbb\xbf"):
            return content[3:].decode()
        if b"\0" in content:
            return content.decode("utf-16-le")
        return content.decode("mbcs") if os.name == "nt" else os.fsdecode(content)
    except UnicodeError:
        raise Uncacheable("a response file in an unknown encoding") from None


def split_for_cl(text: str) -> list[str]:
    """Splits as Windows programs do: backslashes are literal, except in a run that ends at a quote."""
    if '"' not in text:
        return [word for word in text.translate(_SPACES).split(" ") if word]
    words: list[str] = []
    for line in text.replace("\r", "\n").split("\n"):
        word, started, quoted, slashes, closed = "", False, False, 0, False
        for character in line:
            reopened, closed = closed, False
            if character == "\\":
                slashes, started = slashes + 1, True
                continue
            if character == '"':
                word += "\\" * (slashes // 2)
                if slashes % 2:
                    word += '"'
                elif reopened:  # "" inside quotes is one quote
                    word, quoted = word + '"', True
                else:
                    closed, quoted = quoted, not quoted
                started = True
            elif character in " \t" and not quoted:
                words += [word + "\\" * slashes] if started else []
                word, started = "", False
            else:
                word, started = word + "\\" * slashes + character, True
            slashes = 0
        words += [word + "\\" * slashes] if started else []
    return words


def join_for_cl(words: list[str]) -> str:
    """The inverse of `split_for_cl`."""
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    if word and not any(character.isspace() or character == '"' for character in word):
        return word
    parts = [part + "\\" * (len(part) - len(part.rstrip("\\"))) for part in word.split('"')]
    return '"' + '\\"'.join(parts) + '"'

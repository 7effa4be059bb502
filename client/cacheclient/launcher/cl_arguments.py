"""Reads and rewrites cl's command line. No I/O: response files come through a function."""

import os

from cacheclient.launcher.call import Uncacheable
from cacheclient.launcher.processes import WINDOWS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_SEPARATE_VALUE = {"D", "U", "I", "FI", "FU", "AI", "Tc", "Tp", "imsvc", "external:I", "Xclang", "mllvm", "o"}
_SEPARATE_VALUE |= {"Fo:", "Fd:", "Fe:", "Fp:", "Fi:", "sourceDependencies", "reference", "headerUnit"}
_SOURCES = (".c", ".cc", ".cpp", ".cxx")
_MAX_RESPONSE_FILES = 100
_SPACES = str.maketrans("\t\r\n", "   ")


def decode(content: bytes) -> str:
    """MSBuild writes UTF-16. Without a byte order mark, cl reads the system's code page."""
    try:
        if content.startswith((b"\xff\xfe", b"\xfe\xff")):
            return content.decode("utf-16")
        if content.startswith(b"\xef\xbb\xbf"):
            return content[3:].decode()
        if b"\0" in content:
            return content.decode("utf-16-le")
        return content.decode("mbcs") if WINDOWS else os.fsdecode(content)
    except UnicodeError:
        raise Uncacheable("a response file in an unknown encoding") from None


def split(text: str) -> list[str]:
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


def join(words: list[str]) -> str:
    """The inverse of `split`."""
    return " ".join(map(_quote, words))


def expand(words: list[str], read_file: "Callable[[str], bytes]") -> list[str]:
    expanded, pending, files = [], words[::-1], 0
    while pending:
        word = pending.pop()
        if word.startswith("@"):
            files += 1
            if files > _MAX_RESPONSE_FILES:
                raise Uncacheable("response files that include each other")
            pending += reversed(split(decode(read_file(word[1:]))))
        else:
            expanded.append(word)
    return expanded


def flags(words: list[str]) -> "Iterator[tuple[int, str]]":
    """The position of each option and its text after the / or -. Values and linker options are skipped."""
    is_value = False
    for position, word in enumerate(words):
        if is_value or not word.startswith(("/", "-")):
            is_value = False
        elif word == "--" or word[1:] == "link":
            return
        else:
            is_value = word[1:] in _SEPARATE_VALUE
            yield position, word[1:]


def is_compile(words: list[str]) -> bool:
    names = {name for _, name in flags(words)}
    return "c" in names and names.isdisjoint({"E", "EP", "P", "Zs", "?", "help"})


def embed_debug_info(words: list[str]) -> list[str]:
    """/Zi and /ZI write to a PDB that many compiles share. /Z7 puts the same information in the object."""
    rewritten = list(words)
    for position, name in flags(words):
        if name in ("Zi", "ZI"):
            rewritten[position] = words[position][0] + "Z7"
    return rewritten


def name_object(words: list[str]) -> list[str]:
    """Spells out the object that cl would write when /Fo is absent or names a folder."""
    options = dict(flags(words))
    values = {position + 1: name for position, name in options.items() if name in _SEPARATE_VALUE}
    output, sources = "", []
    dropped: set[int] = set()
    for position, word in enumerate(words):
        name = options.get(position, "")
        if position in values:
            sources += [word] if values[position] in ("Tc", "Tp") else []
            if values[position] in ("Fo:", "o"):
                output, dropped = word, dropped | {position - 1, position}
        elif name.startswith("Fo") and name != "Fo:":
            output, dropped = name[2:].removeprefix(":"), dropped | {position}
        elif name.startswith(("Tc", "Tp")):
            sources += [name[2:]] if name[2:] else []
        elif word.lower().endswith(_SOURCES) and not name.startswith(("D", "F")):
            sources.append(word)  # Off Windows, an absolute path looks like an option.
    if output and not output.endswith(("/", "\\")):
        return words
    if len(sources) != 1:
        raise Uncacheable("several sources in one call" if sources else "a source of an unknown kind")
    stem = os.path.splitext(os.path.basename(sources[0]))[0]
    return [
        f"/Fo{output}{stem}.obj",
        *(word for position, word in enumerate(words) if position not in dropped),
    ]


def without_show_includes(words: list[str]) -> list[str]:
    dropped = {position for position, name in flags(words) if name.startswith("showIncludes")}
    return [word for position, word in enumerate(words) if position not in dropped]


def for_listing_includes(words: list[str]) -> list[str]:
    """The same compile as a preprocessor run, which writes nothing and warns of nothing."""
    dropped = set()
    for position, name in flags(words):
        if name in ("c", "WX", "Werror") or name.startswith(("Fo", "Fd", "MP", "sourceDependencies")):
            dropped |= {position, position + 1} if name in _SEPARATE_VALUE else {position}
    return ["/EP", "/w", *(word for position, word in enumerate(words) if position not in dropped)]


def _quote(word: str) -> str:
    if word and not any(character.isspace() or character == '"' for character in word):
        return word
    parts = [part + "\\" * (len(part) - len(part.rstrip("\\"))) for part in word.split('"')]
    return '"' + '\\"'.join(parts) + '"'

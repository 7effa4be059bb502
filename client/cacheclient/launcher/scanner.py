"""Works out, from the files that a compile read, where it looked for them. Runs on a miss only."""

import os
import re
from collections.abc import Callable
from functools import cache

from cacheclient.launcher import lookups
from cacheclient.launcher.call import Uncacheable
from cacheclient.launcher.paths import below
from cacheclient.launcher.processes import WINDOWS, read

_NAME = rb'([<"])([^<>"\t\r\n\0]+)[>"]'
# Each starts with a literal, which makes the search fast. A match in a comment or in dead code is harmless.
_INCLUDE = re.compile(rb"include(?:_next)?(?:\s|\\|/\*.*?\*/)*" + _NAME)
_COMPUTED_INCLUDE = re.compile(rb"#[ \t]*include[ \t]+[A-Za-z_]")
_PROBES = [
    re.compile(rb"has_include\w*[\s\\]*\([\s\\]*" + _NAME),
    re.compile(rb"HAS_INCLUDE\w*[\s\\]*\([\s\\]*" + _NAME),
    re.compile(rb'define[ \t]+\w+[ \t]+([<"])([\w./+-]+\.(?:h|hh|hpp|hxx|cuh|inc|inl))[>"]'),
]
_UNLISTED_INPUT = re.compile(rb"\.incbin[\s\\]|\.include[ \t]+\\\"")
_EMBED = re.compile(rb'#[ \t]*embed[ \t]*[<"]')


def search_folders(verbose_output: str) -> list[str]:
    """The folders in the output of `gcc -E -v`, with those that do not exist yet."""
    absent = re.findall(r'^ignoring nonexistent directory "(.*)"$', verbose_output, re.MULTILINE)
    section = re.search(r'^#include "\.\.\." search(.*?)^End of search list', verbose_output, re.M | re.S)
    if not section:
        raise Uncacheable("a host compiler that does not list its include folders")
    return [line[1:] for line in section[1].splitlines()[1:] if line.startswith(" ")] + absent


def trailer(
    files: list[str], search: list[str], forced: list[str], macros: list[str], relative: Callable[[str], str]
) -> bytes:
    """`forced` are the names given to -include, and `macros` the values of -D."""
    real_folder = cache(os.path.realpath)

    def real(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(real_folder(folder), name)

    was_read = {os.path.normcase(real(path)) for path in files}
    read_names = {os.path.basename(path) for path in was_read}
    # gcc may report a system header by its resolved path, so one that is a link goes by the name asked for.
    links = cache(lambda name: any(os.path.islink(os.path.join(root, name)) for root in search))

    searched = set(forced)
    for root in {real_folder(root) for root in search}:
        searched.update(rest for path in was_read if (rest := below(path, root)))
    for root in search:
        searched.update(rest for path in files if (rest := below(path, root)))

    quoted: list[tuple[str, str]] = [("", name) for name in forced]
    probed, probing, computing = set(), set(), set()
    for macro in macros:
        probed.update(_names(_PROBES[-1], b"define " + os.fsencode(macro.replace("=", " ", 1))))
    for path in files:
        text, folder = read(path), os.path.dirname(path)
        _check(text)
        for bracket, name in _names(_INCLUDE, text):
            if os.path.normcase(os.path.basename(name)) in read_names or links(name):
                searched.add(name)
                quoted += [(folder, name)] if bracket == '"' else []
        probed.update(found for pattern in _PROBES for found in _names(pattern, text))
        if b"has_include" in text or b"HAS_INCLUDE" in text:
            probing.add(folder)
        if _COMPUTED_INCLUDE.search(text):
            computing.add(folder)

    searched.update(name for _, name in probed)
    quoted += [(folder, name) for folder in probing for bracket, name in probed if bracket == '"']
    if WINDOWS:  # cl also looks beside every file that is open, which could be any of them.
        computing.update(os.path.dirname(path) for path in files)
    direct = {os.path.join(folder, name) for folder, name in quoted}
    direct.update(name for name in searched if os.path.isabs(name))
    return lookups.encode(
        list(dict.fromkeys(relative(folder) or "." for folder in [*search, *sorted(computing)])),
        {name for name in searched if not os.path.isabs(name)},
        {relative(path) for path in direct if os.path.normcase(real(path)) not in was_read},
    )


def _names(pattern: re.Pattern[bytes], text: bytes) -> list[tuple[str, str]]:
    return [(bracket.decode(), os.fsdecode(name)) for bracket, name in pattern.findall(text)]


def _check(text: bytes) -> None:
    if _UNLISTED_INPUT.search(text) or (b"embed" in text and _EMBED.search(text)):
        raise Uncacheable("a source that embeds a file (.incbin, #embed)")
    if b"__TIME__" in text or b"__TIMESTAMP__" in text:
        raise Uncacheable("a source that uses __TIME__ or __TIMESTAMP__")

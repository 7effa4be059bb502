"""The folders that differ between runners. Each is known by its role, and not by its place.

Keys and receipts hold a mark in the place of such a folder. That is sound because a receipt is checked
against the files that the marks stand for on this runner, and because a result that holds a folder's name is
tied to it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from cacheclient.compile.call import encode
from cacheclient.compile.names import WINDOWS

CHECKOUT, BUILD, TOOLKIT, COMPILER = "checkout", "build folder", "CUDA toolkit", "compiler"
REPOSITORY, WORKSPACE = "repository of the source", "job's folder"
_OTHER_SPELLING = " by another name"
_BUILD_MARKS = ("CMakeCache.txt", "build.ninja", "config.status")
_PACKAGES = re.compile(r"(.+?)[/\\](?:lib(?:64)?[/\\]python[\d.t]+|Lib)[/\\](?:site|dist)-packages(?![^/\\])")
_TOOLKIT_HEADERS = re.compile(r"(.+?)(?:[/\\]targets[/\\][\w-]+)?[/\\]include[/\\]?$")
_PYTHON_HEADERS = re.compile(r"(.+)[/\\]include(?:[/\\]python[\d.a-z]+)?$")
# What may stand before a path: no part of another path, or an option or a colour code that is joined to it.
_BEFORE_A_PATH = re.compile(
    r"(?:(?:^|[^\w./+-])(?:-[A-Za-z]+|/(?:I|F[a-zI]|[TY][cpu]|imsvc))?|\[K|\[[\d;]*m|:I)\Z"
)


class Root(NamedTuple):
    role: str
    path: str


class Roots:
    """Get one from `find`, which gives the same object for the same folders."""

    def __init__(self, roots: tuple[Root, ...]) -> None:
        self.all = roots
        self._portable_names: dict[str, dict[str, str]] = {}
        self._spellings: dict[str, str] = {}  # by mark
        for root in sorted(roots, key=lambda root: -len(root.path)):
            self._spellings[f"\x01{root.role}\x01"] = root.path
            if WINDOWS:
                self._spellings[f"\x01{root.role}/\x01"] = root.path.replace("\\", "/")
        flags = re.IGNORECASE if WINDOWS else 0
        self._patterns = {
            mark: re.compile(re.escape(path) + r"(?![\w.+-])", flags)
            for mark, path in self._spellings.items()
        }
        self._mentions = {root: re.compile(_loosely(root.path), flags) for root in roots}

    def path(self, role: str) -> str:
        return next((root.path for root in self.all if root.role == role), "")

    def role_of(self, path: str) -> str:
        """That of the nearest root above a path, or ""."""
        above = [root for root in self.all if below(path, root.path) is not None]
        return max(above, key=lambda root: len(root.path)).role if above else ""

    def hide(self, text: str) -> str:
        for mark, pattern in self._patterns.items():
            if WINDOWS or self._spellings[mark] in text:
                text = pattern.sub(lambda found, mark=mark: mark if _begins_a_path(found) else found[0], text)  # type: ignore[misc]
        return text

    def reveal(self, text: str) -> str:
        for mark, path in self._spellings.items():
            text = text.replace(mark, path)
        if "\x01" + CHECKOUT + _OTHER_SPELLING in text:  # This runner has one name for a folder that had two.
            return self.reveal(in_one_spelling(text))
        return text

    def named_in(self, content: bytes, *, is_text: bool = True) -> list[Root]:
        """Errs towards finding a folder. In what is no text, any byte may stand before a path."""
        return [
            root
            for root, pattern in self._mentions.items()
            if any(
                not (is_text and _continues_a_name(content, found.start()))
                for found in pattern.finditer(content)
            )
        ]

    def portable_names(self, cwd: str) -> dict[str, str]:
        """What __FILE__ shows in the place of each folder. The folders come from the shortest to the longest.

        Files are named from the working folder if that is below the same root, and otherwise from their root.
        A name keeps a slash, since programs look for the last one.
        """
        if cwd in self._portable_names:
            return self._portable_names[cwd]
        names = {}
        for root in self.all:
            real = os.path.realpath(root.path) if root.role.startswith(CHECKOUT) else root.path
            way = below(cwd, real) if root.role.startswith((CHECKOUT, BUILD)) else None
            steps = way.split(os.sep) if way else []
            for depth in range(len(steps) + 1):
                names[os.path.join(root.path, *steps[:depth], "")] = "../" * (len(steps) - depth) or "./"
        self._portable_names[cwd] = {folder: names[folder] for folder in sorted(names, key=len)}
        return self._portable_names[cwd]


def find(
    checkouts: Sequence[str], cwd: str, words: str, folders: Iterable[str], others: Iterable[Root]
) -> Roots:
    """`words` is the command line, `folders` are its include folders, and `others` are known roots."""
    # Of two names for the checkout, the one that the build uses gets the role.
    spellings = sorted(checkouts, key=lambda spelling: spelling not in words)
    found = [Root(CHECKOUT + _OTHER_SPELLING * bool(rank), path) for rank, path in enumerate(spellings[:2])]
    found.append(Root(BUILD, _build_folder(cwd, checkouts[0] if checkouts else "")))
    found += [root for root in others if not is_the_systems(root.path)]
    for folder in folders:
        if os.path.isabs(folder) and not is_the_systems(folder) and (root := _owner(folder, found)):
            found.append(root)
    roots: dict[str, Root] = {}
    for root in found:
        path = os.path.normpath(root.path)
        is_usable = root.path and os.path.dirname(path) != path and not re.search("[\n\t]", path)
        if is_usable and root.role not in {known.role for known in roots.values()}:
            roots.setdefault(os.path.normcase(path), Root(root.role, path))
    return _roots(tuple(roots.values()))


def in_one_spelling(hidden: str) -> str:
    """The text, with one mark for both names of the checkout."""
    return hidden.replace("\x01" + CHECKOUT + _OTHER_SPELLING, "\x01" + CHECKOUT)


def repository(source: str, checkouts: Sequence[str], cwd: str) -> Root:
    """The repository around a source that lies outside the checkout, as when a job starts somewhere else."""
    folder = os.path.dirname(source)
    if os.path.isabs(source) and all(below(source, known) is None for known in (*checkouts, cwd)):
        while folder != os.path.dirname(folder):
            if os.access(os.path.join(folder, ".git"), os.F_OK):
                return Root(REPOSITORY, folder)
            folder = os.path.dirname(folder)
    return Root(REPOSITORY, "")


def below(path: str, folder: str) -> str | None:
    """What follows `folder` in `path`, or None when the path is elsewhere."""
    folder = folder.rstrip("/" + os.sep)
    if not os.path.normcase(path + os.sep).startswith(os.path.normcase(folder + os.sep)):
        return None
    return path[len(folder) :].lstrip("/" + os.sep)


def is_the_systems(path: str) -> bool:
    return (path + "/").startswith("/usr/")


_roots = lru_cache(maxsize=256)(Roots)


def _build_folder(cwd: str, checkout: str) -> str:
    """The nearest folder that a build system has configured, or a working folder outside the checkout."""
    if os.path.basename(os.path.dirname(cwd)) == "meson-private":  # Each of Meson's checks has a new folder.
        return cwd
    folder = cwd
    while folder != checkout and folder != os.path.dirname(folder):
        if any(os.access(folder + os.sep + name, os.F_OK) for name in _BUILD_MARKS):
            return folder
        folder = os.path.dirname(folder)
    return "" if folder == checkout else cwd


def _owner(folder: str, known: list[Root]) -> Root | None:
    """The toolkit or the Python environment that an include folder is a part of."""
    if "include" not in folder and "-packages" not in folder:
        return None
    environment = _PACKAGES.match(folder)
    if not environment:
        toolkit = _TOOLKIT_HEADERS.match(folder)
        if toolkit and os.access(os.path.join(folder, "cuda_runtime.h"), os.F_OK):
            return Root(TOOLKIT, toolkit[1])
        environment = _PYTHON_HEADERS.match(folder)
        marks = [os.path.join(folder, "Python.h"), os.path.join(os.path.dirname(folder), "pyvenv.cfg")]
        if not environment or not any(os.access(mark, os.F_OK) for mark in marks):
            return None
    if any(root.path == environment[1] for root in known):
        return None
    number = sum(root.role.startswith("Python") for root in known) + 1
    return Root(f"Python environment {number}", environment[1])


def _loosely(path: str) -> bytes:
    """A pattern for the folder, also where its backslashes are doubled or turned round.

    A sign that is not plain ASCII may stand as an escape, or in another encoding.
    """
    parts = [
        rb"[^/\0\n]{1,64}".join(re.escape(encode(run)) for run in re.split(r'[^ -~]+|["\\]', part))
        for part in path.split(os.sep)
    ]
    return (rb"[\\/]+" if WINDOWS else b"/").join(parts) + rb"(?![\w+-])"


def _begins_a_path(found: re.Match[str]) -> bool:
    before = found.string[max(0, found.start() - 16) : found.start()]
    return bool(_BEFORE_A_PATH.search("x" + before if found.start() > 16 else before))


def _continues_a_name(content: bytes, position: int) -> bool:
    """As the root /src does in ../src and in /usr/src."""
    return bool(re.search(rb"(?:\.|/\w+)\Z", content[max(0, position - 32) : position]))

"""Shims: copies of the launcher that have another program's name.

On PATH, each folder with a compiler gets a folder of shims just before it. A build that asks for `gcc` then
gets the gcc that it would have got, and one that puts its own folder in front gets its own.

    <home>/<digest>/root/usr/bin/gcc        a shim
    <home>/<digest>/root/usr/bin/gcc-ar     a link to the real one, for a build that looks beside its compiler
    <home>/<digest>/root/usr/include        the same for what lies beside the folder
    <home>/<digest>/up                      a link to a folder that is as deep below `root` as `up` is below /

PATH gets `<home>/<digest>/up/../../../usr/bin`. The system follows the link, and comes to the shims. CMake
before version 4 and Python's abspath drop each `..` with the name before it, and come to the real folder, so
they write the real compiler's path into their files.

Windows has no such links. There only cl gets a shim, and the compilers that CC and CXX name, since builds
look for a toolkit beside nvcc. nvcc itself looks for Visual Studio's batch files from cl's place.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cacheclient.build.home import Home, make_folder, put
from cacheclient.compile import names
from cacheclient.compile.names import FINDERS, SHIM_MARK, TOOLS, WINDOWS

_VISUAL_STUDIO = re.compile(r"(.*)\\(VC\\Tools\\MSVC\\.*)", re.IGNORECASE)
# libtool writes the paths of ld and nm into its scripts, so those are left to be found where they are.
_SIBLING = re.compile(
    r"(?:.+-)?(?:ar|ranlib|gcc-nm|as|strip|objcopy|objdump|readelf|cpp|gcov|lld|ld\.\w+)(?:-[\d.]+)?"
    r"|(?:llvm|clang|lld)-.*|c(?:test|pack|cmake)"
    r"|ptxas|nvlink|fatbinary|bin2c|cudafe\+\+|cu(?:objdump|\+\+filt)|nv(?:disasm|prune|cc\.profile)|crt|__nvcc.*"
)


def search_path_with_shims(
    home: Home, search_path: str, *, for_compilers: bool, named: Iterable[str] = ()
) -> str:
    """Without `for_compilers`, only the stock tools get shims. `named` are the words of CC and CXX."""
    folders = []
    on_windows = _programs_on_windows(search_path, ["cl", *named] if for_compilers else []) if WINDOWS else []
    for folder in names.without_shims(search_path).split(os.pathsep):
        with suppress(OSError):
            held = os.listdir(folder) if os.path.isabs(folder) and not WINDOWS else []
            wanted = [name for name in held if _gets_a_shim(name, for_compilers)]
            # A compiler keeps the tools' shims on its PATH, and nvcc.exe is not to find cl's among them.
            for group in on_windows if WINDOWS and os.path.isabs(folder) else [wanted]:
                if found := [name for name in group if _is_a_program(os.path.join(folder, name), home)]:
                    folders.append(_mirror(home, os.path.normpath(folder), found, held, for_compilers))
        folders.append(folder)
    return os.pathsep.join(folders)


def shim_for(home: Home, compiler: str) -> Path:
    folder, name = os.path.split(os.path.abspath(compiler))
    return shim_folder(home, [name], folder) / name


def shim_folder(home: Home, programs: Iterable[str], real_folder: str = "", *, purpose: str = "") -> Path:
    """Shims for programs in `real_folder`. With none, each looks on PATH when it is called."""
    folder = _folder_for(home, real_folder + purpose)
    if place := _VISUAL_STUDIO.fullmatch(real_folder):
        _forward_batch_files(Path(place[1], "VC/Auxiliary/Build"), folder / "VC/Auxiliary/Build")
        folder /= place[2]
    _mark(folder, real_folder)
    content = home.launcher.read_bytes()
    for name in programs:
        put(folder / name, content)
    return folder


def _forward_batch_files(real: Path, folder: Path) -> None:
    make_folder(folder)
    for path in real.glob("*.bat"):
        try:
            put(folder / path.name, f'@"{str(path).replace("%", "%%")}" %*\r\n'.encode("oem"))
        except UnicodeError:
            raise OSError(f"a batch file cannot name {path}") from None


def _programs_on_windows(search_path: str, compilers: list[str]) -> list[list[str]]:
    wanted = {name for name in map(names.name_of, compilers) if names.is_compiler(name) and name != "nvcc"}
    found = [name for name in wanted if names.resolve(name, search_path)]
    return [[name + ".exe" for name in group] for group in (TOOLS, [*found, *FINDERS] if found else [])]


def _gets_a_shim(name: str, for_compilers: bool) -> bool:
    is_tool = "ccache" in name and names.name_of(name) in TOOLS
    return is_tool or (for_compilers and (name in FINDERS or names.is_compiler(name)))


def _is_a_program(path: str, home: Home) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path) and not os.path.samefile(path, home.launcher)


def _mirror(home: Home, real: str, programs: list[str], held: list[str], for_compilers: bool) -> str:
    """Gives the entry for PATH."""
    if WINDOWS and names.name_of(programs[0]) in TOOLS:
        return str(shim_folder(home, programs, real, purpose="tools"))
    if WINDOWS or not for_compilers:
        return str(shim_folder(home, programs, real))
    top, folder = _surroundings(home, real, held)
    for name in set(os.listdir(folder)) - {*held, SHIM_MARK}:
        if not name.startswith("."):  # Another job may be writing that.
            os.unlink(folder / name)
    launcher = home.launcher.read_bytes()
    for name in programs:
        target = os.path.realpath(os.path.join(real, name))
        target_folder, target_name = os.path.split(target)
        status = os.stat(target)
        # A program that tells compilers apart by their content must tell their shims apart too.
        content = launcher + f"# For {target!a} of {status.st_size} bytes, from {status.st_mtime}\n".encode()
        if names.is_compiler(target_name) and target_folder != os.path.realpath(real):
            # A build that follows the link has to come to the surroundings of the real file.
            elsewhere = _surroundings(home, target_folder, os.listdir(target_folder))[1] / target_name
            put(elsewhere, content)
            _link(folder / name, str(elsewhere))
        else:
            put(folder / name, content)
    depth = len((top / "up").parts) - 1
    make_folder(deep := top.joinpath("root", *[".up"] * depth))
    _link(top / "up", str(deep))
    return f"{top}/up{'/..' * depth}{real}"


def _surroundings(home: Home, real: str, held: list[str]) -> tuple[Path, Path]:
    top = _folder_for(home, real, "mirror")
    folder = top / "root" / real.lstrip("/")
    _mark(folder, real)
    above = os.path.dirname(os.path.realpath(real))
    beside = [name for name in held if _SIBLING.fullmatch(name) and not names.is_compiler(name)]
    for place, source, wanted in ((folder, real, beside), (folder.parent, above, os.listdir(above))):
        for name in set(wanted).difference(os.listdir(place)):
            with suppress(FileExistsError):
                os.symlink(os.path.join(source, name), place / name)
    return top, folder


def _folder_for(home: Home, *parts: str) -> Path:
    return home.folder / hashlib.sha256(ascii((str(home.launcher), *parts)).encode()).hexdigest()[:12]


def _mark(folder: Path, real_folder: str) -> None:
    if not (folder / SHIM_MARK).exists():
        make_folder(folder)
        put(folder / SHIM_MARK, os.fsencode(real_folder) + b"\n")


def _link(path: Path, target: str) -> None:
    if not path.is_symlink() or os.readlink(path) != target:
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        os.symlink(target, draft)
        os.replace(draft, path)

"""A compile as a cache sees it: its key, its roots, and the files that it has to leave."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from cacheclient.compile.call import encode
from cacheclient.compile.compilers.base import Compile
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.inputs import files, precompiled, roots
from cacheclient.compile.inputs.receipt import Circumstances
from cacheclient.compile.inputs.roots import Root
from cacheclient.compile.options.table import Effect
from cacheclient.context.repository import repository_around

_KEY_VERSION = 3
"""Raise it when an entry that an older launcher stored could be wrong for this one."""
_BASE_VARIABLES = ("CCACHE_BASEDIR", "SCCACHE_BASEDIRS")
_SALT_VARIABLES = ("CCACHE_NAMESPACE", "SCCACHE_C_CUSTOM_CACHE_BUSTER")
_CONDA_ROOTS = {"PREFIX": "conda host environment", "BUILD_PREFIX": "conda build environment"}


class KeyParts(NamedTuple):
    """Roots are hidden in all of it."""

    toolchain: str
    options: str
    source: str
    named_files: str
    paths: str
    salt: str


class Task:
    def __init__(self, compile: Compile) -> None:
        self.compile, self.call = compile, compile.call
        call = compile.call
        self._words = "\0".join(compile.key_words())
        self._checkouts = self._find_checkouts()
        self.roots = roots.find(
            self._checkouts, call.cwd, self._words, compile.values(Effect.FOLDER), self._other_roots()
        )
        self.circumstances = Circumstances(
            self.roots, call.environ, call.cwd, compile.output, compile.string_macros, call.has_terminal
        )
        self.is_located = len(compile.outputs.files) > 1 or compile.has(Effect.LOCATED)
        """A program or a tool opens the paths in the result later, so they must be this build's."""
        keeps_paths = not call.settings.portable_paths or self.is_located or compile.has(Effect.PROFILE)
        hashes_folder = "CCACHE_HASHDIR" in call.environ and compile.has(Effect.DEBUG)
        self.is_exact = keeps_paths or hashes_folder or compile.has(Effect.SHOWS_PATHS)
        """The result is tied to each folder that it names anywhere, its debug information included."""
        self.maps = {} if keeps_paths else self._portable_maps()
        """What the launcher has __FILE__ show in the place of each folder."""
        self._keeps_paths = keeps_paths
        header = compile.precompiled
        self.precompiled = precompiled.read(call.settings.notes_folder, header) if header else None
        """The note on the precompiled header that the compile uses."""
        self.parts = self._parts()
        self.key = files.digest(_KEY_VERSION, *self.parts)

    @cached_property
    def known_folder(self) -> str:
        """Compilers take the working folder's name from PWD, if it leads there."""
        named = self.call.environ.get("PWD", self.call.cwd)
        return named if named != self.call.cwd == os.path.realpath(named) else self.call.cwd

    def is_current(self) -> bool:
        """Whether the compiler, and the files that the key holds, are still what they were."""
        toolchain = self.compile.toolchain
        del self.compile.toolchain
        return self.compile.toolchain == toolchain and self._parts() == self.parts

    def folders(self) -> str:
        return files.digest(self.call.cwd, [root.path for root in self.roots.all])

    def is_installed(self, path: str) -> bool:
        """Whether a file came with the system, a compiler or a package, and is not the project's."""
        role = self.roots.role_of(path)
        own = (roots.CHECKOUT, roots.BUILD, roots.REPOSITORY, roots.WORKSPACE)
        return not role.startswith(own) if role else roots.is_the_systems(path)

    def as_file_macro(self, path: str) -> str:
        """What is left of a path in __FILE__. Compilers differ on which map wins, so all count."""
        own = (value.rpartition("=")[::2] for value in self.compile.values(Effect.PREFIX_MAP) if "=" in value)
        maps = [*self.maps.items(), *own] if self.compile.toolchain.family != "nvcc" else []
        return "\n".join(new + path[len(old) :] for old, new in maps if path.startswith(old)) or path

    def _parts(self) -> KeyParts:
        call, compile, hide = self.call, self.compile, self.roots.hide
        source = files.content_digest(compile.source, self.roots)
        if not source:
            raise Uncacheable("a source that is not a file")
        extra_files = [path for path in call.environ.get("CCACHE_EXTRAFILES", "").split(os.pathsep) if path]
        named = [files.content_digest(path) for path in [*compile.named_inputs(), *extra_files]]
        if compile.precompiled:
            named.append(precompiled.read(call.settings.notes_folder, compile.precompiled).identity)
        maps = {roots.in_one_spelling(hide(f"{folder}={name}")) for folder, name in self.maps.items()}
        paths = [f"exact={self.is_exact} kept={self._keeps_paths}", self._place(), *sorted(maps)]
        if self.is_exact and compile.has(Effect.DEBUG) and self.known_folder != call.cwd:
            paths.append(hide(self.known_folder))
        return KeyParts(
            toolchain=roots.in_one_spelling(hide(compile.toolchain.identity)),
            options=hide(self._words),
            source=source,
            named_files=" ".join(named),
            paths="\n".join([*paths, *self._partly_mapped()]),
            salt="\0".join(call.environ.get(name, "") for name in _SALT_VARIABLES),
        )

    def _partly_mapped(self) -> list[str]:
        """The build's own map of a folder above a root leaves a part of the root's path in the result."""
        if "prefix-map" not in self._words and not self.compile.values(Effect.PREFIX_MAP):
            return []
        shows_debug_paths = self.is_exact and self.compile.has(Effect.DEBUG)
        prefixes = [
            option.value.rpartition("=")[0] or option.value
            for option in self.compile.all_options
            if option.effect is Effect.PREFIX_MAP or (shows_debug_paths and "prefix-map" in option.name)
        ]
        return [
            f"{root.role} {root.path[len(prefix) :]}"
            for prefix in prefixes
            for root in self.roots.all
            if root.path.startswith(prefix) and root.path != prefix and root.path not in prefixes
        ]

    def _place(self) -> str:
        """The working folder, by the nearest root."""
        cwd, checkouts = self.call.cwd, self._checkouts
        way = roots.below(cwd, checkouts[0]) if checkouts and not self.roots.path(roots.BUILD) else None
        return self.roots.hide(cwd) if way is None else way

    def _find_checkouts(self) -> Sequence[str]:
        """The job's, unless the tools' own variables name a folder around it, or it holds the real one."""
        call, checkouts = self.call, self.call.settings.checkouts
        for name in _BASE_VARIABLES:
            for base in call.environ.get(name, "").split(os.pathsep):
                if checkouts and os.path.dirname(base) != base and roots.below(checkouts[0], base):
                    return [base]
        if call.environ.get("CONDA_BUILD") and call.environ.get("SRC_DIR"):
            return [call.environ["SRC_DIR"]]
        if not call.settings.is_checkout_known:
            folder = os.path.dirname(os.path.normpath(os.path.join(call.cwd, self.compile.source)))
            if repository := repository_around(folder):
                return list(dict.fromkeys([os.path.realpath(repository), repository]))
        return checkouts

    def _other_roots(self) -> list[Root]:
        call, toolchain = self.call, self.compile.toolchain
        others = [roots.repository(self.compile.source, self._checkouts, call.cwd)]
        if call.environ.get("CONDA_BUILD"):
            others += [Root(role, call.environ.get(name, "")) for name, role in _CONDA_ROOTS.items()]
        others += [Root(roots.TOOLKIT, toolchain.toolkit), Root(roots.COMPILER, toolchain.home)]
        if not call.settings.is_checkout_known:
            others += [Root(roots.WORKSPACE, folder) for folder in call.settings.checkouts[:1]]
        return others

    def _portable_maps(self) -> dict[str, str]:
        compile = self.compile
        is_absolute = compile.toolchain.toolkit or any(option.name == "-FC" for option in compile.all_options)
        if not (is_absolute or self.roots.named_in(encode(self._words)) or self._source_names_a_root()):
            return {}
        # What the command line maps by itself is left to it.
        own = [value.rpartition("=")[0] or value for value in compile.values(Effect.PREFIX_MAP)]
        return {
            folder: name
            for folder, name in self.roots.portable_names(self.call.cwd).items()
            if compile.toolchain.path_option and compile.unsafe_in_a_map.isdisjoint(folder)
            if not any(folder.startswith(prefix) or prefix.startswith(folder) for prefix in own)
        }

    def _source_names_a_root(self) -> bool:
        """As a unity build's source does."""
        source = self.compile.source
        return files.content_digest(source, self.roots) != files.content_digest(source)

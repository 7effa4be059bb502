"""A compile as the cache sees it: its key, its roots, and the files that it has to leave."""

from __future__ import annotations

import os
from typing import NamedTuple

from cacheclient.launcher.call import encode
from cacheclient.launcher.compilers.base import Compile
from cacheclient.launcher.errors import Uncacheable
from cacheclient.launcher.inputs import files, precompiled, roots
from cacheclient.launcher.inputs.receipt import Circumstances
from cacheclient.launcher.inputs.roots import Root
from cacheclient.launcher.options.table import Effect

_KEY_VERSION = 2
"""Raise it when an entry that an older launcher stored could be wrong for this one."""
_BASE_VARIABLES = ("CCACHE_BASEDIR", "SCCACHE_BASEDIRS")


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
        call, toolchain = compile.call, compile.toolchain
        self._words = "\0".join(compile.key_words())
        checkouts = self._checkouts()
        others = [Root(roots.TOOLKIT, toolchain.toolkit), Root(roots.COMPILER, toolchain.home)]
        others.insert(0, roots.repository(compile.source, checkouts, call.cwd))
        self.roots = roots.find(checkouts, call.cwd, self._words, compile.values(Effect.FOLDER), others)
        self.circumstances = Circumstances(self.roots, call.environ, compile.output, compile.string_macros)
        stem = os.path.splitext(compile.output)[0]
        self.outputs = [compile.output, *(stem + suffix for suffix in toolchain.side_outputs)]

        # A program or a tool opens the paths in such a result later, so they must be this build's.
        self._is_located = bool(toolchain.side_outputs) or compile.has(Effect.LOCATED)
        keeps_paths = call.settings.exact_paths or self._is_located or compile.has(Effect.PROFILE)
        hashes_folder = "CCACHE_HASHDIR" in call.environ and compile.has(Effect.DEBUG)
        self.is_exact = keeps_paths or hashes_folder or compile.has(Effect.SHOWS_PATHS)
        """The result is tied to each folder that it names anywhere."""
        self.unmapped = False
        """__FILE__ may show a root."""
        self.maps = {} if keeps_paths else self._maps()
        """What __FILE__ shows in the place of each folder."""
        self._keeps_paths = keeps_paths
        header = compile.precompiled
        self.precompiled = precompiled.read(call.settings.notes_folder, header) if header else None
        """The note on the precompiled header that the compile uses."""
        self.parts = self._parts()
        self.key = files.digest(_KEY_VERSION, self.parts)
        self.name = files.digest(self.key, call.environ.get("CCACHE_NAMESPACE"))
        """What all of the compile's entries are labelled with, whatever keys the tool gives them."""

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
        own = (roots.CHECKOUT, roots.BUILD, roots.REPOSITORY)
        return not role.startswith(own) if role else roots.is_the_systems(path)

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
        if self.is_exact:  # Compilers take the working folder's name from PWD, if it leads there.
            known_as = call.environ.get("PWD", call.cwd)
            paths.append(hide(known_as) if os.path.realpath(known_as) == call.cwd != known_as else "")
        if self._is_located:
            paths += [call.cwd, compile.output, *(root.path for root in self.roots.all)]
        return KeyParts(
            toolchain=roots.in_one_spelling(hide(compile.toolchain.identity)),
            options=hide(self._words),
            source=source,
            named_files=" ".join(named),
            paths="\n".join(paths),
            salt=call.environ.get("SCCACHE_C_CUSTOM_CACHE_BUSTER", ""),
        )

    def _place(self) -> str:
        """The working folder, by the nearest root."""
        cwd, checkouts = self.call.cwd, self.call.settings.checkouts
        way = roots.below(cwd, checkouts[0]) if checkouts and not self.roots.path(roots.BUILD) else None
        return self.roots.hide(cwd) if way is None else way

    def _checkouts(self) -> list[str]:
        """The tools' own variables may name a folder around the checkout, to take its place."""
        checkouts = self.call.settings.checkouts
        for name in _BASE_VARIABLES:
            for base in self.call.environ.get(name, "").split(os.pathsep):
                if checkouts and os.path.dirname(base) != base and roots.below(checkouts[0], base):
                    return [base]
        return checkouts

    def _maps(self) -> dict[str, str]:
        compile = self.compile
        is_absolute = compile.toolchain.toolkit or any(option.name == "-FC" for option in compile.all_options)
        if (
            not is_absolute
            and not self.roots.named_in(encode(self._words))
            and not self._source_names_a_root()
        ):
            return {}
        # What the command line maps by itself is left to it.
        own = [value.rpartition("=")[0] or value for value in compile.values(Effect.PREFIX_MAP)]
        maps = {}
        for folder, name in self.roots.portable_names(self.call.cwd).items():
            if any(folder.startswith(prefix) for prefix in own):
                continue
            can_be_said = compile.toolchain.path_option and compile.unsafe_in_a_map.isdisjoint(folder)
            if can_be_said and not any(prefix.startswith(folder) for prefix in own):
                maps[folder] = name
            else:
                self.unmapped = True
        return maps

    def _source_names_a_root(self) -> bool:
        """As a unity build's source does."""
        source = self.compile.source
        return files.content_digest(source, self.roots) != files.content_digest(source)

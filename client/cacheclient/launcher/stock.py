"""What the launcher leaves to a stock tool: Rust, and with `--trust-tool` all that it does not cache."""

from __future__ import annotations

import glob
import os
import re
import subprocess
from contextlib import suppress

from cacheclient.compile.call import Call, Result, decode, encode
from cacheclient.compile.compilers import programs
from cacheclient.compile.compilers.programs import Evidence
from cacheclient.compile.errors import NotACompile, Uncacheable
from cacheclient.compile.inputs import files
from cacheclient.link.events import Event
from cacheclient.link.settings import SCCACHE_STARTED

_LIBRARIES = (".so", ".dylib", ".dll")


def serve_if_trusted(call: Call) -> Result | None:
    """Hands a call back to the tool that the build has put before its compiler."""
    settings = call.settings
    if not settings.trusts_tool or call.tool not in settings.tool_paths or settings.is_bypassed():
        return None
    return _through(call, call.tool, call.plain)


def serve_rust(call: Call) -> Result | None:
    settings = call.settings
    is_question = "-" in call.arguments or not any(word.startswith("--emit") for word in call.arguments)
    if is_question or "sccache" not in settings.tool_paths:
        raise NotACompile
    if settings.is_bypassed():
        raise Uncacheable("the cache was out of reach")
    if not settings.trusts_tool and _loads_a_procedural_macro(call.arguments):
        raise Uncacheable(
            "a Rust crate that loads a procedural macro, which may read any file (see --trust-tool)"
        )
    _start_daemon(call)
    if served := _through(call, "sccache", call.plain):
        return served
    result = call.run(call.plain, captures=False)
    if result.status == 0:
        Event("error", "sccache failed on a compile that the compiler passes").write(settings.folder)
    return result


def _through(call: Call, tool: str, command: list[str]) -> Result | None:
    """None when that fails, and the plain compiler is to have the last word."""
    kept = {name: value for name, value in call.environ.items() if name != "CCACHE_DISABLE"}
    if tool == "sccache":
        own = call.settings.sccache_variables
        kept = {name: value for name, value in kept.items() if not name.startswith("SCCACHE_")}
        kept.update({name: value for name, value in own.items() if name.startswith("SCCACHE_")})
        if call.must_compile:
            kept["SCCACHE_RECACHE"] = "1"
        Event("sent", tool).write(call.settings.folder)
    result = call.capture_with(kept, [call.settings.tool_paths[tool], *command])
    return result if result.status == 0 else None


def _start_daemon(call: Call) -> None:
    """Most jobs compile no Rust, so the first call starts it. It must hold none of the build's pipes."""
    settings, path = call.settings, call.settings.tool_paths["sccache"]

    def speaks_webdav(evidence: Evidence) -> bool:
        evidence.watch(path)
        return bool(re.search(r"WebDAV:\s*true", decode(call.ask([path, "--help"]).stdout)))

    if not programs.remembered(call, ["WebDAV", path], speaks_webdav):  # It would use a cache without scopes.
        raise Uncacheable("Rust, with an sccache that was built without WebDAV")
    with suppress(FileExistsError), open(os.path.join(settings.folder, SCCACHE_STARTED), "x"):
        quiet = subprocess.DEVNULL
        command = [path, "--start-server"]
        subprocess.run(command, env=settings.sccache_variables, stdin=quiet, stdout=quiet, stderr=quiet)


def _loads_a_procedural_macro(arguments: list[str]) -> bool:
    """A macro is a shared library. A crate's metadata names all that it depends on, however indirectly."""
    if any(word.startswith("@") for word in arguments):
        return True
    externs = [value.partition("=")[2] for value in _values(arguments, "--extern")]
    if any(path.endswith(_LIBRARIES) for path in externs):
        return True
    marks = []
    for value in _values(arguments, "-L"):
        kind, _, folder = value.partition("=") if "=" in value else ("all", "", value)
        names = [] if kind in ("native", "framework") else glob.glob(os.path.join(glob.escape(folder), "*"))
        libraries = [
            os.path.splitext(os.path.basename(name))[0] for name in names if name.endswith(_LIBRARIES)
        ]
        if libraries and kind != "dependency":  # `extern crate` finds it there, with no option that names it.
            return True
        marks += [encode(re.sub(r"^.*-|^lib", "", name)) for name in libraries]
    for path in filter(None, externs) if marks else ():
        before = b""
        for chunk in files.chunks(path):
            if any(mark in before + chunk for mark in marks):
                return True
            before = chunk[-256:]
    return False


def _values(arguments: list[str], option: str) -> list[str]:
    following = zip(arguments, [*arguments[1:], ""])
    return [
        after if word == option else word[len(option) :].lstrip("=")
        for word, after in following
        if word.startswith(option)
    ]

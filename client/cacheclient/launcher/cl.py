"""A call of cl or clang-cl."""

import os

from cacheclient.launcher import cl_arguments
from cacheclient.launcher.call import Call, Uncacheable
from cacheclient.launcher.compilers import name_of
from cacheclient.launcher.identity import Evidence, ask, digest, remembered
from cacheclient.launcher.paths import below
from cacheclient.launcher.processes import WINDOWS, Child, read, show, write
from cacheclient.launcher.toolkit import CL_PARTS

_LONGEST_COMMAND = 30_000
_PROBE = b'#include "probe.h"\n_MSC_FULL_VER _MSC_BUILD __clang_version__ _M_X64 _M_IX86 _M_ARM64 _M_ARM\n'
# Options whose paths ccache makes relative, or that never show in /showIncludes or in the code.
_PORTABLE = ("I", "FI", "imsvc", "external:I", "Fo", "Fd", "Fp", "Tc", "Tp", "D")


def run(call: Call, cl: str, arguments: list[str]) -> int:
    environ = call.environ
    before, after = (cl_arguments.split(environ.get(name, "")) for name in ("CL", "_CL_"))
    try:
        words = cl_arguments.expand([*before, *arguments, *after], _read_response_file)
    except Uncacheable as reason:
        call.note("uncacheable", str(reason))
        return call.run_plain([cl, *arguments])
    if not cl_arguments.is_compile(words):
        return call.run_plain([cl, *arguments])
    # Even a compile that is not cached gets /Z7: a precompiled header and its users have to agree.
    words = cl_arguments.embed_debug_info(words) if call.rewrite_debug else words
    # With VS_UNICODE_OUTPUT, cl writes to a pipe of MSBuild's, where no tool can record it.
    call.environ = {k: v for k, v in environ.items() if k not in ("CL", "_CL_", "VS_UNICODE_OUTPUT")}
    try:
        return _run_cached(call, cl, words)
    except Uncacheable as reason:
        call.note("uncacheable", str(reason))
        return call.run_plain(_command(call, cl, words))
    finally:
        call.environ = environ


def _run_cached(call: Call, cl: str, words: list[str]) -> int:
    words = cl_arguments.name_object(words)  # Left to themselves, both tools can put it elsewhere.
    names = [name for _, name in cl_arguments.flags(words)]
    identity, prefix, absolute = remembered(
        call, [os.path.abspath(cl)], lambda seen: _examine(call, seen, cl)
    )
    command = _command(call, cl, words)
    if call.tool == "ccache":
        environ = call.tool_environ("host", digest(identity, _place(call, names, bool(absolute))))
        environ["CCACHE_MSVC_DEP_PREFIX"] = prefix.rstrip()
        if name_of(cl) == "cl":
            environ["CCACHE_COMPILERTYPE"] = "msvc"
        return call.run_cached(command, environ)
    if any(name.startswith(("Yc", "Yu")) for name in names):
        raise Uncacheable("a precompiled header")
    environ = call.tool_environ("host", identity)
    if not any(name.startswith("showIncludes") for name in names):
        return call.run_cached(command, environ)

    # sccache would replay the first compile's list: another checkout's paths, and other headers too if they
    # expand to the same text. So a preprocessor run beside it makes the list.
    listing = _command(call, cl, cl_arguments.for_listing_includes(words), "listing")
    lister = Child(listing, call.environ, call.scratch("listing"))
    quiet = _command(call, cl, cl_arguments.without_show_includes(words), "quiet")
    status, stdout, stderr = call.run_tool(quiet, environ)
    if lister.wait() != 0 or status != 0:
        return call.run_after_failure(command, stderr)
    lines = read(call.scratch("listing.err")).splitlines(keepends=True)
    mark = prefix.rstrip().encode(errors="surrogateescape")
    show(stdout + b"".join(line for line in lines if line.startswith(mark)), stderr)
    return 0


def _place(call: Call, names: list[str], absolute: bool) -> str:
    """The working folder, when the result names it in a way that ccache cannot make relative."""
    cwd, checkout = os.getcwd(), os.path.normcase(call.checkout)
    if not checkout or "FC" in names or (absolute and below(cwd, os.path.realpath(checkout)) is None):
        return cwd
    # Where a source's absolute path starts with a slash, it looks like an option.
    others = [
        name for name in names if not name.startswith(_PORTABLE) and below("/" + name, checkout) is None
    ]
    named = any(checkout in os.path.normcase(text) for text in [*others, call.environ.get("INCLUDE", "")])
    return cwd if named else ""


def _examine(call: Call, evidence: Evidence, cl: str) -> list[str]:
    """The identity; what precedes a path in /showIncludes; and whether cl makes those paths absolute."""
    parts = [
        evidence.program(cl),
        *(evidence.content(os.path.join(os.path.dirname(cl), n)) for n in CL_PARTS),
    ]
    write(call.scratch("probe.c"), _PROBE)
    write(call.scratch("probe.h"), b"")
    program, cwd = os.path.abspath(cl), os.getcwd()
    os.chdir(os.path.dirname(call.scratch("probe.c")))
    try:
        status, stdout, stderr = ask(call, [program, "/nologo", "/EP", "/showIncludes", "probe.c"])
    finally:
        os.chdir(cwd)
    line = next((line for line in stderr.splitlines() if line.rstrip().endswith(b"probe.h")), b"")
    # In every language that cl speaks, the prefix ends with a colon and spaces.
    prefix, colon, path = line.decode(errors="surrogateescape").rpartition(": ")
    if status != 0 or not colon:
        raise Uncacheable("a cl whose /showIncludes output cannot be read")
    absolute = "absolute" if os.path.isabs(path.strip()) else ""
    return [digest(parts, stdout.split(), prefix), prefix + colon, absolute]


def _command(call: Call, cl: str, words: list[str], name: str = "arguments") -> list[str]:
    if sum(len(word) + 3 for word in words) <= _LONGEST_COMMAND:
        return [cl, *words]
    text = cl_arguments.join(words)
    write(call.scratch(name + ".rsp"), text.encode("utf-16") if WINDOWS else os.fsencode(text))
    return [cl, "@" + call.scratch(name + ".rsp")]


def _read_response_file(path: str) -> bytes:
    try:
        return read(path)
    except OSError:
        raise Uncacheable("a response file that cannot be read") from None

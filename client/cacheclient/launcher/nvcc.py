"""An nvcc call: through the tool when that is sound, and plainly otherwise."""

import os

from cacheclient.launcher import nvcc_arguments, nvcc_ccache, toolkit
from cacheclient.launcher.call import Call, Uncacheable
from cacheclient.launcher.compilers import resolve
from cacheclient.launcher.nvcc_arguments import Compile, Option, split_variable, words_of
from cacheclient.launcher.processes import WINDOWS, read

_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_LONGEST_WINDOWS_COMMAND = 30_000


def run(call: Call, nvcc: str, arguments: list[str]) -> int:
    given = _prepare(call, nvcc_arguments.parse(arguments))
    environ = call.environ
    try:
        before, after = (split_variable(environ.get(name, "")) for name in _VARIABLES)
        options = _prepare(call, nvcc_arguments.parse([*before, *arguments, *after], _read_options_file))
        if not nvcc_arguments.is_compile(options):
            return call.run_plain([nvcc, *arguments])
        if WINDOWS and len(" ".join(words_of(options))) > _LONGEST_WINDOWS_COMMAND:
            raise Uncacheable("nvcc options that are too long for one command line")
        given = options
        call.environ = {name: value for name, value in environ.items() if name not in _VARIABLES}
        return _run_cached(call, nvcc, options)
    except Uncacheable as reason:
        status = call.run_plain([nvcc, *words_of(given)])
        if status == 0 and nvcc_arguments.is_compile(given):
            call.note("uncacheable", str(reason))
        return status
    finally:
        call.environ = environ


def sccache_problem(sccache: tuple[int, ...], cuda: tuple[int, ...]) -> str | None:
    """Why this sccache must not be used with this CUDA version."""
    if sccache < (0, 9, 1):
        return "sccache before 0.9.1 returns stale CUDA objects"
    if sccache < (0, 18) and cuda >= (13, 3):
        return "sccache before 0.18 fails with CUDA 13.3 and later"
    return None


def _run_cached(call: Call, nvcc: str, options: list[Option]) -> int:
    compile, plain = Compile(options), [nvcc, *words_of(options)]
    host_options = [word for value in compile.values("-ccbin") for word in ("-ccbin", value)]
    identity, cuda = toolkit.identify(call, nvcc, host_options)
    if call.tool == "ccache":
        return nvcc_ccache.run(call, nvcc, compile, identity, plain)
    if problem := sccache_problem(call.tool_version, cuda):
        call.note("warning", f"{problem}, so nvcc ran uncached. Use ccache or a newer sccache.")
        raise Uncacheable(problem)
    if compile.has_device_lto:
        raise Uncacheable("device LTO, which sccache breaks")
    return call.run_cached([nvcc, *compile.words_for_sccache()], call.tool_environ("cuda", identity), plain)


def _prepare(call: Call, options: list[Option]) -> list[Option]:
    """Builds pass $CC as the host compiler, and that may be a shim."""
    for number, (name, value, _) in enumerate(options):
        if name == "-ccbin" and os.path.dirname(value) and os.path.isfile(value):
            real = resolve(value, call.environ["PATH"]) or value
            if real != value:
                options[number] = name, real, [name, real]
    return nvcc_arguments.embed_debug_info(options) if call.rewrite_debug else options


def _read_options_file(path: str) -> str:
    try:
        content = read(path)
    except OSError:
        raise Uncacheable("an nvcc options file that cannot be read") from None
    if b"\0" in content:
        raise Uncacheable("an nvcc options file that is not plain text")
    return os.fsdecode(content)

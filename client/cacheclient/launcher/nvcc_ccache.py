"""nvcc under ccache.

ccache's own reading of nvcc is unsound, so it never sees nvcc's arguments. It gets a fixed command in depend
mode, with the launcher as the compiler (see `recorder`), and a digest of the real arguments and the toolkit
as that compiler's identity. It hashes the source and every header of every pass; `lookups` covers the rest.
"""

import marshal
import os

from cacheclient.launcher import depfile, lookups
from cacheclient.launcher.call import EMPTY_SOURCE, JOB_VARIABLE, Call
from cacheclient.launcher.identity import digest
from cacheclient.launcher.nvcc_arguments import Compile, words_of
from cacheclient.launcher.paths import Relativizer
from cacheclient.launcher.processes import read, show, write

RECORD_VARIABLE = "CACHECLIENT_RECORD"
REQUEST, OUTCOME, DEPFILE = "request", "outcome", "headers.d"
_KEY_VERSION = 1
# Any other setting of the user's could loosen the key, and so spoil entries that other jobs read.
_USER_SETTINGS = {"CCACHE_LOGFILE", "CCACHE_DEBUG", "CCACHE_DEBUGDIR", "CCACHE_RECACHE", "CCACHE_READONLY"}
_USER_SETTINGS |= {"CCACHE_NAMESPACE", "CCACHE_EXTRAFILES"}


def relativizer(checkout: str) -> Relativizer:
    return Relativizer(checkout, checkout and os.path.realpath(checkout), os.getcwd())


def run(call: Call, nvcc: str, compile: Compile, toolkit: str, plain: list[str]) -> int:
    compile.map_paths(relativizer(call.checkout))
    headers = call.scratch(DEPFILE)
    _leave_request(call, nvcc, compile)
    key = _key(call, compile, toolkit)
    for name in call.environ.keys() - _USER_SETTINGS:
        if name.startswith("CCACHE_"):
            del call.environ[name]
    environ = call.tool_environ("cuda", key)
    environ |= {RECORD_VARIABLE: os.path.dirname(headers), JOB_VARIABLE: call.folder}
    command = [call.launcher, "-x", "c++", "-MD", "-MF", headers, "-c", compile.source, "-o", compile.output]

    status, stdout, stderr = call.run_tool(command, environ)
    stderr, trailer = lookups.split(stderr)
    compiled = os.path.exists(call.scratch(OUTCOME))
    if status == 0 and not compiled and not lookups.still_hold(trailer):
        os.unlink(compile.output)  # If the compile now fails, make must not find a fresh object.
        status, stdout, stderr = call.run_tool(command, environ | {"CCACHE_RECACHE": "1"})
        stderr, _ = lookups.split(stderr)
        compiled = os.path.exists(call.scratch(OUTCOME))
        status = status if compiled else 1

    compiler_status, reason = marshal.loads(read(call.scratch(OUTCOME))) if compiled else (0, "")
    if status != 0 and not compiler_status and not reason:
        return call.run_after_failure(plain, stderr)
    if compiler_status == 0:
        if compile.depfile:
            files = depfile.parse(os.fsdecode(read(headers)))
            text = depfile.render(compile.target or depfile.escape(compile.output), files, compile.has("-MP"))
            write(compile.depfile, os.fsencode(text))
        call.note(*(("uncacheable", reason) if reason else ("miss" if compiled else "hit", "CUDA")))
    show(stdout, stderr)
    return int(compiler_status)


def _key(call: Call, compile: Compile, toolkit: str) -> str:
    words = words_of(compile.options)
    if call.checkout:  # A prefix map takes the checkout's name out of the object.
        words = [word.replace(f"-prefix-map={call.checkout}", "-prefix-map=<checkout>") for word in words]
    place = ""
    if compile.has_debug_info and "CCACHE_HASHDIR" in call.environ:
        place = os.getcwd()
    elif compile.relocatable:  # nvcc makes symbols from the source's path, and they must differ in one link.
        place = os.path.abspath(compile.source).removeprefix(call.checkout)
    return digest(_KEY_VERSION, toolkit, words, place)


def _leave_request(call: Call, nvcc: str, compile: Compile) -> None:
    files = ["-MD", "-MF", call.scratch(DEPFILE), compile.source, "-o", compile.output]
    empty = os.path.join(call.folder, EMPTY_SOURCE)
    language = ["-x", "c"] if compile.source.endswith(".c") and not compile.has("-x") else []
    request = {
        "command": [nvcc, *words_of(compile.options), *files],
        "search_command": [nvcc, *compile.search_words(), *language, "-E", "-Xcompiler", "-v", empty],
        "environ": call.environ,
        "checkout": call.checkout,
        "output": compile.output,
        "folders": [folder for value in compile.values("-I", "-isystem") for folder in value.split(",")],
        "forced": ["cuda_runtime.h", *compile.forced_includes()],
        "macros": compile.values("-D"),
    }
    write(call.scratch(REQUEST), marshal.dumps(request))

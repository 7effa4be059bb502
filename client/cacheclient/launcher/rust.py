"""A call of rustc. sccache serves it by its own rules, also in a job whose tool is ccache."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress

from cacheclient.launcher.call import Call, Plain, Served
from cacheclient.launcher.settings import BYPASS, DIRECT_CALL, SCCACHE_STARTED, Event


def serve(call: Call) -> Served | Plain:
    settings = call.settings
    if not settings.sccache_path or os.path.exists(os.path.join(settings.folder, BYPASS)):
        return Plain()
    variables = settings.variables["rust"]
    _start_daemon(call, variables)
    if "-" in call.arguments or not any(word.startswith("--emit") for word in call.arguments):
        return Plain()  # One of cargo's questions.
    given = call.environ
    kept = {name: value for name, value in given.items() if not name.startswith("SCCACHE_")}
    kept.update({name: value for name, value in variables.items() if name.startswith("SCCACHE_")})
    if given.get("SCCACHE_RECACHE", DIRECT_CALL) != DIRECT_CALL:
        kept["SCCACHE_RECACHE"] = "1"
    call.note("sent", "sccache")
    call.environ = kept
    result = call.compile([settings.sccache_path, call.compiler, *call.arguments])
    call.environ = given
    if result.status != 0:
        return Plain(Event("error", "sccache failed on a compile that the compiler passes"))
    return Served(result.stdout, result.stderr)


def _start_daemon(call: Call, variables: dict[str, str]) -> None:
    """Most jobs compile no Rust, so the first call starts it. It must hold none of the build's pipes."""
    if call.settings.tool == "ccache":
        with suppress(FileExistsError), open(os.path.join(call.settings.folder, SCCACHE_STARTED), "x"):
            quiet = subprocess.DEVNULL
            command = [call.settings.sccache_path, "--start-server"]
            subprocess.run(command, env=variables, stdin=quiet, stdout=quiet, stderr=quiet)

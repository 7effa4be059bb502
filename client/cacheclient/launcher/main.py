"""The launcher as a process of its own: `COMPILER ARGUMENT...`, or on Windows a compiler's shim."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import closing

from cacheclient.launcher import names, settings
from cacheclient.launcher.call import Call, Result, Served, environ_for_compilers


class _OwnCall(Call):
    def compile(self, command: list[str]) -> Result:
        done = subprocess.run(command, env=self.environ, capture_output=True, close_fds=False)
        return Result(done.returncode, done.stdout, done.stderr)

    def check_wanted(self) -> None:
        """The build ends this process when it no longer waits."""


def main() -> int:
    is_shim = names.name_of(sys.argv[0]) not in (names.LAUNCHER, "__main__.py")
    if is_shim and not names.holds_shims(os.path.dirname(sys.argv[0])):
        print(
            f"cacheclient: copy {names.SHIM_MARK} from the folder of shims beside {sys.argv[0]}",
            file=sys.stderr,
        )
        return 2
    try:
        return _launch(sys.argv if is_shim else sys.argv[1:], _environ())
    except KeyboardInterrupt:
        return 130


def _launch(command: list[str], environ: dict[str, str]) -> int:
    while command and _only_leads_to_a_compiler(command):
        command = command[1:]
    if not command:
        print(f"usage: {names.LAUNCHER} COMPILER ARGUMENT...", file=sys.stderr)
        return 2
    compiler = names.resolve(command[0], environ.get("PATH", os.defpath))
    if compiler is None or not os.path.isfile(compiler):
        print(
            f"cacheclient: cannot find the compiler {compiler or names.name_of(command[0])}", file=sys.stderr
        )
        return 127
    command = [compiler, *command[1:]]
    job = settings.load(environ.get(settings.JOB_VARIABLE) or os.devnull)
    if job is None:
        return _run(command, environ)

    from cacheclient.launcher.caching import serve  # Outside a job, its imports would only cost time.
    from cacheclient.launcher.notes import note_plain
    from cacheclient.launcher.turns import Turn

    call = _OwnCall(job, command, environ_for_compilers(environ))
    try:
        ending = serve(call)
        if isinstance(ending, Served):
            for stream, content in ((sys.stdout, ending.stdout), (sys.stderr, ending.stderr)):
                stream.buffer.write(content)
                stream.buffer.flush()
            return 0
        with closing(Turn(call)) as turn:
            turn.take_slot_for_plain_command()
            started = time.monotonic()
            status = _run(call.plain, call.environ)
        if status == 0 and ending.event:
            call.note(*ending.event)
            if ending.event.kind == "uncacheable":
                note_plain(job.folder, started, time.monotonic(), ending.event.text)
        return status
    finally:
        shutil.rmtree(call.scratch_folder, ignore_errors=True)


def _only_leads_to_a_compiler(command: list[str]) -> bool:
    name = names.name_of(command[0])
    if name in names.TOOLS:
        return len(command) > 1 and not command[1].startswith("-")
    return name == names.LAUNCHER


def _run(command: list[str], environ: Mapping[str, str]) -> int:
    """The exit status, as a shell would report it. The build's jobserver may be among the open files."""
    status = subprocess.call(command, env=environ, close_fds=False)
    return status if status >= 0 else 128 - status


def _environ() -> dict[str, str]:
    """The environment as it was before Python started, which sets LC_CTYPE in the C locale."""
    environ = dict(os.environ)
    original = environ.pop("CACHECLIENT_LC_CTYPE", None)
    if original:
        environ["LC_CTYPE"] = original
    elif original is not None:
        environ.pop("LC_CTYPE", None)
    return environ

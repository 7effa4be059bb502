"""The launcher's entry point: `COMPILER ARGUMENT...`, or on Windows a shim that has the compiler's name."""

import os
import sys

from cacheclient.launcher.call import JOB_VARIABLE, Call
from cacheclient.launcher.compilers import (
    LAUNCHER,
    SHIM_MARK,
    TOOLS,
    holds_shims,
    is_cl,
    is_nvcc,
    name_of,
    resolve,
)
from cacheclient.launcher.processes import Child


def main() -> int:
    try:
        is_shim = name_of(sys.argv[0]) not in (LAUNCHER, "__main__.py")
        if is_shim and not holds_shims(os.path.dirname(sys.argv[0])):
            print(
                f"cacheclient: copy {SHIM_MARK} from the folder of shims beside {sys.argv[0]}",
                file=sys.stderr,
            )
            return 2
        return _launch(sys.argv if is_shim else sys.argv[1:], _environ())
    except KeyboardInterrupt:
        return 130


def _launch(command: list[str], environ: dict[str, str]) -> int:
    if scratch := environ.get("CACHECLIENT_RECORD"):
        from cacheclient.launcher.recorder import record

        return record(scratch, command)
    while len(command) > 1 and name_of(command[0]) in (LAUNCHER, *TOOLS) and not command[1].startswith("-"):
        command = command[1:]
    if not command:
        print(f"usage: {LAUNCHER} COMPILER ARGUMENT...", file=sys.stderr)
        return 2
    compiler, arguments = resolve(command[0], environ.get("PATH", os.defpath)), command[1:]
    if compiler is None or not os.path.isfile(compiler):
        print(f"cacheclient: cannot find the compiler {compiler or name_of(command[0])}", file=sys.stderr)
        return 127
    try:
        call = Call(environ.get(JOB_VARIABLE) or os.devnull, environ)
    except (OSError, EOFError, ValueError):
        return Child([compiler, *arguments], environ).wait()
    try:
        return _compile(call, compiler, arguments)
    except Exception as error:  # Whatever went wrong, the build goes on.
        cause = error.strerror if isinstance(error, OSError) else type(error).__name__
        status = call.run_plain([compiler, *arguments])
        if status == 0:
            call.note("error", f"the launcher failed: {cause}")
        return status
    finally:
        call.close()


def _compile(call: Call, compiler: str, arguments: list[str]) -> int:
    if is_nvcc(compiler):
        from cacheclient.launcher import nvcc

        return nvcc.run(call, compiler, arguments)
    if is_cl(compiler):
        from cacheclient.launcher import cl

        return cl.run(call, compiler, arguments)
    from cacheclient.launcher import host

    return host.run(call, compiler, arguments)


def _environ() -> dict[str, str]:
    """The environment as it was before Python started, which sets LC_CTYPE in the C locale."""
    environ = dict(os.environ)
    original = environ.pop("CACHECLIENT_LC_CTYPE", None)
    if original:
        environ["LC_CTYPE"] = original
    elif original is not None:
        environ.pop("LC_CTYPE", None)
    return environ

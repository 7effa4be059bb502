"""A call of gcc or clang on Windows, where there is no shell to run `cacheclient-launch`."""

from cacheclient.launcher.call import Call
from cacheclient.launcher.identity import Evidence, ask, digest, remembered, version_text


def run(call: Call, compiler: str, arguments: list[str]) -> int:
    command = [compiler, *arguments]
    if {"-", "-v"}.intersection(arguments) or not any(
        word in ("-c", "-S") or word.startswith("@") for word in arguments
    ):
        return call.run_plain(command)
    native = [word for word in arguments if word.startswith("-m") and "=native" in word]

    def examine(evidence: Evidence) -> list[str]:
        macros = ask(call, [compiler, *native, "-dM", "-E", "-x", "c", "nul"])[1]
        version = version_text(call, compiler).partition(b"\n")[0]
        return [digest(evidence.program(compiler), version, sorted(macros.splitlines()))]

    return call.run_cached(
        command, call.tool_environ("host", *remembered(call, [compiler, *native], examine))
    )

"""The command line. Heavy modules load after the agent has been started, side by side with it."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from cacheclient.context.options import add_flags, resolve
from cacheclient.context.origin import find_run
from cacheclient.errors import AgentError, ServerError, UsageError
from cacheclient.job import exports
from cacheclient.job.agent_process import AgentProcess
from cacheclient.server.credentials import hide_memory, take_credentials
from cacheserver import __version__


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cacheclient",
        description="Caches a build's compiles on a cacheserver.",
        epilog="Every option is also a variable: --share-host is CACHECLIENT_SHARE_HOST. "
        "The token comes from CACHECLIENT_TOKEN, --token-file or the CI system's OIDC token.",
    )
    parser.add_argument("--version", action="version", version=f"cacheclient {__version__}")
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")

    def add(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=text, description=text, epilog=parser.epilog, allow_abbrev=False
        )

    run = add("run", "Run a command with the cache set up, and exit with its status.")
    start = add("start", "Start a job for later commands or CI steps, and export its variables.")
    stop = add("stop", "Finish the started job's uploads, and show its summary.")
    doctor = add("doctor", "Check server, token, scope and compilers, and say what to change.")
    env = add("env", "Print the server and this job's scope as variables, for a container.")
    token = add("token", "Print a short token that writes only this job's ref.")
    for command in (run, start, doctor, env):
        add_flags(command)
    add_flags(stop, ("report", "strict", "drain_timeout"))
    add_flags(token, ("server", "project", "branch", "token_file", "audience", "ca_file"))
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")
    for command, default in (
        (start, "github or azure on those systems, else powershell on Windows and sh elsewhere"),
        (stop, "github or azure on those systems, else nothing is printed"),
        (env, "env-file"),
    ):
        command.add_argument("--format", choices=exports.FORMATS, help=f"How to export. Default: {default}.")
    token.add_argument("--ttl", default="4h", metavar="TIME", help="How long it lasts. Default: 4h.")
    return parser


def obey(arguments: Sequence[str] | None) -> int:
    try:
        return _dispatch(make_parser().parse_args(arguments))
    except (UsageError, ServerError, AgentError, OSError) as error:
        from cacheclient.job.summary import say

        say(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130


def _dispatch(flags: argparse.Namespace) -> int:
    options = resolve(vars(flags), os.environ)
    credentials = take_credentials(options.token_file, os.environ)
    if credentials.is_secret:
        hide_memory()
    if options.read_only and options.write_only:
        raise UsageError("--read-only and --write-only together leave nothing to do: give one")
    if options.share_work and options.write_only:
        raise UsageError(
            "--share-work reads what other jobs compile, and --write-only reads nothing: try --run-only"
        )
    if flags.name != "stop":
        find_run(options, os.environ)  # Its error comes before anything has started.
    if flags.name == "run":
        if flags.command[:1] == ["--"]:
            del flags.command[0]
        if not flags.command:
            raise UsageError("give the build's command: cacheclient run -- cmake --build build")

    if flags.name == "token":
        from cacheclient.cli.token import print_token

        return print_token(options, credentials, flags.ttl)
    if flags.name in ("stop", "env"):
        from cacheclient.cli import commands

        if flags.name == "stop":
            return commands.stop(options, credentials, flags.format or exports.ci_format(os.environ))
        return commands.env(options, flags.format or "env-file")

    agent: AgentProcess | AgentError
    try:
        agent = AgentProcess()
    except AgentError as error:
        agent = error
    if flags.name == "doctor":
        from cacheclient.cli.doctor import examine

        return examine(agent, options, credentials)
    from cacheclient.cli import commands

    if flags.name == "run":
        return commands.run(agent, options, credentials, flags.command)
    return commands.start(agent, options, credentials, flags.format or exports.default_format(os.environ))

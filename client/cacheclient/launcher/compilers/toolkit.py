"""Asks nvcc what it would really run, and its host compiler the same.

A dry run shows what a wrapper script, nvcc.profile and the environment make of a command line.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from cacheclient.launcher import names
from cacheclient.launcher.call import Call, decode
from cacheclient.launcher.compilers import cl, programs, toolchain
from cacheclient.launcher.compilers.programs import Evidence
from cacheclient.launcher.compilers.toolchain import Toolchain
from cacheclient.launcher.errors import Uncacheable
from cacheclient.launcher.options import cl as cl_options
from cacheclient.launcher.options import gnu, quoting
from cacheclient.launcher.options.table import Effect, refuse, values_of, words_of
from cacheclient.launcher.settings import EMPTY_SOURCE

_UNREADABLE = "an nvcc whose dry run cannot be read"
_NO_PROGRAMS = ("rm", "erase", "del", "--")
_NOT_THE_HOSTS = (Effect.SOURCE, Effect.MODE, Effect.OUTPUT, Effect.LANGUAGE, Effect.NOT_A_COMPILE)


class DryRun(NamedTuple):
    identity: str
    toolkit: str
    host: str
    host_words: list[str]
    """The options that the host compiler gets, without its macros, its input and its output."""
    is_c: bool
    include_variable: str
    """INCLUDE, where nvcc has set up cl's environment by itself."""


def remembered(call: Call, words: list[str], examine: Callable[[Evidence], DryRun]) -> DryRun:
    subject = [
        call.compiler,
        toolchain.lasting_words(call, words),
        call.cwd,
        programs.steady_environment(call),
    ]
    return DryRun(*programs.remembered(call, subject, examine))


def examine(evidence: Evidence, words: list[str], source: str) -> DryRun:
    call = evidence.call
    identity, _ = evidence.driver(call.compiler)
    scratch = os.path.dirname(call.scratch("probe"))
    answer = call.ask([call.compiler, "--dryrun", *words], TMPDIR=scratch, TMP=scratch, TEMP=scratch)
    printed = decode(answer.stdout + answer.stderr).splitlines()
    lines = [line[3:].strip() for line in printed if line.startswith("#$ ")]
    variables = {match[1].upper(): match[2] for line in lines if (match := re.match(r"(\w+)=(.*)", line))}
    steps = [_split(line, variables) for line in lines if not re.match(r"\w+=", line)]
    host_step = next((step for step in steps if "-D__NVCC__" in step), None)
    if answer.status != 0 or not host_step or "_HERE_" not in variables:
        raise Uncacheable(_UNREADABLE)
    if any("Filter Dependencies" in line for line in lines):
        raise Uncacheable("a compiler that writes a dependency file by itself")
    texts = [word for step in steps for word in toolchain.lasting_words(call, step) if word.endswith(".ii")]
    if any("tmpxft_" not in path and path != source for path in texts):
        raise Uncacheable("the option -keep")

    search_path = variables.get("PATH", call.search_path) + os.pathsep + variables["_HERE_"]
    host = evidence.find(host_step[0], search_path)
    evidence.watch(os.path.join(variables["_HERE_"], "nvcc.profile"))
    parts = [
        identity,
        evidence.content(os.path.join(variables.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc")),
    ]
    for step in steps:
        step = [word for word in step if "tmpxft_" not in word]
        if step[0] == host_step[0]:
            parts += toolchain.lasting_words(call, step[1:])
        elif step[0] not in _NO_PROGRAMS:
            parts.append(toolchain.describe_step(evidence, step, search_path, source))

    options = cl_options.read(host_step[1:]) if names.is_cl(host) else gnu.DRIVER.read(host_step[1:])
    refuse([*options, *gnu.passed_on(options)], call.settings.trusted_options)
    kept = [
        option
        for option in options
        if option.effect not in (*_NOT_THE_HOSTS, Effect.DEFINE, Effect.FORCED_INCLUDE)
    ]
    toolkit = os.path.dirname(os.path.normpath(variables["_HERE_"]))
    toolkit = re.sub(r"[/\\]targets[/\\][\w-]+$", "", toolkit)
    return DryRun(
        " ".join(parts),
        toolkit,
        host,
        words_of(kept),
        values_of(options, Effect.LANGUAGE) == ["c"],
        variables.get("INCLUDE", ""),
    )


def with_host(call: Call, dry_run: DryRun) -> Toolchain:
    if names.is_cl(dry_run.host):
        host = cl.identify(call, dry_run.host)
        given = values_of(cl_options.read(dry_run.host_words), Effect.FOLDER)
        given += filter(None, dry_run.include_variable.split(";"))
        if any(call.environ.get(name) for name in ("CL", "_CL_")):
            words = quoting.split_for_cl(" ".join(call.environ.get(name, "") for name in ("CL", "_CL_")))
            refuse(cl_options.read(words), call.settings.trusted_options)
            given += values_of(cl_options.read(words), Effect.FOLDER)
        variables = "\n".join(
            [dry_run.include_variable, *(call.environ.get(name, "") for name in ("CL", "_CL_"))]
        )
        host = host._replace(identity=host.identity + variables, folders=[*given, *cl.variable_folders(call)])
    else:
        host = _gnu_host(call, dry_run)
    if host.side_outputs or host.has(Effect.LOCATED):
        raise Uncacheable("an option for nvcc's host compiler that has outputs of its own")
    return host._replace(
        identity=dry_run.identity + "\n" + host.identity, family="nvcc", toolkit=dry_run.toolkit
    )


def _gnu_host(call: Call, dry_run: DryRun) -> Toolchain:
    source = os.path.join(call.settings.folder, EMPTY_SOURCE)
    words = [*dry_run.host_words, "-x", "c" if dry_run.is_c else "c++"]

    def examine_host(evidence: Evidence) -> Toolchain:
        with open(call.scratch("host.c"), "wb"):
            pass
        probe = ["-c", call.scratch("host.c"), "-o", call.scratch("host.o")]
        found = toolchain.examine(evidence, dry_run.host, [*words, *probe], call.scratch("host.c"))
        verbose = call.ask([dry_run.host, *words, "-E", "-v", source]).stderr
        return found._replace(folders=toolchain.search_folders(decode(verbose)))

    if toolchain.is_asked_each_time(call, dry_run.host):
        return examine_host(Evidence(call))
    return toolchain.remembered(call, dry_run.host, words, examine_host)


def _split(line: str, variables: dict[str, str]) -> list[str]:
    """The words of a step, without its redirection."""
    line = re.sub(r' > "[^"]*"', "", line[1:-1] if line.startswith('""') else line)
    line = re.sub(r"\$CICC_PATH|%CICC_PATH%", lambda _: variables.get("CICC_PATH", ""), line)
    try:
        return quoting.split_for_cl(line) if names.WINDOWS else shlex.split(line)
    except ValueError:
        raise Uncacheable(_UNREADABLE) from None

"""Asks nvcc what it would really run, and its host compiler the same.

A dry run shows what a wrapper script, nvcc.profile and the environment make of a command line.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable
from itertools import dropwhile
from typing import NamedTuple

from cacheclient.compile import console, names
from cacheclient.compile.call import QUESTION_SECONDS, Call, decode
from cacheclient.compile.compilers import cl, programs, toolchain, vcvars
from cacheclient.compile.compilers.programs import Evidence
from cacheclient.compile.compilers.toolchain import Toolchain
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.options import cl as cl_options
from cacheclient.compile.options import gnu, quoting
from cacheclient.compile.options.table import Effect, refuse, values_of, words_of
from cacheclient.link.settings import EMPTY_SOURCE

_UNREADABLE = "an nvcc whose dry run cannot be read"
_OWN_OUTPUTS = "an option for nvcc's host compiler that has outputs of its own"
NO_PROGRAMS = ("rm", "erase", "del", "--")
_NOT_THE_HOSTS = (Effect.SOURCE, Effect.MODE, Effect.OUTPUT, Effect.LANGUAGE, Effect.NOT_A_COMPILE)


class DryRun(NamedTuple):
    identity: str
    toolkit: str
    host: str
    host_words: list[str]
    """The options that the host compiler gets, without its macros, its input and its output."""
    is_c: bool
    cl_variables: dict[str, str]
    """Those that steer cl, where nvcc sets up cl's environment by itself."""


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
    set_up = vcvars.variables(evidence, words) if names.WINDOWS else {}
    lines = dry_run(call, words, set_up)
    # Steps whose output is collected show that a wrapper script has asked for threads.
    in_order = {"NVCC_APPEND_FLAGS": "--threads 1"} if any("_stdout" in line for line in lines) else {}
    if in_order:
        lines = dry_run(call, words, {**set_up, **in_order})
    variables, steps = variables_in(lines), steps_in(lines)
    host_step = next((step for step in steps if "-D__NVCC__" in step), None)
    if not host_step:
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
        variables.get("WARNING", ""),
        evidence.content(os.path.join(variables.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc")),
    ]
    if evidence.has_script and not names.is_cl(host):
        command = [call.compiler, "-ccbin", host, "-Xcompiler", "-v"]
        parts += toolchain.folders_behind_script(call, command, **in_order)
    for step in steps:
        step = [word for word in step if "tmpxft_" not in word]
        if step[0] == host_step[0]:
            parts += toolchain.lasting_words(call, step[1:])
        elif step[0] not in NO_PROGRAMS:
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
        {name: value for name, value in set_up.items() if name != "PATH"},
    )


def dry_run(call: Call, words: list[str], variables: dict[str, str]) -> list[str]:
    """With threads, the steps come in any order, and before CUDA 13 the dry run fails half way."""
    scratch = os.path.dirname(call.scratch("probe"))
    variables = {**variables, "TMPDIR": scratch, "TMP": scratch, "TEMP": scratch}
    answer = call.ask([call.compiler, "--dryrun", *words], None, QUESTION_SECONDS, **variables)
    printed = console.decode_steps(answer.stdout + answer.stderr).splitlines()
    lines = [line[3:].strip() for line in printed if line.startswith("#$ ")]
    if answer.status != 0 and ("NVCC_APPEND_FLAGS" in variables or all("_stdout" not in s for s in lines)):
        raise Uncacheable(_UNREADABLE)
    # Whether -arch=native has found a GPU shows in a warning, and not always in the steps.
    return lines + [f"WARNING={line}" for line in printed if "-arch=native" in line and line[:2] != "#$"]


def variables_in(lines: list[str]) -> dict[str, str]:
    return {match[1].upper(): match[2] for line in lines if (match := re.match(r"(\w+)=(.*)", line))}


def steps_in(lines: list[str]) -> list[list[str]]:
    """nvcc.exe may begin with the batch file that sets up cl, and with every variable after it."""
    variables = variables_in(lines)
    own_lines = dropwhile(lambda line: not line.startswith("_HERE_=") and "-D__NVCC__" not in line, lines)
    return [_split(line, variables) for line in own_lines if not re.match(r"\w+=", line)]


def with_host(call: Call, shown: DryRun) -> Toolchain:
    if names.is_cl(shown.host):
        host = cl.identify(call, shown.host)
        environ = {**call.environ, **shown.cl_variables}
        added = quoting.split_for_cl(" ".join(environ.get(name, "") for name in ("CL", "_CL_")))
        options = cl_options.read([*shown.host_words, *added])
        refuse(options, call.settings.trusted_options)
        if any(option.effect is Effect.NAMED_OUTPUT for option in options):
            raise Uncacheable(_OWN_OUTPUTS)
        folders = cl.folders(options, environ)
        host = host._replace(identity="\n".join([host.identity, *added, *folders]), folders=folders)
    else:
        host = _gnu_host(call, shown)
    if host.side_outputs or host.has(Effect.LOCATED):
        raise Uncacheable(_OWN_OUTPUTS)
    if host.has(Effect.MODULES):
        raise Uncacheable(gnu.MODULES)
    identity = shown.identity + "\n" + host.identity
    return host._replace(identity=identity, family="nvcc", toolkit=shown.toolkit, host=shown.host)


def _gnu_host(call: Call, shown: DryRun) -> Toolchain:
    source = os.path.join(call.settings.folder, EMPTY_SOURCE)
    words = [*shown.host_words, "-x", "c" if shown.is_c else "c++"]

    def examine_host(evidence: Evidence) -> Toolchain:
        with open(call.scratch("host.c"), "wb"):
            pass
        probe = ["-c", call.scratch("host.c"), "-o", call.scratch("host.o")]
        found = toolchain.examine(evidence, shown.host, [*words, *probe], call.scratch("host.c"))
        verbose = call.ask([shown.host, *words, "-E", "-v", source]).stderr
        return found._replace(folders=toolchain.search_folders(decode(verbose)))

    if toolchain.is_asked_each_time(call, shown.host):
        return examine_host(Evidence(call))
    return toolchain.remembered(call, shown.host, words, examine_host)


def _split(line: str, variables: dict[str, str]) -> list[str]:
    """The words of a step, without its redirection."""
    line = re.sub(r' > "[^"]*"', "", line[1:-1] if line.startswith('""') else line)
    line = re.sub(r"\$CICC_PATH|%CICC_PATH%", lambda _: variables.get("CICC_PATH", ""), line)
    try:
        return quoting.split_for_cl(line) if names.WINDOWS else shlex.split(line)
    except ValueError:
        raise Uncacheable(_UNREADABLE) from None

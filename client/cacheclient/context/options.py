"""The wrapper's settings. Each is declared here once, as a flag and as a CACHECLIENT_ variable."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from cacheclient.errors import UsageError
from cacheserver.protocol.scopes import normalise_branch, normalise_cuda, normalise_project, normalise_ref
from cacheserver.protocol.units import parse_duration, parse_size, parse_switch

if TYPE_CHECKING:  # The agent has no command line, and starts sooner without it.
    import argparse

T = TypeVar("T")


class Setting(NamedTuple):
    placeholder: str  # Empty for a switch.
    parse: Callable[[str], Any]
    help: str


def _server(text: str) -> str:
    url = urlsplit(text)
    if "@" in text:
        raise ValueError("the URL holds a password: give the token in CACHECLIENT_TOKEN or --token-file")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.query or url.fragment:
        raise ValueError(f"{text!r} is not a server's URL, such as https://cache.example.com")
    if not (text.isascii() and text.isprintable()) or " " in text:
        raise ValueError(f"{text!r} has a space or a character that is not ASCII")
    if re.search("/cache/.+/.+/.", url.path):
        raise ValueError(f"{text!r} names a scope: give the server alone, and --project, --cuda and --branch")
    return text.rstrip("/")


def _tool(text: str) -> str:
    if text.lower() not in ("ccache", "sccache"):
        raise ValueError(f"{text!r} is not ccache or sccache")
    return text.lower()


def _share(text: str) -> float:
    number = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%?\s*", text)
    if not number or float(number[1]) > 100:
        raise ValueError(f"{text!r} is not a percentage from 0 to 100, such as 2%")
    return float(number[1]) / 100


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise ValueError(f"{text!r} is not a folder")
    return os.path.realpath(text)


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,2}", text):
        raise ValueError(f"{text!r} is not a whole number from 1 to 999")
    return int(text)


_declared: list[Setting] = []  # In the order of the fields of Options.


def _setting(default: T, placeholder: str, parse: Callable[[str], Any], help: str) -> T:
    _declared.append(Setting(placeholder, parse, help))
    return default


def _switch(help: str) -> bool:
    return _setting(False, "", parse_switch, help)


def _file(help: str) -> str | None:
    return _setting(None, "FILE", os.path.abspath, help)


class Options(NamedTuple):
    server: str | None = _setting(None, "URL", _server, "The server. With none, the build runs uncached.")
    tool: str | None = _setting(
        None,
        "NAME",
        _tool,
        "The stock tool that the job points at its agent: ccache or sccache. Default: those on PATH.",
    )
    trust_tool: bool = _switch("Let that tool cache, by its own rules, what the launcher does not.")
    project: str | None = _setting(
        None, "NAME", normalise_project, "Default: owner.repo, from the CI system or git."
    )
    cuda: str | None = _setting(
        None,
        "VERSION",
        normalise_cuda,
        "Default: that of the build's CUDA toolkit, or cpu for a project without CUDA.",
    )
    branch: str | None = _setting(
        None,
        "REF",
        normalise_ref,
        "The branch or full ref that the job writes. Default: from the CI system or git.",
    )
    base: str | None = _setting(
        None,
        "BRANCH",
        normalise_branch,
        "The branch read next. Default: a pull request's target, else the default branch.",
    )
    checkout: str | None = _setting(
        None,
        "DIR",
        _folder,
        "The root of the sources. Default: the git repository around the working folder, "
        "else the CI system's workspace, else the working folder.",
    )
    share_host: bool = _switch("Keep host objects in the cpu scope, for all CUDA versions.")
    share_work: bool = _switch("Compile each missing object once between the jobs that run at once.")
    compile_slots: int = _setting(
        0, "N", _count, "How many compiles this job runs at once under --share-work. Default: its cores."
    )
    read_only: bool = _switch("Read, and store nothing.")
    write_only: bool = _switch("Store, and read nothing: for release builds.")
    run_only: bool = _switch("Read and write only what the jobs of this pipeline run store.")
    run_id: str | None = _setting(None, "ID", str, "The run, for --run-only. Default: from the CI system.")
    verify: float = _setting(0.0, "PERCENT", _share, "Compile that share of the hits again, and compare.")
    strict: bool = _switch("Fail when the cache had a fault.")
    report: str | None = _file("Write the summary there as JSON.")
    job_name: str | None = _setting(
        None, "NAME", str, "The job's name on the status page. Default: from the CI system."
    )
    token_file: str | None = _file("A file that holds the token, in place of CACHECLIENT_TOKEN.")
    audience: str = _setting(
        "cacheserver", "NAME", str, "The audience of the OIDC token asked of GitHub. Default: cacheserver."
    )
    ca_file: str | None = _file("PEM certificates to trust beside the system's.")
    exact_paths: bool = _switch(
        "Objects hold the paths that the plain compiler would write. This is the default."
    )
    portable_paths: bool = _switch(
        "Hit in any folder: __FILE__ is relative, and debug information names the first compile's folders."
    )
    trust_options: str = _setting(
        "",
        "OPTIONS",
        str,
        "Unknown or doubted compiler options that read and write no file, with spaces between them. "
        "A final * matches any rest.",
    )
    keep_pdb: bool = _switch("Leave cl's /Zi and /ZI alone. Such compiles are not cached.")
    no_wrap_compilers: bool = _switch("Set CMake's launcher variables, but put no compiler's shim on PATH.")
    local_size: int = _setting(
        0,
        "SIZE",
        parse_size,
        "Also keep this much of what this machine compiles, for its later jobs. Default: 0.",
    )
    queue_size: int = _setting(
        4 << 30, "SIZE", parse_size, "Disk for entries that wait for upload. Default: 4GiB."
    )
    prefetch_size: int = _setting(
        1 << 30, "SIZE", parse_size, "Disk for entries fetched ahead; 0 turns prefetch off. Default: 1GiB."
    )
    drain_timeout: float | None = _setting(
        None,
        "TIME",
        parse_duration,
        "The longest wait for uploads at the end. "
        "Default: a few seconds more than the job's hits saved, and at most 60s.",
    )
    idle_timeout: float = _setting(
        7200,
        "TIME",
        parse_duration,
        "A started job with no cache call for this long stops itself. Default: 2h.",
    )

    @property
    def slots(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.compile_slots or cores or 1


SETTINGS = dict(zip(Options._fields, _declared))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return "CACHECLIENT_" + name.upper()


def add_flags(parser: argparse.ArgumentParser, names: tuple[str, ...] = tuple(SETTINGS)) -> None:
    for name in names:
        setting = SETTINGS[name]
        if setting.placeholder:
            parser.add_argument(flag(name), metavar=setting.placeholder, help=setting.help)
        else:
            parser.add_argument(flag(name), action="store_const", const="true", help=setting.help)


def resolve(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Options:
    """A flag wins over a variable. An empty value is no value, since CI systems expand unset ones to that."""
    values = {}
    for name, setting in SETTINGS.items():
        for source, text in ((flag(name), flags.get(name)), (variable(name), environ.get(variable(name)))):
            if text and text.strip():
                try:
                    values[name] = setting.parse(text.strip())
                except ValueError as error:
                    raise UsageError(f"{source}: {error}") from None
                break
    if values.get("exact_paths") and values.get("portable_paths"):
        if bool(flags.get("exact_paths")) == bool(flags.get("portable_paths")):
            raise UsageError("--exact-paths and --portable-paths are opposites: give one")
        del values["portable_paths" if flags.get("exact_paths") else "exact_paths"]
    return Options(**values)

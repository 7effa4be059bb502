"""The wrapper's settings. Each is declared here once, as a flag and as a CACHECLIENT_ variable."""

import argparse
import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from cacheclient.errors import UsageError
from cacheserver.protocol.scopes import normalise_branch, normalise_cuda, normalise_project, normalise_ref
from cacheserver.protocol.units import parse_duration, parse_size, parse_switch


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


def _switch(help: str) -> Setting:
    return Setting("", parse_switch, help)


def _file(help: str) -> Setting:
    return Setting("FILE", os.path.abspath, help)


class Options(NamedTuple):
    server: Annotated[
        str | None, Setting("URL", _server, "The server. With none, the build runs uncached.")
    ] = None
    tool: Annotated[
        str | None, Setting("NAME", _tool, "ccache or sccache. Default: ccache where there is one.")
    ] = None
    project: Annotated[
        str | None, Setting("NAME", normalise_project, "Default: owner.repo, from the CI system or git.")
    ] = None
    cuda: Annotated[
        str | None, Setting("VERSION", normalise_cuda, "Default: that of the build's nvcc, or cpu.")
    ] = None
    branch: Annotated[
        str | None,
        Setting(
            "REF",
            normalise_ref,
            "The branch or full ref that the job writes. Default: from the CI system or git.",
        ),
    ] = None
    base: Annotated[
        str | None,
        Setting(
            "BRANCH",
            normalise_branch,
            "The branch read next. Default: a pull request's target, else the default branch.",
        ),
    ] = None
    share_host: Annotated[bool, _switch("Keep host objects in the cpu scope, for all CUDA versions.")] = False
    read_only: Annotated[bool, _switch("Read, and store nothing.")] = False
    write_only: Annotated[bool, _switch("Store, and read nothing: for release builds.")] = False
    strict: Annotated[bool, _switch("Fail when the cache had a fault.")] = False
    report: Annotated[str | None, _file("Write the summary there as JSON.")] = None
    job_name: Annotated[
        str | None, Setting("NAME", str, "The job's name on the status page. Default: from the CI system.")
    ] = None
    token_file: Annotated[
        str | None, _file("A file that holds the token, in place of CACHECLIENT_TOKEN.")
    ] = None
    audience: Annotated[
        str, Setting("NAME", str, "The audience of the OIDC token asked of GitHub. Default: cacheserver.")
    ] = "cacheserver"
    ca_file: Annotated[str | None, _file("PEM certificates to trust beside the system's.")] = None
    exact_paths: Annotated[
        bool, _switch("Keep the plain compiler's paths in objects. Another folder misses where they show.")
    ] = False
    trust_options: Annotated[
        str,
        Setting(
            "OPTIONS",
            str,
            "Unknown compiler options that read and write no file, with spaces between them. "
            "A final * matches any rest.",
        ),
    ] = ""
    keep_pdb: Annotated[bool, _switch("Leave cl's /Zi and /ZI alone. Such compiles are not cached.")] = False
    no_wrap_compilers: Annotated[
        bool, _switch("Set CMake's launcher variables, but not CC, CXX, CUDACXX and the like.")
    ] = False
    queue_size: Annotated[
        int, Setting("SIZE", parse_size, "Disk for entries that wait for upload. Default: 4GiB.")
    ] = 4 << 30
    prefetch_size: Annotated[
        int,
        Setting("SIZE", parse_size, "Disk for entries fetched ahead; 0 turns prefetch off. Default: 1GiB."),
    ] = 1 << 30
    drain_timeout: Annotated[
        float, Setting("TIME", parse_duration, "The longest wait for uploads at the end. Default: 60s.")
    ] = 60
    idle_timeout: Annotated[
        float,
        Setting(
            "TIME",
            parse_duration,
            "A started job with no cache call for this long stops itself. Default: 2h.",
        ),
    ] = 7200


SETTINGS: dict[str, Setting] = {name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()}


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
    return Options(**values)

"""The variables that lead vcpkg's binary cache to the job's agent, and away from it again."""

from __future__ import annotations

import re
from collections.abc import Mapping

_SOURCES = "VCPKG_BINARY_SOURCES"
_OURS = re.compile(r"(^|;)http,http://127\.0\.0\.1:[0-9]+/vcpkg/[0-9a-f]+/\{sha\},readwrite(?=;|$)")
_PROXIES = ("http_proxy", "all_proxy", "ALL_PROXY")  # Those that curl obeys for plain HTTP.


def with_agent(url: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The agent comes last, so that a `clear` among the user's own sources does not remove it."""
    own = _OURS.sub("", environ.get(_SOURCES, "")).strip(";")
    variables = {_SOURCES: f"{own};http,{url}/{{sha}},readwrite".lstrip(";")}
    exempt = environ.get("no_proxy") or environ.get("NO_PROXY", "")
    if any(map(environ.get, _PROXIES)) and exempt != "*" and "127.0.0.1" not in exempt.split(","):
        variables["no_proxy"] = f"{exempt},127.0.0.1".lstrip(",")
    return variables


def without_agent(environ: Mapping[str, str]) -> dict[str, str]:
    sources = environ.get(_SOURCES, "")
    return {_SOURCES: _OURS.sub("", sources).strip(";")} if _OURS.search(sources) else {}

"""ccache: its configuration for one job, and its statistics."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from cacheclient.build.plan import Plan, Remote, Setup, Tally
from cacheclient.launcher.processes import WINDOWS

# A variable outranks the configuration file, and these would lead away from the job's cache.
_OVERRULED = ["REMOTE_STORAGE", "SECONDARY_STORAGE", "NOREMOTE_ONLY", "REMOTE_ONLY", "DISABLE", "NOSTATS"]
_OVERRULED += ["STATSLOG", "TEMPDIR", "CC", "COMPILER", "COMPILERTYPE"]
_LANGUAGES = {
    ".c": "C",
    ".i": "C",
    ".cu": "CUDA",
    ".s": "Assembler",
    ".m": "Objective-C",
    ".mm": "Objective-C",
}
_ERRORS = {
    "remote_storage_error": "the agent did not answer",
    "remote_storage_timeout": "the agent timed out",
    "internal_error": "internal error",
    "bad_output_file": "an output could not be written",
    "missing_cache_file": "an entry was missing",
}
_UNCACHEABLE = {
    "bad_compiler_arguments": "arguments that ccache cannot read",
    "bad_input_file": "an input that ccache cannot read",
    "compiler_produced_empty_output": "no output",
    "compiler_produced_no_output": "no output",
    "could_not_use_modules": "C++ modules",
    "could_not_use_precompiled_header": "a precompiled header",
    "disabled": "ccache:disable in the source",
    "error_hashing_extra_file": "CCACHE_EXTRAFILES cannot be read",
    "modified_input_file": "an input changed during the compile",
    "multiple_source_files": "several sources in one call",
    "output_to_stdout": "input or output that is not a file",
    "unsupported_code_directive": "a source that embeds a file (.incbin, #embed)",
    "unsupported_compiler_option": "an option that ccache cannot cache",
    "unsupported_environment_variable": "a variable that ccache cannot cache",
    "unsupported_source_encoding": "a source encoding that ccache cannot read",
    "unsupported_source_language": "a language that ccache does not know",
}


def start(plan: Plan, folder: Path, launcher: Path, environ: Mapping[str, str]) -> Setup:
    # Only direct calls use this check, which ccache splits at spaces. The launcher passes a string.
    check = None if WINDOWS or " " in str(launcher) else f"{launcher} --identify %compiler%"
    # Locking and rewriting its counter files is a tenth of a hit, and `stats = false` would silence the log
    # too. ccache skips them when their folder cannot exist.
    local = str(folder / "ccache") if WINDOWS else os.devnull
    routes = {}
    for route, remote in plan.routes.items():
        settings = {
            "remote_storage": _remote_storage(plan, remote),
            "remote_only": "true",  # A local cache knows no scopes.
            "temporary_dir": str(folder / "ccache" / "tmp"),
            "stats_log": str(folder / f"{route}.log"),
            "base_dir": _base_dir(plan),
            "hash_dir": "false",
            "sloppiness": "locale",
            "depend_mode": "true" if route == "cuda" else "false",
            "compiler_check": check or "content",
        }
        path = folder / f"{route}.conf"
        text = "".join(f"{key} = {_escaped(key, value)}\n" for key, value in settings.items() if value)
        path.write_bytes(os.fsencode(text))
        routes[route] = dict.fromkeys("CCACHE_" + name for name in _OVERRULED) | {
            "CCACHE_CONFIGPATH": str(path),
            "CCACHE_DIR": local,
        }
    direct = {"CCACHE_CONFIGPATH": str(folder / "host.conf")}
    if check is None:
        # Nothing could keep a direct call for nvcc from storing a stale object.
        direct["CCACHE_DISABLE"] = "1"
    elif "CCACHE_COMPILERCHECK" in environ:
        direct["CCACHE_COMPILERCHECK"] = check
    direct |= {name: "" for name in ("CCACHE_REMOTE_STORAGE", "CCACHE_SECONDARY_STORAGE") if name in environ}
    return Setup(routes, direct)


def count(folder: Path, tally: Tally) -> None:
    for source, counters in _calls(folder / "host.log"):
        extension = os.path.splitext(source)[1]
        language = "C++" if extension == ".C" else _LANGUAGES.get(extension.lower(), "C++")
        if counters & {"direct_cache_hit", "preprocessed_cache_hit"}:
            tally.hits[language] += 1
        elif counters & {"cache_miss", "recache"} and not counters & {"compile_failed"}:
            tally.misses[language] += 1
        tally.uncacheable.update(_UNCACHEABLE[name] for name in counters if name in _UNCACHEABLE)
        tally.errors.update(_ERRORS[name] for name in counters if name in _ERRORS)
    # The launcher counts nvcc's compiles itself, since it may refuse a hit.
    for _, counters in _calls(folder / "cuda.log"):
        tally.errors.update(_ERRORS[name] for name in counters if name in _ERRORS)


def _calls(log: Path) -> Iterator[tuple[str, set[str]]]:
    """The log has a line `# SOURCE` for each call, and then a line for each counter that it moved."""
    if log.exists():
        for block in ("\n" + log.read_text(errors="replace")).split("\n# ")[1:]:
            source, *counters = block.splitlines() or [""]
            yield source, set(counters)


def _remote_storage(plan: Plan, remote: Remote) -> str:
    """One backend for each scope, so that ccache tries each scope's manifest. The agent bounds all waits."""
    if plan.tool.storage_helper and remote.helper_endpoints:
        urls = [
            f"crsh:{quote(name)}|data-timeout=60s|request-timeout=600s" for name in remote.helper_endpoints
        ]
    else:
        attributes = f"|bearer-token={quote(plan.secret)}|connect-timeout=2000|operation-timeout=60000"
        # A helper named ccache-storage-http on PATH would take over, and outlive the job.
        attributes += "|helper=_builtin_" if plan.tool.storage_helper else ""
        urls = [url + attributes for url in remote.scope_urls]
    return " ".join(url + ("|read-only" if rank else "") for rank, url in enumerate(urls))


def _base_dir(plan: Plan) -> str:
    """Empty for a path that ccache would misread. Hits in other checkouts are all that this costs."""
    path = plan.base
    return "" if os.pathsep in path or "\n" in path or ("$" in path and plan.tool.version < (4, 9)) else path


def _escaped(key: str, value: str) -> str:
    """ccache expands variables in paths."""
    return value.replace("$", "$$") if key.endswith(("_dir", "_log", "_storage")) else value

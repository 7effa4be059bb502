"""Reads settings: a flag wins over a variable, and a variable over the TOML file."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cacheserver.model.errors import SetupError
from cacheserver.protocol.text import decode_text
from cacheserver.settings.projects import Project, parse_projects
from cacheserver.settings.server import DECLARATIONS, Settings

_PREFIX = "CACHESERVER_"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return _PREFIX + name.upper()


def load(flags: Mapping[str, str | None], environ: Mapping[str, str], config: Path | None) -> Settings:
    table = _read_toml(config) if config else {}
    found: dict[str, Any] = {}
    for name, declaration in DECLARATIONS.items():
        sources = (
            (flag(name), flags.get(name)),
            (variable(name), environ.get(variable(name)) or None),
            (f"{name} in {config}", table.get(name)),
        )
        for source, value in sources:
            if value is None:
                continue
            try:
                found[name] = declaration.read(str(value).strip())
            except ValueError as error:
                raise SetupError(f"{source}: {error}") from None
            if config and source == sources[2][0] and isinstance(found[name], Path):
                found[name] = config.parent / found[name]
            break
    fallback = Project(found.get("default_branch", Settings.default_branch))
    try:
        settings = Settings(**found, projects=parse_projects(table.get("projects", {}), fallback))
    except ValueError as error:
        raise SetupError(f"{config}: {error}") from None
    for name, needed in (("s3_endpoint", "s3_url"), ("tls_key_file", "tls_cert_file")):
        if name in found and needed not in found:
            raise SetupError(f"{flag(name)} needs {flag(needed)}")
    return settings


def misspelt_variables(environ: Mapping[str, str]) -> Iterator[str]:
    """Only near misses: Kubernetes sets unrelated variables with our prefix, such as CACHESERVER_PORT."""
    known = [name.upper() for name in (*DECLARATIONS, "config")]
    for name in environ:
        rest = name.removeprefix(_PREFIX)
        if rest != name and rest not in known and (near := difflib.get_close_matches(rest, known, 1, 0.8)):
            yield f"{name} is not a setting, and is ignored: did you mean {_PREFIX}{near[0]}?"


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        written = tomllib.loads(decode_text(path.read_bytes(), "strict"))
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not text that can be read: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not TOML: {error}") from None
    table: dict[str, Any] = {}
    for key, value in written.items():
        name = key.replace("-", "_")
        if name in table:
            raise SetupError(f"{path} sets {name} twice")
        if name != "projects" and name not in DECLARATIONS:
            near = difflib.get_close_matches(name, [*DECLARATIONS, "projects"], 1)
            hint = f"did you mean {near[0]}?" if near else f"the settings are {', '.join(DECLARATIONS)}"
            raise SetupError(f"{key} in {path} is not a setting: {hint}")
        if name != "projects" and isinstance(value, dict | list):
            raise SetupError(f"{key} in {path} takes one value. {DECLARATIONS[name].help}")
        table[name] = value
    return table

"""The `[projects.NAME]` tables."""

from dataclasses import dataclass, replace
from typing import Any

from cacheserver.auth.rules import OidcRule, parse_rules
from cacheserver.protocol.scopes import BRANCH_PREFIX, normalise_branch, normalise_project


@dataclass(frozen=True)
class Project:
    default_ref: str = BRANCH_PREFIX + "main"
    long_lived: tuple[str, ...] = ("*",)  # Globs over full refs.
    anonymous_read: bool = False
    oidc: tuple[OidcRule, ...] = ()


def parse_projects(tables: object, fallback: Project) -> dict[str, Project]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ValueError("projects: write one [projects.NAME] table for each project")
    projects = {}
    for written, table in tables.items():
        name = normalise_project(written)
        if name in projects:
            raise ValueError(f"projects.{written}: project names ignore case, and this one is there twice")
        project = fallback
        for key, value in table.items():
            try:
                project = _with(project, key.replace("-", "_"), value)
            except ValueError as error:
                hint = f' (a name with a dot needs quotes: [projects."{written}.{key}"])'
                raise ValueError(
                    f"projects.{written}.{key}: {error}{hint * isinstance(value, dict)}"
                ) from None
        projects[name] = project
    return projects


def _with(project: Project, key: str, value: Any) -> Project:
    match key, value:
        case "default_branch", str():
            return replace(project, default_ref=normalise_branch(value))
        case "long_lived_branches", list() if all(isinstance(glob, str) for glob in value):
            globs = (glob if glob.startswith("refs/") else BRANCH_PREFIX + glob for glob in value)
            return replace(project, long_lived=tuple(globs))
        case "anonymous_read", bool():
            return replace(project, anonymous_read=value)
        case "oidc", _:
            return replace(project, oidc=parse_rules(value))
    raise ValueError(
        "a project takes default_branch (a string), long_lived_branches (a list of globs), "
        "anonymous_read (true or false) and oidc (a list of tables)"
    )

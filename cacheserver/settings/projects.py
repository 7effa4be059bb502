"""The `[projects.NAME]` tables, and the chain that they make of a URL's scope."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from cacheserver.auth.rules import OidcRule, parse_rules
from cacheserver.model.limits import RUN_SECONDS
from cacheserver.model.records import scope_id
from cacheserver.model.uses import Chain
from cacheserver.protocol.scopes import (
    BRANCH_PREFIX,
    RUN_PREFIX,
    Address,
    Scope,
    normalise_branch,
    normalise_project,
    parse_prefix,
    ref_kind,
)

BARE_PROJECT = "default"  # Of a URL that is a key alone.


@dataclass(frozen=True)
class Project:
    default_ref: str = BRANCH_PREFIX + "main"
    long_lived: tuple[str, ...] = ("*",)  # Globs over full refs.
    anonymous_read: bool = False
    oidc: tuple[OidcRule, ...] = ()

    def is_long_lived(self, ref: str) -> bool:
        kind = ref_kind(ref, self.default_ref)
        return kind == "default" or (
            kind == "branch" and any(fnmatchcase(ref, glob) for glob in self.long_lived)
        )


class Projects:
    """Every project's settings. One that has no table of its own gets `fallback`."""

    def __init__(self, projects: Mapping[str, Project], fallback: Project) -> None:
        self._projects = projects
        self._fallback = fallback
        self.chain_of_prefix = lru_cache(maxsize=4096)(lambda prefix: self.chain_of(parse_prefix(prefix)))
        self.bare_chain = self.chain_of(
            Address(Scope(BARE_PROJECT, "cpu", self.get(BARE_PROJECT).default_ref))
        )

    def get(self, name: str) -> Project:
        return self._projects.get(name, self._fallback)

    def chain_of(self, address: Address) -> Chain:
        project = self.get(address.scope.project)
        scopes = address.chain(project.default_ref)
        places = ["default" if scope.ref == project.default_ref else "base" for scope in scopes[1:]]
        return Chain(
            scopes=scopes,
            scope_ids=tuple(map(scope_id, scopes)),
            places=("own", *places),
            ref_kind=ref_kind(address.scope.ref, project.default_ref),
            long_lived=tuple(project.is_long_lived(scope.ref) for scope in scopes),
            max_age=RUN_SECONDS if address.scope.ref.startswith(RUN_PREFIX) else 0,
        )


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

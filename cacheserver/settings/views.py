"""Reads a URL's scope with its project's settings."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from cacheserver.model.records import scope_id
from cacheserver.model.uses import View
from cacheserver.protocol.scopes import Address, Scope, parse_prefix, ref_kind
from cacheserver.settings.projects import Project

BARE_PROJECT = "default"


class Views:
    def __init__(self, projects: Mapping[str, Project], fallback: Project) -> None:
        self._projects = projects
        self._fallback = fallback
        self.of_prefix = lru_cache(maxsize=4096)(lambda prefix: self.of_address(parse_prefix(prefix)))
        self.bare = self.of_address(
            Address(Scope(BARE_PROJECT, "cpu", self.project(BARE_PROJECT).default_ref))
        )

    def project(self, name: str) -> Project:
        return self._projects.get(name, self._fallback)

    def of_address(self, address: Address) -> View:
        project = self.project(address.scope.project)
        chain = address.chain(project.default_ref)
        places = ["default" if scope.ref == project.default_ref else "base" for scope in chain[1:]]
        return View(
            chain,
            tuple(map(scope_id, chain)),
            ("own", *places),
            ref_kind(address.scope.ref, project.default_ref),
            tuple(_is_long_lived(scope.ref, project) for scope in chain),
        )


def _is_long_lived(ref: str, project: Project) -> bool:
    kind = ref_kind(ref, project.default_ref)
    return kind == "default" or (
        kind == "branch" and any(fnmatchcase(ref, glob) for glob in project.long_lived)
    )

"""OIDC rules: which CI jobs get a token for a project, and the one ref that each may write. No I/O.

A job's ref claim alone proves nothing. GitHub's `pull_request_target`, `issue_comment` and `workflow_run`
jobs carry the default branch, and a GitLab merge request carries the name of its source branch, which
in a fork may be `main`. So the event decides what kind of ref may be written; an unknown event writes none.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from cacheserver.auth.grants import matches_ref, normalise_glob
from cacheserver.protocol.hosts import is_loopback
from cacheserver.protocol.scopes import BRANCH_PREFIX, SpellingError, normalise_ref, run_name
from cacheserver.protocol.units import parse_duration

MAX_JOB_SECONDS = 7 * 86400

Claims = Mapping[str, object]

_BRANCH_OR_TAG = re.compile(r"refs/(heads|tags)/.+")
_ISSUERS = {"github": "https://token.actions.githubusercontent.com", "gitlab": "https://gitlab.com"}
# The events that may write, and the form that the ref claim of each must have.
_EVENTS = {
    "github": {
        "push": _BRANCH_OR_TAG,
        "schedule": _BRANCH_OR_TAG,
        "workflow_dispatch": _BRANCH_OR_TAG,
        "release": re.compile(r"refs/tags/.+"),
        "merge_group": re.compile(r"refs/heads/gh-readonly-queue/.+"),
        "pull_request": re.compile(r"refs/pull/[0-9]+/merge"),
    },
    "gitlab": {
        "push": _BRANCH_OR_TAG,
        "schedule": _BRANCH_OR_TAG,
        "web": _BRANCH_OR_TAG,
        "merge_request_event": re.compile(r"refs/heads/.+"),
    },
}
_SETTINGS = ("provider", "repository_id", "issuer", "audience", "events", "write", "unprotected_refs", "ttl")


@dataclass(frozen=True)
class OidcRule:
    provider: str
    repository_id: str
    issuer: str
    audience: str
    events: frozenset[str]
    write_globs: tuple[str, ...]
    unprotected_refs: bool
    ttl: float

    def mismatch(self, claims: Claims) -> str | None:
        """Why the verified claims of this rule's issuer do not match it, or None if they do."""
        if self.provider == "github":
            repository_id = claims.get("repository_id")
        else:
            # Where a fork's merge request runs in its parent, `project_id` is the fork's.
            repository_id = claims.get("job_project_id", claims.get("project_id"))
        if str(repository_id) != self.repository_id:
            return f"repository id {repository_id!r}"
        audience = claims.get("aud")
        if self.audience not in (audience if isinstance(audience, list) else [audience]):
            return f"audience {audience!r}: ask for {self.audience!r}"
        return None

    def event(self, claims: Claims) -> str:
        return str(claims.get("event_name" if self.provider == "github" else "pipeline_source"))

    def run(self, claims: Claims) -> str:
        """The name of the job's pipeline run, or "" if the claims do not give one."""
        run_id = claims.get("run_id" if self.provider == "github" else "pipeline_id")
        return run_name(str(run_id)) if run_id else ""

    def writable_ref(self, claims: Claims) -> str | None:
        """The full ref that a matching job may write, or None if it may only read."""
        event, ref = self.event(claims), claims.get("ref" if self.provider == "github" else "ref_path")
        if event not in self.events or not isinstance(ref, str):
            return None
        if not _EVENTS[self.provider][event].fullmatch(ref):
            return None
        if self.provider == "gitlab":
            ref = self._gitlab_ref(claims, event, ref)
        try:
            ref = ref and normalise_ref(ref)
        except SpellingError:
            return None
        return ref if ref and matches_ref(ref, self.write_globs) else None

    def _gitlab_ref(self, claims: Claims, event: str, ref: str) -> str | None:
        source = str(claims.get("project_id"))
        if event == "merge_request_event":
            # No claim gives the merge request's number, so its source names a scope that no branch reads.
            branch = ref.removeprefix(BRANCH_PREFIX)
            return f"refs/merge-requests/from/{source}/{branch}" if source.isdecimal() else None
        protected = claims.get("ref_protected") in ("true", True)
        return ref if source == self.repository_id and (protected or self.unprotected_refs) else None


def is_safe_url(url: str) -> bool:
    """Whether signing keys may come from this URL: over HTTPS, or from this machine."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return is_loopback(url) if parts.scheme == "http" else parts.scheme == "https" and bool(parts.hostname)


def parse_rules(value: object) -> tuple[OidcRule, ...]:
    """Reads a project's `[[projects.NAME.oidc]]` tables."""
    tables = [value] if isinstance(value, dict) else value
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError("write each rule as a [[projects.NAME.oidc]] table with provider and repository_id")
    return tuple(_parse_rule({name.replace("-", "_"): table[name] for name in table}) for table in tables)


def _parse_rule(table: dict[str, object]) -> OidcRule:
    if unknown := sorted(table.keys() - set(_SETTINGS)):
        raise ValueError(f"unknown setting {unknown[0]!r}: a rule takes {', '.join(_SETTINGS)}")
    provider = str(table.get("provider")).lower()
    if provider not in _ISSUERS:
        raise ValueError('provider must be "github" or "gitlab"')
    repository_id = str(table.get("repository_id"))
    if not re.fullmatch(r"[1-9][0-9]*", repository_id):
        raise ValueError(
            "repository_id must be the number of the GitHub repository or GitLab project, "
            "not its name, which another owner can take over"
        )
    issuer = _text(table, "issuer", _ISSUERS[provider]).rstrip("/")
    if not is_safe_url(issuer):
        raise ValueError(f"issuer must be an https:// URL, such as {_ISSUERS[provider]}")
    events = frozenset(_texts(table, "events", list(_EVENTS[provider])))
    if unsafe := sorted(events - _EVENTS[provider].keys()):
        raise ValueError(f"the event {unsafe[0]!r} cannot write: choose among {', '.join(_EVENTS[provider])}")
    unprotected_refs = table.get("unprotected_refs", False)
    if not isinstance(unprotected_refs, bool) or ("unprotected_refs" in table and provider != "gitlab"):
        raise ValueError("unprotected_refs is true or false, and is for GitLab only")
    ttl = parse_duration(str(table.get("ttl", "6h")))
    if not 1 <= ttl <= MAX_JOB_SECONDS:
        raise ValueError("ttl must be between 1s and 7d")
    globs = tuple(map(normalise_glob, _texts(table, "write", ["refs/*"])))
    audience = _text(table, "audience", "cacheserver")
    return OidcRule(provider, repository_id, issuer, audience, events, globs, unprotected_refs, ttl)


def _text(table: dict[str, object], name: str, default: str) -> str:
    value = table.get(name, default)
    if not isinstance(value, str) or not value:
        raise ValueError(f'{name} must be text, such as "{default}"')
    return value


def _texts(table: dict[str, object], name: str, default: list[str]) -> list[str]:
    value = table.get(name, default)
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
        raise ValueError(f'{name} must be a list of texts, such as ["{default[0]}"]')
    return values

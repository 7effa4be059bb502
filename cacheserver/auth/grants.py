"""What a request may do, and the ids that say who wrote a record.

    id ::= root ("." child)?        12 and 8 hex digits; a derived token's id extends its parent's

A record keeps its token's id as its writer. Revoking or purging an id also covers the ids derived from it.
"""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cacheserver.protocol.scopes import BRANCH_PREFIX, Scope, SpellingError, normalise_ref, split_run_ref

TOKEN_ID = re.compile(r"[0-9a-f]{12}(?:\.[0-9a-f]{8})?")

_PULL_GLOB = re.compile(r"(refs/(?:pull|merge-requests)/[0-9*]+)/(?:merge|head)")


@dataclass(frozen=True, slots=True)
class Grant:
    admin: bool = False
    metrics: bool = False  # May scrape /metrics. True for an admin too.
    project: str | None = None
    writer: str = ""  # The token's id; "" without a token.
    write_globs: tuple[str, ...] = ()
    anonymous_projects: frozenset[str] = frozenset()  # A token never reads less than no token does.
    run: str | None = None  # The only pipeline run that it may write; "" is none, and None is any.
    expires_at: int = 0

    def reads(self, project: str) -> bool:
        return self.admin or project == self.project or project in self.anonymous_projects

    def writes(self, scope: Scope) -> bool:
        if self.admin:
            return True
        if scope.project != self.project:
            return False
        if matches_ref(scope.ref, self.write_globs):
            return True
        if run := split_run_ref(scope.ref):
            name, ref = run
            return self.run in (None, name) and matches_ref(ref, self.write_globs)
        return False

    def vouches_for(self, scope: Scope) -> bool:
        """Whether the job writes a branch or a tag, and so runs no code that just anybody may propose."""
        run = split_run_ref(scope.ref)
        ref = run[1] if run else scope.ref
        return self.admin or (self.writes(scope) and ref.startswith((BRANCH_PREFIX, "refs/tags/")))


def matches_ref(ref: str, globs: tuple[str, ...]) -> bool:
    # Git forbids "?" and "[", so "*" is the only wildcard that a normalised glob can hold.
    return any(fnmatchcase(ref, glob) for glob in globs)


def normalise_glob(text: str) -> str:
    """Like `normalise_ref`, where `*` stands for any characters, slashes included."""
    try:
        normalise_ref(text.replace("*", "0"))
    except SpellingError:
        raise SpellingError(
            f"bad ref glob {text!r}: give a branch or a full ref that git would accept, with * for any "
            "characters, such as main, 'release/*' or 'refs/pull/*'"
        ) from None
    glob = text if text.startswith("refs/") else BRANCH_PREFIX + text
    pull = _PULL_GLOB.fullmatch(glob)
    return pull[1] if pull else glob

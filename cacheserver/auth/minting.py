"""The tokens that a server makes for CI jobs: from an ID token, or from a stronger token."""

import hashlib
import json
import logging
from collections.abc import Mapping

from cacheserver.auth.authenticator import Authenticator
from cacheserver.auth.issuers import Issuer, verify_id_token
from cacheserver.auth.rules import Claims, OidcRule
from cacheserver.auth.tokens import Token, format_time, sign
from cacheserver.model.errors import ForbiddenError
from cacheserver.protocol.scopes import Scope

log = logging.getLogger(__name__)


class Mint:
    """Each method returns a token and its signed text."""

    def __init__(self, authenticator: Authenticator, rules: Mapping[str, tuple[OidcRule, ...]]) -> None:
        self._authenticator, self._rules = authenticator, rules
        self._issuers = {
            rule.issuer: Issuer(rule.issuer, authenticator.clock) for some in rules.values() for rule in some
        }

    async def exchange(self, project: str, id_token: str) -> tuple[Token, str]:
        self._authenticator.require_keyring()
        rules = self._rules.get(project)
        if not rules:
            raise ForbiddenError(
                f'project {project} has no OIDC rule: add [[projects."{project}".oidc]] to the config file'
            )
        issuers = {rule.issuer: self._issuers[rule.issuer] for rule in rules}
        issuer, claims = await verify_id_token(id_token, issuers, self._authenticator.clock())
        rule = _choose(project, [rule for rule in rules if rule.issuer == issuer.url], claims)
        ref, now, keyring = (
            rule.writable_ref(claims),
            self._authenticator.clock(),
            self._authenticator.require_keyring(),
        )
        writes = (ref,) if ref else ()
        token = Token(_job_id(claims), int(now + rule.ttl), "project", project, writes, rule.run(claims))
        if keyring.revokes(token.id):
            raise ForbiddenError(f"this job's token, {token.id}, is revoked")
        run = claims.get("run_id", claims.get("job_id"))
        _log(
            token,
            f"{rule.provider} repository {rule.repository_id}, run {run!r}, event {rule.event(claims)!r}",
        )
        return token, sign(token, keyring.signing_key(now))

    def derive(self, authorization: str | None, project: str, ref: str, ttl: float) -> tuple[Token, str]:
        parent, key = self._authenticator.identify(authorization)
        if not parent.grant().writes(Scope(project, "cpu", ref)):
            raise ForbiddenError(
                f"token {parent.id} may not write {ref} in {project}, so it cannot pass that on"
            )
        token = parent.derive(project, ref, int(self._authenticator.clock() + ttl))
        _log(token, f"token {parent.id}")
        # With the parent's key, not the newest: retiring that key must end the parent's children too.
        return token, sign(token, key)


def _choose(project: str, rules: list[OidcRule], claims: Claims) -> OidcRule:
    """The first matching rule that lets the job write, or else the first that matches."""
    matching = [rule for rule in rules if rule.mismatch(claims) is None]
    if not matching:
        reasons = "; or ".join(sorted({str(rule.mismatch(claims)) for rule in rules}))
        raise ForbiddenError(f"no OIDC rule of project {project} accepts {reasons}")
    return next((rule for rule in matching if rule.writable_ref(claims)), matching[0])


def _job_id(claims: Claims) -> str:
    """The same for each exchange of one ID token, so that exchanging it again escapes no revocation."""
    return hashlib.sha256(json.dumps(claims, sort_keys=True).encode()).hexdigest()[:12]


def _log(token: Token, source: str) -> None:
    rights = f"writes {token.write_globs[0]!r} in" if token.write_globs else "reads"
    until = format_time(token.expires_at)
    log.info("made token %s for %s: it %s %s until %s", token.id, source, rights, token.project, until)

"""Turns a request's Authorization header into a grant."""

import base64
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cacheserver.auth import keyfile
from cacheserver.auth.grants import Grant
from cacheserver.auth.keyring import Key, Keyring
from cacheserver.auth.tokens import Token, UnknownKeyError, sign, verify
from cacheserver.model.errors import NoRouteError, SetupError, UnauthorisedError

log = logging.getLogger(__name__)

_OPEN = Grant(admin=True, metrics=True)
_HOW = "send it as `Authorization: Bearer TOKEN`, or as the password of Basic authentication"
_MAX_REMEMBERED_BYTES = 8 << 20
_GRANT_BYTES = 600  # Roughly what a remembered header costs besides its text.
_REREAD_SECONDS = 0.05


class Authenticator:
    """Without a key file, every request is an admin's."""

    def __init__(
        self,
        key_file: Path | None,
        anonymous_projects: frozenset[str] = frozenset(),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.clock = clock
        self._key_file = key_file
        self._anonymous = Grant(anonymous_projects=anonymous_projects)
        # Only headers that passed under the present keyring are here, so a stranger cannot fill it.
        self._remembered: dict[str | None, tuple[int, Grant]] = {}
        self._remembered_bytes = 0
        self._keyring: Keyring | None = None
        self._content = b""
        self._complaint = ""
        self._reread_at = 0.0
        if key_file is not None:
            self._content = keyfile.read_content(key_file)
            self._keyring = keyfile.parse_content(key_file, self._content)

    def require_keyring(self) -> Keyring:
        if self._keyring is None:
            raise NoRouteError("this server has no key file, so it neither needs nor makes tokens")
        return self._keyring

    def check(self, authorization: str | None, project: str | None) -> Grant:
        """Says who is asking. The caller still has to ask the grant for the right that it needs."""
        known = self._remembered.get(authorization)
        if known is not None and self.clock() < known[0]:
            return known[1]
        if self._keyring is None:
            return _OPEN
        if project in self._anonymous.anonymous_projects and not _credential(authorization):
            return self._anonymous
        token, _ = self.identify(authorization)
        grant = token.grant(self._anonymous.anonymous_projects)
        if self._remembered_bytes > _MAX_REMEMBERED_BYTES:
            self._forget()
        self._remembered[authorization] = (token.expires_at, grant)
        self._remembered_bytes += 2 * len(authorization or "") + _GRANT_BYTES
        return grant

    def identify(self, authorization: str | None) -> tuple[Token, Key]:
        self.require_keyring()
        if not (text := _credential(authorization)):
            raise UnauthorisedError(f"a token is needed: {_HOW}")
        return self._verify(text, is_cookie=False)

    def make_cookie(self, token_text: str) -> tuple[Token, str]:
        token, key = self._verify(token_text, is_cookie=False)
        return token, sign(replace(token, write_globs=()), key, is_cookie=True)

    def check_cookie(self, cookie: str) -> Grant:
        """For the routes that show pages, and no other."""
        token, _ = self._verify(cookie, is_cookie=True)
        return token.grant(self._anonymous.anonymous_projects)

    def refresh(self) -> None:
        """Takes up a changed key file. A bad or missing one is reported once, and changes nothing."""
        # A pipe, as from `--auth-key-file <(...)`, can be read once only, and opening it again may block.
        if self._key_file is None or self._key_file.is_fifo():
            return
        try:
            content = keyfile.read_content(self._key_file)
            if content != self._content:
                keyring = keyfile.parse_content(self._key_file, content)
                self._keyring, self._content = keyring, content
                self._forget()
                key_ids = ", ".join(key.id for key in keyring.keys)
                log.info("the key file changed: keys %s; %d revoked", key_ids, len(keyring.revoked))
            self._complaint = ""
        except SetupError as error:
            if str(error) != self._complaint:
                log.warning("%s; the keys already read stay in use", error)
            self._complaint = str(error)

    def _verify(self, text: str, *, is_cookie: bool) -> tuple[Token, Key]:
        try:
            return verify(text, self.require_keyring(), self.clock(), is_cookie=is_cookie)
        except UnknownKeyError:
            # The key may have been added since the last refresh.
            if time.monotonic() < self._reread_at:
                raise
            self._reread_at = time.monotonic() + _REREAD_SECONDS
            self.refresh()
            return verify(text, self.require_keyring(), self.clock(), is_cookie=is_cookie)

    def _forget(self) -> None:
        self._remembered.clear()
        self._remembered_bytes = 0


def _credential(authorization: str | None) -> str:
    """The token in a header. It is "" where a job's secret is empty, as in a fork's pull request."""
    scheme, _, value = (authorization or "").strip().partition(" ")
    if scheme.lower() in ("", "bearer"):
        return value.strip()
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value.strip(), validate=True).partition(b":")[2].decode().strip()
        except ValueError:
            pass
    raise UnauthorisedError(f"cannot find a token in the Authorization header: {_HOW}")

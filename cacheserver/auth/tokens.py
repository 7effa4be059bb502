"""Tokens: JWTs, signed with HS256 by the key that their `kid` header names. No I/O.

claims ::= {"v": 1, "jti": id, "exp": unix time, "role": "admin" | "metrics" | "project",
            "project": name, "write": [ref glob], "run": name}
"project" and "write" come with the role "project" only, and "run" only with a token for one CI job.

A browser's cookie has the same form, and is signed with a secret derived from the key. So it expires and is
revoked with its token, holds on every replica, and is no token.
"""

import hmac
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import jwt

from cacheserver.auth.grants import TOKEN_ID, Grant
from cacheserver.auth.keyring import Key, Keyring
from cacheserver.model.errors import UnauthorisedError

Role = Literal["admin", "metrics", "project"]

MAX_TOKEN_BYTES = 4096  # In base64, as a Basic password, it still fits in an 8 KiB header.

_ALGORITHM = "HS256"
_VERSION = 1
_NOT_A_TOKEN = "this is not a cacheserver token: make one with `cacheserver token`"
# What PyJWT raises for text that is no JWT; the other two come from its JSON and its UTF-8.
MALFORMED = (jwt.PyJWTError, RecursionError, ValueError)


class UnknownKeyError(UnauthorisedError):
    pass


@dataclass(frozen=True)
class Token:
    id: str
    expires_at: int
    role: Role = "project"
    project: str | None = None
    write_globs: tuple[str, ...] = ()
    run: str | None = None  # As in Grant.

    def grant(self, anonymous_projects: frozenset[str] = frozenset()) -> Grant:
        admin, metrics = self.role == "admin", self.role != "project"
        rights = self.project, self.id, self.write_globs, anonymous_projects, self.run
        return Grant(admin, metrics, *rights, self.expires_at)

    def derive(self, project: str, ref: str, expires_at: int) -> "Token":
        """A token for one ref, which the caller has checked that this one writes."""
        # A derived token has one ref already. Its own children keep its id, so ids stay short.
        token_id = self.id if "." in self.id else f"{self.id}.{secrets.token_hex(4)}"
        return Token(token_id, min(expires_at, self.expires_at), "project", project, (ref,), self.run)


def new_id() -> str:
    return secrets.token_hex(6)


def format_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def sign(token: Token, key: Key, *, is_cookie: bool = False) -> str:
    claims: dict[str, object] = {"v": _VERSION, "jti": token.id, "exp": token.expires_at, "role": token.role}
    if token.role == "project":
        claims |= {"project": token.project, "write": list(token.write_globs)}
    if token.run is not None:
        claims["run"] = token.run
    return jwt.encode(claims, _secret(key, is_cookie), _ALGORITHM, {"kid": key.id})


def verify(text: str, keyring: Keyring, now: float, *, is_cookie: bool = False) -> tuple[Token, Key]:
    """The token and the key that signed it. No error's text quotes anything that is not verified."""
    if len(text) > MAX_TOKEN_BYTES:
        raise UnauthorisedError(_NOT_A_TOKEN)
    try:
        header = jwt.get_unverified_header(text)
        if header.get("alg") != _ALGORITHM:
            raise UnauthorisedError(_NOT_A_TOKEN)
        key = keyring.find(header.get("kid"))
        if key is None:
            raise UnknownKeyError(
                "the token's key is not in this server's key file: it is retired, or another's"
            )
        claims = jwt.decode(text, _secret(key, is_cookie), [_ALGORITHM], options={"verify_exp": False})
    except jwt.InvalidSignatureError:
        raise UnauthorisedError("the token's signature is wrong: it was changed, or cut short") from None
    except MALFORMED:
        raise UnauthorisedError(_NOT_A_TOKEN) from None
    token = _from_claims(claims)
    if now >= token.expires_at:
        raise UnauthorisedError(f"token {token.id} expired at {format_time(token.expires_at)}")
    if keyring.revokes(token.id):
        raise UnauthorisedError(f"token {token.id} is revoked")
    return token, key


def read_unverified(text: str) -> tuple[Token, object]:
    """What a token says of itself, and its key's id. For showing, never for granting."""
    try:
        parts = jwt.decode_complete(text, options={"verify_signature": False})
    except MALFORMED:
        raise UnauthorisedError(_NOT_A_TOKEN) from None
    return _from_claims(parts["payload"]), parts["header"].get("kid")


def _secret(key: Key, is_cookie: bool) -> bytes:
    return hmac.digest(key.material, b"cacheserver cookie", "sha256") if is_cookie else key.material


def _from_claims(claims: dict[str, Any]) -> Token:
    if claims.get("v", _VERSION) != _VERSION:
        raise UnauthorisedError("the token is in a newer format than this cacheserver reads")
    match claims:
        case {"v": _, "jti": str(token_id), "exp": int(expires_at), "role": role} if (
            TOKEN_ID.fullmatch(token_id) and 0 <= expires_at < 2**37
        ):
            if role in ("admin", "metrics"):
                return Token(token_id, expires_at, role)
            project, globs, run = claims.get("project"), claims.get("write"), claims.get("run")
            is_list = isinstance(globs, list) and all(isinstance(glob, str) for glob in globs)
            if role == "project" and isinstance(project, str) and is_list and isinstance(run, str | None):
                return Token(token_id, expires_at, role, project, tuple(claims["write"]), run)
    raise UnauthorisedError(_NOT_A_TOKEN)

"""Checks a CI job's ID token against the signing keys that its issuer publishes."""

import asyncio
import contextlib
import json
import logging
import os
import ssl
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp
import jwt

from cacheserver.auth.rules import Claims, is_safe_url
from cacheserver.auth.tokens import MALFORMED
from cacheserver.model.errors import ForbiddenError, UnauthorisedError, UnavailableError
from cacheserver.protocol.tls import client_context

log = logging.getLogger(__name__)

FRESH_SECONDS = 600  # A key that the issuer withdraws is trusted for this long at most, while it answers.
STALE_SECONDS = 86400  # While the issuer does not answer, its last keys serve for this long.
RETRY_SECONDS = 10  # Anyone can name an unknown key, so fetches are this far apart.
FETCH_SECONDS = 3
SKEW_SECONDS = 60

_ALGORITHM = "RS256"  # Both providers sign with it and nothing else.
_MAX_DOCUMENT_BYTES = 1 << 20
_NOT_AN_ID_TOKEN = "id_token is not an OIDC ID token signed with RS256"


class Issuer:
    def __init__(self, url: str, clock: Callable[[], float]) -> None:
        self.url = url
        self._clock = clock
        self._keys: dict[str, jwt.PyJWK] = {}
        self._fetched_at = self._tried_at = float("-inf")
        self._failure: str | None = None
        self._fetching = asyncio.Lock()

    async def key(self, key_id: str) -> jwt.PyJWK:
        if key_id not in self._keys or self._clock() - self._fetched_at >= FRESH_SECONDS:
            async with self._fetching:
                if not 0 <= self._clock() - self._tried_at < RETRY_SECONDS:
                    await self._refresh()
        if key_id in self._keys and self._clock() - self._fetched_at < STALE_SECONDS:
            return self._keys[key_id]
        if self._failure:
            raise UnavailableError(
                f"cannot get the signing keys of {self.url}: {self._failure}", "oidc_issuer"
            )
        raise UnauthorisedError(f"the ID token's key is not one that {self.url} publishes")

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                self._keys = await self._fetch()
            self._fetched_at, self._failure = self._clock(), None
        except (aiohttp.ClientError, OSError, *MALFORMED) as error:
            self._failure = str(error) or f"no answer in {FETCH_SECONDS} s"
            if isinstance(error, aiohttp.ClientConnectorCertificateError):
                self._failure += ": give the server the issuer's CA in SSL_CERT_FILE"
            log.warning("cannot get the signing keys of %s: %s", self.url, self._failure)
        self._tried_at = self._clock()

    async def _fetch(self) -> dict[str, jwt.PyJWK]:
        # A plain http:// issuer is on this machine, where a proxy must not stand in for it.
        is_https = self.url.startswith("https:")
        connector = aiohttp.TCPConnector(ssl=await asyncio.to_thread(_trusted) if is_https else True)
        async with aiohttp.ClientSession(connector=connector, trust_env=is_https) as session:
            discovery = await _get_object(session, f"{self.url}/.well-known/openid-configuration")
            if str(discovery.get("issuer")).rstrip("/") != self.url:
                raise ValueError(f"it calls itself {discovery.get('issuer')!r}")
            keys_url = str(discovery.get("jwks_uri"))
            if not is_safe_url(keys_url) or (is_https and not keys_url.startswith("https:")):
                raise ValueError(f"its jwks_uri, {keys_url!r}, is not an https:// URL")
            listed = (await _get_object(session, keys_url)).get("keys")
        keys = {}
        for entry in listed if isinstance(listed, list) else ():
            match entry:
                case {"kty": "RSA", "kid": str(key_id), "n": str(modulus), "e": str(exponent)} if (
                    entry.get("use", "sig") == "sig"
                ):
                    with contextlib.suppress(*MALFORMED):
                        keys[key_id] = jwt.PyJWK({"kty": "RSA", "n": modulus, "e": exponent}, _ALGORITHM)
        if not keys:
            raise ValueError("it lists no RSA signing key")
        return keys


async def verify_id_token(text: str, issuers: Mapping[str, Issuer], now: float) -> tuple[Issuer, Claims]:
    """Checks issuer, signature and time; audience and repository are a rule's to check.

    The token only picks among `issuers`: no URL that it holds is ever fetched.
    """
    try:
        parts = jwt.decode_complete(text, options={"verify_signature": False})
    except MALFORMED:
        raise UnauthorisedError(_NOT_AN_ID_TOKEN) from None
    if parts["header"].get("alg") != _ALGORITHM:
        raise UnauthorisedError(_NOT_AN_ID_TOKEN)
    url = str(parts["payload"].get("iss")).rstrip("/")
    if url not in issuers:
        raise ForbiddenError(f"no OIDC rule of this project has the issuer {url[:200]!r}")
    key = await issuers[url].key(str(parts["header"].get("kid")))
    try:
        claims = json.loads(jwt.PyJWS().decode(text, key, [_ALGORITHM]))
    except MALFORMED:
        raise UnauthorisedError("the ID token's signature is wrong") from None
    starts_at, expires_at = claims.get("nbf", now), claims.get("exp")
    if not isinstance(expires_at, int | float) or not now - SKEW_SECONDS < expires_at:
        raise UnauthorisedError("the ID token has expired: ask for it just before the exchange")
    if not isinstance(starts_at, int | float) or not starts_at <= now + SKEW_SECONDS:
        raise UnauthorisedError("the ID token is not valid yet: check the server's clock")
    return issuers[url], claims


def _trusted() -> ssl.SSLContext:
    """OpenSSL reads SSL_CERT_FILE by itself, but passes over a bad one in silence."""
    try:
        return client_context(os.environ.get("SSL_CERT_FILE"))
    except ValueError as error:
        raise ValueError(f"SSL_CERT_FILE: {error}") from None


async def _get_object(session: aiohttp.ClientSession, url: str) -> dict[str, Any]:
    body = bytearray()
    # A redirect could lead from HTTPS to plain HTTP.
    async with session.get(url, allow_redirects=False) as response:
        if response.status != 200:
            raise ValueError(f"{url} answered {response.status}")
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > _MAX_DOCUMENT_BYTES:
                raise ValueError(f"{url} sent more than 1 MiB")
    with contextlib.suppress(*MALFORMED):
        if isinstance(document := json.loads(body), dict):
            return document
    raise ValueError(f"{url} sent no JSON object")

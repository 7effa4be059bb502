"""The routes that make a token for one CI job."""

from collections.abc import Mapping
from typing import Any

from aiohttp import web

from cacheserver.auth.authenticator import Authenticator
from cacheserver.auth.minting import Mint
from cacheserver.auth.rules import MAX_JOB_SECONDS, OidcRule
from cacheserver.auth.tokens import Token
from cacheserver.model.errors import BadRequestError
from cacheserver.protocol.scopes import normalise_project, normalise_ref
from cacheserver.web.bodies import read_json
from cacheserver.web.routing import Route

_DEFAULT_SECONDS = 6 * 3600
_MAX_BODY_SIZE = 32 << 10  # Anyone may send one. An ID token that lists many groups is the largest.


def routes(authenticator: Authenticator, rules: Mapping[str, tuple[OidcRule, ...]]) -> list[Route]:
    mint = Mint(authenticator, rules)

    async def exchange(request: web.BaseRequest, _: str) -> web.StreamResponse:
        body = await read_json(request, _MAX_BODY_SIZE)
        project = normalise_project(_text(body, "project"))
        return _reply(*await mint.exchange(project, _text(body, "id_token").strip()))

    async def derive(request: web.BaseRequest, _: str) -> web.StreamResponse:
        authorization = request.headers.get("Authorization")
        authenticator.check(authorization, None)  # Before a stranger's body is read.
        body = await read_json(request, _MAX_BODY_SIZE)
        project, ref = normalise_project(_text(body, "project")), normalise_ref(_text(body, "ref"))
        ttl = body.get("ttl", _DEFAULT_SECONDS)
        if type(ttl) not in (int, float) or not 1 <= ttl <= MAX_JOB_SECONDS:
            raise BadRequestError(f"ttl must be a number of seconds from 1 to {MAX_JOB_SECONDS}")
        return _reply(*mint.derive(authorization, project, ref, ttl))

    return [Route("POST", "/api/v1/tokens/exchange", exchange), Route("POST", "/api/v1/tokens", derive)]


def _text(body: dict[str, Any], name: str) -> str:
    value = body.get(name)
    if not isinstance(value, str):
        raise BadRequestError(f'the JSON body needs "{name}", as a string')
    return value


def _reply(token: Token, text: str) -> web.Response:
    return web.json_response(
        {"token": text, "id": token.id, "expires_at": token.expires_at, "write": token.write_globs},
        headers={"Cache-Control": "no-store"},
    )

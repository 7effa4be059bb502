"""The routes by which the wrapper's agent learns of its scope, and says which entries it used."""

import asyncio

from aiohttp import web

from cacheserver import __version__
from cacheserver.model.errors import BadRequestError
from cacheserver.protocol import batch
from cacheserver.protocol.keys import key_form
from cacheserver.protocol.scopes import BRANCH_PREFIX
from cacheserver.replica.accounting import TOOLS, Accounting, Visit
from cacheserver.replica.reading import KEYS_PER_TURN, Reader
from cacheserver.web.access import Access
from cacheserver.web.bodies import read_json
from cacheserver.web.routing import Route

_MAX_REPORTED_MISSES = 1_000_000


class AgentRoutes:
    def __init__(self, access: Access, reader: Reader, accounting: Accounting, entry_limit: int) -> None:
        self._access = access
        self._reader = reader
        self._accounting = accounting
        self._entry_limit = entry_limit

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/api/v1/scope/*", self._scope),
            Route("POST", "/api/v1/used/*", self._used),
        ]

    async def _scope(self, request: web.BaseRequest, prefix: str) -> web.Response:
        chain, grant = self._access.chain(request, prefix)
        own = chain.scopes[0]
        default_ref = self._access.projects.get(own.project).default_ref
        return web.json_response(
            {
                "version": __version__,
                **own._asdict(),
                "chain": [scope.ref for scope in chain.scopes],
                "default_branch": default_ref.removeprefix(BRANCH_PREFIX),
                "can_write": grant.writes(own),
                "max_entry_size": self._entry_limit,
                "empty": [await self._reader.is_empty(each) for each in chain.scope_ids],
            }
        )

    async def _used(self, request: web.BaseRequest, prefix: str) -> web.Response:
        chain, _ = self._access.chain(request, prefix)
        body = await read_json(request)
        keys, misses, tool = body.get("hits", []), body.get("misses", 0), body.get("tool", "other")
        if (
            not isinstance(keys, list)
            or len(keys) > batch.MAX_KEYS
            or not all(isinstance(each, str) for each in keys)
        ):
            raise BadRequestError(f"hits must be a list of up to {batch.MAX_KEYS} keys")
        if type(misses) is not int or not 0 <= misses <= _MAX_REPORTED_MISSES or tool not in TOOLS.values():
            tools = ", ".join(dict.fromkeys(TOOLS.values()))
            raise BadRequestError(f"misses must be a whole number, and tool one of {tools}")
        visit, forms = Visit(), list(map(key_form, keys))
        for start in range(0, len(keys), KEYS_PER_TURN):
            some = slice(start, start + KEYS_PER_TURN)
            for form, answers in zip(
                forms[some], await self._reader.find_all(chain, keys[some]), strict=True
            ):
                self._reader.count_used(chain, form, answers, visit)
            await asyncio.sleep(0)
        if misses:
            self._accounting.missed(chain, tool, misses)
        return web.Response(status=204)

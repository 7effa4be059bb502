"""The route that hands out the wrapper as one file. That holds no secret, so it needs no token."""

import asyncio

from aiohttp import web

from cacheclient import bundle
from cacheserver.web.routing import Route


class WrapperRoutes:
    def __init__(self) -> None:
        self._content = b""
        self._building = asyncio.Lock()

    def routes(self) -> list[Route]:
        return [Route("GET", "/cacheclient.pyz", self._download)]

    async def _download(self, request: web.BaseRequest, _: str) -> web.Response:
        async with self._building:
            self._content = self._content or await asyncio.to_thread(bundle.archive)
        return web.Response(body=self._content, content_type="application/zip")

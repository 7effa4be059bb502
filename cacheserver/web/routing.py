"""Finds the handler for a path."""

from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from aiohttp import web

Handler = Callable[[web.BaseRequest, str], Awaitable[web.StreamResponse]]


class Route(NamedTuple):
    """A path that ends in `/*` is a prefix, and its handler gets the rest. GET answers HEAD too."""

    method: str
    path: str
    handler: Handler


class Router:
    def __init__(self, routes: Iterable[Route]) -> None:
        self._handlers: dict[str, dict[str, Handler]] = {}
        for method, path, handler in routes:
            handlers = self._handlers.setdefault(path, {})
            handlers[method] = handler
            if method == "GET":
                handlers["HEAD"] = handler
        self._prefixes = [path[:-1] for path in self._handlers if path.endswith("/*")]

    def find(self, path: str) -> tuple[dict[str, Handler], str] | None:
        """The handlers by method, and the rest of the path."""
        for prefix in self._prefixes:
            if path.startswith(prefix):
                return self._handlers[prefix + "*"], path[len(prefix) :]
        return (self._handlers[path], "") if path in self._handlers else None

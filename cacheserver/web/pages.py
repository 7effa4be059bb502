"""Replies for a browser."""

import contextlib

from aiohttp import web

from cacheserver.model.errors import UnauthorisedError
from cacheserver.status.page import CONTENT_SECURITY_POLICY, render_error, render_sign_in
from cacheserver.web.viewers import Viewers

PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
}
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="cacheserver"'}  # Basic would open the browser's own dialog.


def wants_a_page(request: web.BaseRequest) -> bool:
    return "text/html" in request.headers.get("Accept", "")


def page_reply(html: str, status: int = 200) -> web.Response:
    headers = PAGE_HEADERS | (_CHALLENGE if status == 401 else {})
    return web.Response(status=status, text=html, content_type="text/html", headers=headers)


class ErrorPages:
    def __init__(self, viewers: Viewers) -> None:
        self._viewers = viewers

    def instead_of(self, refusal: web.Response, request: web.BaseRequest, path: str) -> web.Response:
        """A page with the refusal's status and text. The status page's own 401 is the form to sign in."""
        viewers, grant = self._viewers, None
        with contextlib.suppress(UnauthorisedError):
            grant = viewers.grant(request)
        viewer = viewers.viewer(request, grant)._replace(root="../" * (path.count("/") - 1) or "./")
        text, query = (refusal.text or "").strip(), request.rel_url.raw_query_string if path == "/" else ""
        if refusal.status == 401 and path == "/":
            has_tried = viewer.can_sign_out or "Authorization" in request.headers
            reply = page_reply(render_sign_in(viewer, query, text if has_tried else ""), 401)
            viewers.sign_out(request, reply)
            return reply
        reply = page_reply(render_error(viewer, query, refusal.status, text), refusal.status)
        if "Allow" in refusal.headers:
            reply.headers["Allow"] = refusal.headers["Allow"]
        return reply

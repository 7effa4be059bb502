"""The one place where an error becomes HTTP."""

from aiohttp import web

from cacheserver.model import errors

_STATUS: dict[type, int] = {
    errors.BadRequestError: 400,
    errors.UnauthorisedError: 401,
    errors.ForbiddenError: 403,
    errors.NoRouteError: 404,
    errors.TooSlowError: 408,
    errors.TooLargeError: 413,
    errors.UnsupportedEncodingError: 415,
    errors.UnavailableError: 503,
    errors.DiskFullError: 507,
}
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="cacheserver", charset="UTF-8"'},
    415: {"Accept-Encoding": "zstd"},
    503: {"Retry-After": "2"},
}


def text_reply(status: int, text: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        status=status,
        body=text.encode(errors="replace") + b"\n",
        headers={
            "Content-Type": "text/plain; charset=utf-8",
            "X-Content-Type-Options": "nosniff",
            **(headers or {}),
        },
    )


def error_reply(error: errors.RequestError) -> web.Response:
    status = next((_STATUS[each] for each in type(error).__mro__ if each in _STATUS), 400)
    reply = text_reply(status, str(error), _HEADERS.get(status))
    if status == 408:
        reply.force_close()
    return reply


def wrong_method(method: str, allowed: list[str]) -> web.Response:
    return text_reply(
        405, f"{method} is not allowed here: use {', '.join(allowed)}", {"Allow": ", ".join(allowed)}
    )


def abort(request: web.BaseRequest) -> None:
    """Ends a reply that has started and cannot be completed. The client sees it cut short."""
    if request.transport:
        request.transport.abort()

"""Who is looking at a page, and at which address. A person is known by a cookie, a program by a header."""

import re
from urllib.parse import urlsplit

from aiohttp import web

from cacheserver.auth.grants import Grant
from cacheserver.model.errors import ForbiddenError
from cacheserver.settings.server import Settings
from cacheserver.status.page import Viewer
from cacheserver.web.access import Access
from cacheserver.web.hosts import host_name

_HOST = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]+)?")
_PREFIX = re.compile(r"(?:/[A-Za-z0-9._~-]+)*")
_WEEK = 7 * 86400  # A cookie outlasts its token by this, so that the page can say that the token has expired.
_LONGEST_COOKIE_SECONDS = 400 * 86400  # Browsers keep none longer.


class Viewers:
    def __init__(self, access: Access, settings: Settings) -> None:
        self._access = access
        self._public_url = settings.public_url
        self.has_tokens = settings.auth_key_file is not None
        self.open_projects = sorted(name for name, each in settings.projects.items() if each.anonymous_read)

    def grant(self, request: web.BaseRequest) -> Grant:
        """With no token, it reads the projects that are open to anyone, if there are some."""
        if cookie := self._cookie(request):
            return self._access.authenticator.check_cookie(cookie)
        return self._access.grant(request, next(iter(self.open_projects), None))

    def viewer(self, request: web.BaseRequest, grant: Grant | None) -> Viewer:
        projects = None
        if not grant or not grant.admin:
            own = [grant.project] if grant and grant.project else []
            projects = list(dict.fromkeys([*own, *self.open_projects]))
        return Viewer(
            url=self._url(request),
            has_tokens=self.has_tokens,
            grant=grant if grant and grant.writer else None,
            can_sign_out=bool(self._cookie(request)),
            projects=projects,
        )

    def sign_in(self, request: web.BaseRequest, reply: web.StreamResponse, token_text: str) -> None:
        """Raises unless the token may read pages."""
        authenticator = self._access.authenticator
        token, cookie = authenticator.make_cookie(token_text)
        if token.role == "metrics":
            raise ForbiddenError("this token reads only /metrics: use a project's token, or an admin's")
        seconds = min(int(token.expires_at - authenticator.clock()) + _WEEK, _LONGEST_COOKIE_SECONDS)
        self._set_cookie(request, reply, cookie, seconds)

    def sign_out(self, request: web.BaseRequest, reply: web.StreamResponse) -> None:
        if self._cookie(request):
            self._set_cookie(request, reply, "", 0)

    def require_our_form(self, request: web.BaseRequest) -> None:
        """Another site's page must sign nobody in or out. Only a secure address is sent Sec-Fetch-Site."""
        origin = request.headers.get("Origin")
        if site := request.headers.get("Sec-Fetch-Site"):
            is_ours = site == "same-origin"
        else:
            ours = {host_name(_host_used(request)), urlsplit(self._public_url or "").hostname}
            is_ours = origin is None or host_name(origin.partition("//")[2]) in ours
        if not is_ours:
            raise ForbiddenError("the form came from another site; behind a proxy, set --public-url")

    def _cookie(self, request: web.BaseRequest) -> str | None:
        return request.cookies.get(_cookie_name(request)) if self.has_tokens else None

    def _set_cookie(
        self, request: web.BaseRequest, reply: web.StreamResponse, value: str, seconds: int
    ) -> None:
        """With no Path, a browser takes the form's folder, which is right under any proxy's prefix."""
        is_secure = _is_secure(request) or request.headers.get("Origin", "").startswith("https:")
        attributes = f"Max-Age={seconds}; HttpOnly; SameSite=Lax" + "; Secure" * is_secure
        reply.headers.add("Set-Cookie", f"{_cookie_name(request)}={value}; {attributes}")

    def _url(self, request: web.BaseRequest) -> str:
        """Only this viewer sees it, so the headers may be believed."""
        scheme, prefix = "https" if _is_secure(request) else "http", _forwarded(request, "Prefix").rstrip("/")
        return (
            self._public_url
            or f"{scheme}://{_host_used(request)}{prefix if _PREFIX.fullmatch(prefix) else ''}"
        )


def _cookie_name(request: web.BaseRequest) -> str:
    """Browsers share cookies among all ports of a host, where two servers may have different keys."""
    port = _host_used(request).rpartition(":")[2]
    return f"cacheserver-{port}" if port.isdecimal() else "cacheserver"


def _forwarded(request: web.BaseRequest, name: str) -> str:
    return request.headers.get(f"X-Forwarded-{name}", "").partition(",")[0].strip()


def _is_secure(request: web.BaseRequest) -> bool:
    return request.secure or _forwarded(request, "Proto") == "https"


def _host_used(request: web.BaseRequest) -> str:
    host = _forwarded(request, "Host") or request.headers.get("Host", "")
    return host if _HOST.fullmatch(host) else "localhost"

"""The status page, its JSON, and the route by which the wrapper reports a job."""

import asyncio
import re
import time
from collections.abc import Callable

from aiohttp import web

from cacheserver.auth.grants import Grant
from cacheserver.model.errors import ForbiddenError, NoRouteError, RequestError, UnauthorisedError
from cacheserver.protocol.batch import JOB_HEADER
from cacheserver.protocol.scopes import BRANCH_PREFIX
from cacheserver.replica.lifecycle import Replica
from cacheserver.settings.server import Settings
from cacheserver.status.jobs import read_job
from cacheserver.status.page import CONTENT_SECURITY_POLICY, NOBODY, Viewer, render_error, render_page
from cacheserver.status.report import Query, Report, build_report, read_query
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web.access import Access
from cacheserver.web.bodies import read_json
from cacheserver.web.replies import error_reply
from cacheserver.web.routing import Route

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]+)?")
_PREFIX = re.compile(r"(?:/[A-Za-z0-9._~-]+)*")


class StatusRoutes:
    def __init__(self, access: Access, replica: Replica, settings: Settings, metrics: Metrics) -> None:
        self._access = access
        self._replica = replica
        self._metrics = metrics
        self._public_url = settings.public_url
        self._has_tokens = settings.auth_key_file is not None
        self._open_projects = sorted(name for name, each in settings.projects.items() if each.anonymous_read)
        # One drawing at a time: a crowd of viewers takes neither the disk's threads nor a snapshot each.
        self._drawing = asyncio.Lock()

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/", self._page),
            Route("GET", "/api/v1/status", self._json),
            Route("POST", "/api/v1/jobs/*", self._add_job),
        ]

    async def _page(self, request: web.BaseRequest, _: str) -> web.Response:
        grant = None
        try:
            grant = self._grant(request)
            if "leave" in request.query:
                return self._change_token(grant, request.query["leave"])
            viewer = self._viewer(request, grant)
            return await self._draw(request, grant, lambda report: _html(render_page(report, viewer)))
        except RequestError as error:
            if "text/html" not in request.headers.get("Accept", ""):
                raise
            self._metrics.error(error.cause)
            reply = error_reply(error)
            reply.text = render_error(reply.status, str(error), self._viewer(request, grant))
            reply.content_type = "text/html"
            reply.headers.update(_HEADERS)
            return reply

    async def _json(self, request: web.BaseRequest, _: str) -> web.Response:
        return await self._draw(request, self._grant(request), web.json_response)

    async def _add_job(self, request: web.BaseRequest, prefix: str) -> web.Response:
        chain, _ = self._access.chain(request, prefix)
        body = await read_json(request)
        job = read_job(time.time(), chain.scopes[0], body)
        await self._replica.add_job(job)
        return web.Response(status=204, headers={JOB_HEADER: job.id})

    def _grant(self, request: web.BaseRequest) -> Grant:
        """With no token, it reads the projects that are open to anyone, if there are some."""
        return self._access.grant(request, next(iter(self._open_projects), None))

    def _change_token(self, grant: Grant, leaving: str) -> web.Response:
        """A browser forgets a password only when it is refused, so the token that is being left is."""
        if self._has_tokens and (grant.writer or NOBODY) in (leaving, NOBODY):
            raise UnauthorisedError("you are signed out")
        return web.Response(status=303, headers={"Location": "./", **_HEADERS})

    async def _draw(
        self, request: web.BaseRequest, grant: Grant, render: Callable[[Report], web.Response]
    ) -> web.Response:
        replica, query = self._replica, read_query(request.query)
        await replica.refresh_jobs()
        query = self._within_rights(query, grant)
        default_ref = self._access.projects.get(query.project or "").default_ref
        extras = {"tokens": self._has_tokens, "default_branch": default_ref.removeprefix(BRANCH_PREFIX)}
        async with self._drawing:
            replica.flush()
            # The tiers are shared by all projects, and the S3 lines name the bucket.
            snapshot, tiers = replica.history.snapshot(), replica.measure() if grant.admin else None
            reply = await asyncio.to_thread(
                lambda: render(build_report(snapshot, query, time.time(), tiers) | extras)
            )
        reply.headers.update(_HEADERS)
        return reply

    def _within_rights(self, query: Query, grant: Grant) -> Query:
        """Only an admin sees more than one project at once."""
        is_stranger = self._has_tokens and not grant.writer
        if query.job:
            job = next((job for job in self._replica.history.jobs if job.id == query.job), None)
            if job and grant.reads(job.project):
                return Query(query.period, job.project, job=job.id)
            if is_stranger:
                raise UnauthorisedError("no project that is open to anyone has this job: give a token")
            raise NoRouteError("no such job: it is too old, or of a project that this token may not see")
        if grant.admin:
            return query
        project = query.project or grant.project or next(iter(self._open_projects), None)
        if project and grant.reads(project):
            return query._replace(project=project)
        if is_stranger:
            raise UnauthorisedError(f"project {project} needs a token")
        raise ForbiddenError("this token may not see that status: use the project's, or an admin's")

    def _viewer(self, request: web.BaseRequest, grant: Grant | None) -> Viewer:
        projects = None
        if not grant or not grant.admin:
            own = [grant.project] if grant and grant.project else []
            projects = list(dict.fromkeys([*own, *self._open_projects]))
        token_id = (grant.writer if grant else "") or NOBODY
        return Viewer(
            self._public_url or _url_used(request), token_id if self._has_tokens else None, projects
        )


def _html(text: str) -> web.Response:
    return web.Response(text=text, content_type="text/html")


def _url_used(request: web.BaseRequest) -> str:
    """The address that the viewer used. Only that viewer sees it, so the headers may be believed."""

    def forwarded(name: str) -> str:
        return request.headers.get(f"X-Forwarded-{name}", "").partition(",")[0].strip()

    scheme = "https" if request.secure or forwarded("Proto") == "https" else "http"
    host, prefix = forwarded("Host") or request.headers.get("Host", ""), forwarded("Prefix").rstrip("/")
    if not _HOST.fullmatch(host):
        host = "localhost"
    return f"{scheme}://{host}{prefix if _PREFIX.fullmatch(prefix) else ''}"

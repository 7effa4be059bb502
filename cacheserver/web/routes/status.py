"""The status page, its JSON, and the route by which the wrapper reports a job."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web

from cacheserver.auth.grants import Grant
from cacheserver.model.errors import ForbiddenError, NoRouteError, UnauthorisedError
from cacheserver.protocol.batch import JOB_HEADER
from cacheserver.protocol.scopes import BRANCH_PREFIX
from cacheserver.replica.lifecycle import Replica
from cacheserver.status.jobs import read_job
from cacheserver.status.page import render_page
from cacheserver.status.report import Query, Report, build_report, read_query
from cacheserver.web.access import Access
from cacheserver.web.bodies import read_json
from cacheserver.web.pages import PAGE_HEADERS, page_reply
from cacheserver.web.routing import Route
from cacheserver.web.viewers import Viewers


class StatusRoutes:
    def __init__(self, access: Access, viewers: Viewers, replica: Replica) -> None:
        self._access = access
        self._viewers = viewers
        self._replica = replica
        # One drawing at a time: a crowd of viewers takes neither the disk's threads nor a snapshot each.
        self._drawing = asyncio.Lock()

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/", self._page),
            Route("GET", "/api/v1/status", self._json),
            Route("POST", "/api/v1/jobs/*", self._add_job),
        ]

    async def _page(self, request: web.BaseRequest, _: str) -> web.Response:
        grant = self._viewers.grant(request)
        viewer = self._viewers.viewer(request, grant)
        return await self._draw(request, grant, lambda report: page_reply(render_page(report, viewer)))

    async def _json(self, request: web.BaseRequest, _: str) -> web.Response:
        grant = self._viewers.grant(request)
        return await self._draw(
            request, grant, lambda report: web.json_response(report, headers=PAGE_HEADERS)
        )

    async def _add_job(self, request: web.BaseRequest, prefix: str) -> web.Response:
        chain, grant = self._access.chain(request, prefix)
        scope, long_lived = chain.scopes[0], chain.long_lived[0]
        body = await read_json(request, any_text=True)
        job = read_job(time.time(), scope, body, may_write=grant.writes(scope), long_lived=long_lived)
        await self._replica.add_job(job, long_lived=long_lived, is_trusted=grant.vouches_for(scope))
        return web.Response(status=204, headers={JOB_HEADER: job.id})

    async def _draw(
        self, request: web.BaseRequest, grant: Grant, render: Callable[[Report], web.Response]
    ) -> web.Response:
        replica, query = self._replica, read_query(request.query)
        await replica.refresh_jobs()
        query = self._within_rights(query, grant)
        default_ref = self._access.projects.get(query.project or "").default_ref
        extras = {
            "tokens": self._viewers.has_tokens,
            "default_branch": default_ref.removeprefix(BRANCH_PREFIX),
        }
        async with self._drawing:
            replica.flush()
            # The tiers are shared by all projects, and the S3 lines name the bucket.
            snapshot, tiers = replica.history.snapshot(), replica.measure() if grant.admin else None
            return await asyncio.to_thread(
                lambda: render(build_report(snapshot, query, time.time(), tiers) | extras)
            )

    def _within_rights(self, query: Query, grant: Grant) -> Query:
        """Only an admin sees more than one project at once."""
        is_stranger = self._viewers.has_tokens and not grant.writer
        if query.job:
            kept = self._replica.history.jobs.find(query.job)
            if kept and grant.reads(kept.brief.project):
                return Query(query.period, kept.brief.project, job=query.job)
            if is_stranger:
                raise UnauthorisedError("no project that is open to anyone has this job: give a token")
            raise NoRouteError("no such job: it is too old, or of a project that this token may not see")
        if grant.admin:
            return query
        project = query.project or grant.project or next(iter(self._viewers.open_projects), None)
        if project and grant.reads(project):
            return query._replace(project=project)
        if is_stranger:
            raise UnauthorisedError(f"project {project} needs a token")
        raise ForbiddenError("this token may not see that status: use the project's, or an admin's")

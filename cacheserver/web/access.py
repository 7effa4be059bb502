"""Who may do what: every route asks here."""

from aiohttp import web

from cacheserver.auth.authenticator import Authenticator
from cacheserver.auth.grants import Grant
from cacheserver.model.errors import ForbiddenError
from cacheserver.model.uses import Chain
from cacheserver.settings.projects import Projects


class Access:
    def __init__(self, authenticator: Authenticator, projects: Projects) -> None:
        self.authenticator = authenticator
        self.projects = projects

    def grant(self, request: web.BaseRequest, project: str | None) -> Grant:
        """Checks the token, and none of its rights."""
        return self.authenticator.check(request.headers.get("Authorization"), project)

    def reader(self, authorization: str | None, project: str) -> Grant:
        grant = self.authenticator.check(authorization, project)
        if not grant.reads(project):
            raise ForbiddenError(f"this token may not read project {project}")
        return grant

    def chain(self, request: web.BaseRequest, prefix: str) -> tuple[Chain, Grant]:
        chain = self.projects.chain_of_prefix(prefix)
        return chain, self.reader(request.headers.get("Authorization"), chain.scopes[0].project)

    def admin(self, request: web.BaseRequest) -> None:
        if not self.grant(request, None).admin:
            raise ForbiddenError("this needs an admin token: cacheserver token --admin")

"""The cache as a generated or recorded job sees it, on a server with the default settings."""

from cacheserver.protocol.scopes import Address, Scope
from cacheserver.settings.projects import Project
from cacheserver.settings.views import Views

MAIN = "refs/heads/main"


def view_of(cuda, ref, base=None, default_ref=MAIN):
    return Views({}, Project(default_ref)).of_address(Address(Scope("project", cuda, ref), base))

"""The names under which a server without tokens answers.

Whoever owns a domain can point it at our address, and a browser then lets that domain's pages read our
replies (DNS rebinding). Such a request has the domain in its Host header, so only names that no stranger can
own are answered.
"""

import contextlib
import ipaddress
import socket
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from cacheserver.model.errors import ForbiddenError
from cacheserver.settings.server import Settings

_PRIVATE = "*.local", "*.internal", "*.home.arpa", "*.svc"  # None of these is in the public DNS.


class Hosts:
    def __init__(self, settings: Settings) -> None:
        self._allows_any = settings.auth_key_file is not None  # A stranger's page has no token.
        own = socket.gethostname(), settings.listen.host, urlsplit(settings.public_url or "").hostname
        self._globs = [
            "*.localhost",
            *(_PRIVATE if settings.allow_open else ()),
            *(name.lower() for name in own if name),
            *(settings.allowed_hosts or ()),
        ]
        self.allows = lru_cache(maxsize=256)(self._allows)

    def check(self, header: str) -> None:
        if not self.allows(header):
            raise ForbiddenError(
                f"a server without tokens does not answer under the name {header[:200]!r}, since a web page "
                "could reach it that way: use its IP address, or add the name to --allowed-hosts"
            )

    def _allows(self, header: str) -> bool:
        if self._allows_any or not header:
            return True
        name = host_name(header)
        with contextlib.suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        if name and "." not in name:  # Such as localhost, or a container's name.
            return True
        return any(fnmatchcase(name, glob) for glob in self._globs)


def host_name(authority: str) -> str:
    """In lower case, and without a port or a final dot. Empty if it is malformed."""
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""

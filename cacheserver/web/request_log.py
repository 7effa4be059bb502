"""The line for each request that `--log-level debug` adds, whichever code has answered."""

import logging

from cacheserver.web.routes.entries import WEBDAV_METHODS

log = logging.getLogger(__name__)


def is_on() -> bool:
    return log.isEnabledFor(logging.DEBUG)


def write(method: str, path: str, operation: str, status: int, seconds: float) -> None:
    # A path that has not been parsed may be a mistyped URL with a token in it.
    shown = "-" if operation == "refused" or method in WEBDAV_METHODS else path
    log.debug("%s %s %d %.1f ms", method, shown, status, seconds * 1000)

"""The ways in which a request or a start can fail. `web.replies` turns the first kind into HTTP."""


class RequestError(Exception):
    """A request cannot be served. The text is for the user, and `cause` is a metric label."""

    cause = "bad_request"

    def __init__(self, text: str, cause: str | None = None) -> None:
        super().__init__(text)
        self.cause = cause or self.cause


class BadRequestError(RequestError):
    pass


class DamagedEntryError(BadRequestError):
    cause = "damaged_upload"


class UnauthorisedError(RequestError):
    """No valid token."""

    cause = "unauthorised"


class ForbiddenError(RequestError):
    """A valid token without the right."""

    cause = "forbidden"


class NoRouteError(RequestError):
    cause = "no_route"


class TooSlowError(RequestError):
    cause = "slow_client"


class TooLargeError(RequestError):
    cause = "too_large"


class UnsupportedEncodingError(RequestError):
    pass


class UnavailableError(RequestError):
    """Worth trying again soon."""

    cause = "busy"


class DiskFullError(RequestError):
    cause = "disk_full"


class SetupError(Exception):
    """A command cannot start. The text says what to change."""

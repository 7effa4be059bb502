"""The ways in which the wrapper can fail."""


class UsageError(Exception):
    """The command cannot do what was asked. The text says what to change."""


class AgentError(Exception):
    """The job's agent did not start, or is gone."""


class ServerError(Exception):
    """A request failed. The text is for the user, and `cause` is what the summary counts it under."""

    def __init__(self, text: str, cause: str, status: int = 0) -> None:
        super().__init__(text)
        self.cause = cause
        self.status = status

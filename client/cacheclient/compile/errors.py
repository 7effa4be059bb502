"""The reasons for which a call goes to the plain compiler."""

CHANGED = "an input changed during the compile"


class NotACompile(Exception):
    """A link, a preprocessor run or a query. The summary does not count it."""


class Uncacheable(Exception):
    """The compile cannot be cached soundly. The message is the reason that the summary shows."""


class Abandoned(Exception):
    """Whoever asked for the compile has gone."""

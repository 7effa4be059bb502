"""The reasons for which a call goes to the plain compiler."""


class NotACompile(Exception):
    """A link, a preprocessor run or a query. The summary does not count it."""


class Uncacheable(Exception):
    """The compile cannot be cached soundly. The message is the reason that the summary shows."""


class ToolFailed(Exception):
    """ccache or sccache gave neither a hit nor a miss. The message is what it said, if anything."""


class Abandoned(Exception):
    """Whoever asked for the compile has gone."""

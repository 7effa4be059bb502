"""Logs: one line an event, as text or JSON."""

import json
import logging
import sys
import time
from datetime import UTC, datetime

from aiohttp.http import HttpProcessingError

_REPEAT_SECONDS = 60


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps({"time": when, "level": record.levelname.lower(), "message": message})
        printable = "".join(each if each.isprintable() else repr(each)[1:-1] for each in message)
        return f"{when} {record.levelname:<7} {printable}"


class _Unrepeated(logging.Filter):
    """Lets each kind of warning through once a minute. The counters have every occurrence."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[object, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
            return False  # It quotes the request, and so may quote a token.
        if record.levelno < logging.WARNING:
            return True
        kind, now = (record.pathname, record.lineno, getattr(record, "cause", None)), time.monotonic()
        if now < self._last.get(kind, -_REPEAT_SECONDS) + _REPEAT_SECONDS:
            return False
        self._last[kind] = now
        return True


def configure(log_format: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines(log_format == "json"))
    handler.addFilter(_Unrepeated())
    # Libraries stay at WARNING: at DEBUG, boto3 logs credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("cacheserver").setLevel(level.upper())

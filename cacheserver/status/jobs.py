"""What the wrapper reports at a job's end, and which jobs did worse than usual. No I/O."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from statistics import median
from typing import Any, NamedTuple

from cacheserver.model.errors import BadRequestError
from cacheserver.protocol.scopes import Scope

_MAX_TEXT = 120
_MAX_NUMBER = 10**9
_PEERS = 10  # A job is compared with this many earlier ones.
_FALL = 0.3  # A hit rate that is this far below the usual one fell,
_FEWEST_MISSES = 5  # unless the job compiled next to nothing.


class Job(NamedTuple):
    """The fields are stored in this order."""

    ended_at: float
    project: str
    cuda: str
    ref: str
    name: str
    tool: str
    hits: int
    misses: int
    uncacheable: int
    errors: int
    seconds: float
    seconds_saved: float


def hit_rate(hits: int, misses: int) -> float | None:
    return hits / (hits + misses) if hits + misses else None


def read_job(now: float, scope: Scope, body: Mapping[str, Any]) -> Job:
    def text(name: str) -> str:
        value = body.get(name, "")
        if not isinstance(value, str):
            raise BadRequestError(f"bad job: {name!r} must be a string")
        return printable(value[:_MAX_TEXT])

    def number(name: str, *types: type) -> Any:
        value = body.get(name, 0)
        if type(value) not in types or not 0 <= value <= _MAX_NUMBER:
            what = "a number" if float in types else "a whole number"
            raise BadRequestError(f"bad job: {name!r} must be {what} from 0 to {_MAX_NUMBER}")
        return value

    return Job(
        now,
        *scope,
        name=text("name"),
        tool=text("tool"),
        hits=number("hits", int),
        misses=number("misses", int),
        uncacheable=number("uncacheable", int),
        errors=number("errors", int),
        seconds=number("seconds", int, float),
        seconds_saved=number("seconds_saved", int, float),
    )


def printable(text: str) -> str:
    """Without what would steer a terminal, reverse a line or fail to encode."""
    return "".join(character if character.isprintable() else "\ufffd" for character in text)


def judged(jobs: Iterable[Job]) -> Iterator[tuple[Job, float | None, bool]]:
    """Each job, with the usual hit rate of the like-named jobs before it, and whether it fell below that."""
    peers: dict[tuple[str, str, str], deque[float]] = defaultdict(lambda: deque(maxlen=_PEERS))
    for job in jobs:
        earlier = peers[job.project, job.cuda, job.name]
        rate, usual = hit_rate(job.hits, job.misses), median(earlier) if earlier else None
        fell = rate is not None and usual is not None and usual - rate >= _FALL
        yield job, usual, fell and job.misses >= _FEWEST_MISSES
        if rate is not None:
            earlier.append(rate)

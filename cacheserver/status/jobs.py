"""What the wrapper reports at a job's end, and which jobs did worse than usual. No I/O."""

import hashlib
import re
import secrets
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from statistics import median
from typing import Any, NamedTuple

from cacheserver.model.errors import BadRequestError
from cacheserver.protocol.scopes import Scope

JOB_ID = re.compile(r"[0-9a-f]{16}")
MAX_CAUSES = 20
COST_LISTS = ("causes", "costliest", "plain")

_MAX_TEXT = 200
_MAX_NUMBER = 10**9
_MOST_BASES = 2
_PEERS = 10  # A job is compared with this many earlier ones.
_FALL = Fraction(3, 10)  # A hit rate that is this far below the usual one fell,
_FEWEST_MISSES = 5  # unless the job compiled next to nothing.
# Controls, line and paragraph separators, what overrides the direction of text, and surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Cause(NamedTuple):
    """Why some of a job's compiles missed."""

    kind: str  # Such as "header".
    subject: str  # Such as the header's name.
    files: int
    seconds: float


class Job(NamedTuple):
    """The fields are stored in this order. A new one goes last, with a default."""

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
    id: str = ""
    write_only: bool = False
    # The part of the figures above that `--share-host` sent to the cpu scope.
    host_hits: int = 0
    host_misses: int = 0
    host_seconds_saved: float = 0
    causes: tuple[Cause, ...] = ()  # The costliest first.
    shared: int = 0  # Misses that other jobs compiled, under `--share-work`,
    seconds_waited: float = 0  # and what waiting for them cost.
    wrong_hits: int = 0  # Found by `--verify`.
    costliest: tuple[Cause, ...] = ()  # Single misses, with the source as the subject.
    plain: tuple[Cause, ...] = ()  # Uncacheable compiles, with the reason as the subject.
    bases: tuple[str, ...] = ()  # The refs that it read after its own.

    def as_mapping(self) -> dict[str, Any]:
        lists = {name: [cause._asdict() for cause in getattr(self, name)] for name in COST_LISTS}
        return self._asdict() | lists


def hit_rate(hits: int, misses: int) -> float | None:
    return hits / (hits + misses) if hits + misses else None


def read_job(now: float, scope: Scope, body: Mapping[str, Any]) -> Job:
    """Fields that this version does not know are passed over."""
    hits, misses = _number(body, "hits", int), _number(body, "misses", int)
    if not isinstance(write_only := body.get("write_only", False), bool):
        raise BadRequestError("bad job: 'write_only' must be true or false")
    return Job(
        now,
        *scope,
        name=_text(body, "name"),
        tool=_text(body, "tool"),
        hits=hits,
        misses=misses,
        uncacheable=_number(body, "uncacheable", int),
        errors=_number(body, "errors", int),
        seconds=_number(body, "seconds", int, float),
        seconds_saved=_number(body, "seconds_saved", int, float),
        id=secrets.token_hex(8),
        write_only=write_only,
        wrong_hits=_number(body, "wrong_hits", int),
        host_hits=min(_number(body, "host_hits", int), hits),
        host_misses=min(_number(body, "host_misses", int), misses),
        host_seconds_saved=_number(body, "host_seconds_saved", int, float),
        shared=_number(body, "shared", int),
        seconds_waited=_number(body, "seconds_waited", int, float),
        causes=_causes(body, "causes"),
        costliest=_causes(body, "costliest"),
        plain=_causes(body, "plain"),
        bases=_bases(body),
    )


def restore_job(stored: Any) -> Job:
    """Reads what `Job.as_mapping` gave. Raises ValueError."""
    match stored:
        case {"id": str(job_id), "ended_at": int() | float() as ended_at} if (
            JOB_ID.fullmatch(job_id) and 0 < ended_at < 1 << 40
        ):
            names = [stored.get(field) for field in Scope._fields]
            if all(isinstance(name, str) for name in names):
                try:
                    return read_job(ended_at, Scope(*map(str, names)), stored)._replace(id=job_id)
                except BadRequestError as error:
                    raise ValueError(str(error)) from None
    raise ValueError("it is no job")


def printable(text: str) -> str:
    """Without what would steer a terminal, reverse a line or fail to encode."""
    return _UNSAFE.sub("\ufffd", text)


def judged(jobs: Iterable[Job]) -> Iterator[tuple[Job, float | None, bool]]:
    """Each job, with the usual hit rate of the like-named jobs before it, and whether it fell below that."""
    peers: dict[tuple[str, str, str], deque[Fraction]] = defaultdict(lambda: deque(maxlen=_PEERS))
    for job in jobs:
        earlier = peers[job.project, job.cuda, job.name]
        usual, fell = median(earlier) if earlier else None, False
        if job.hits + job.misses and not job.write_only:
            earlier.append(rate := Fraction(job.hits, job.hits + job.misses))
            fell = usual is not None and usual - rate >= _FALL and job.misses >= _FEWEST_MISSES
        yield job, None if usual is None else float(usual), fell


def _text(body: Mapping[str, Any], name: str) -> str:
    """A long text is cut, and ends in a digest, so that two that differ stay different."""
    value = body.get(name, "")
    if not isinstance(value, str):
        raise BadRequestError(f"bad job: {name!r} must be a string")
    if len(value) > _MAX_TEXT:
        digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:8]
        value = f"{value[: _MAX_TEXT - 10]}… {digest}"
    return printable(value)


def _number(body: Mapping[str, Any], name: str, *types: type) -> Any:
    value = body.get(name, 0)
    if type(value) not in types or not 0 <= value <= _MAX_NUMBER:
        what = "a number" if float in types else "a whole number"
        raise BadRequestError(f"bad job: {name!r} must be {what} from 0 to {_MAX_NUMBER}")
    return value


def _bases(body: Mapping[str, Any]) -> tuple[str, ...]:
    listed = body.get("bases", [])
    if not isinstance(listed, list | tuple):
        raise BadRequestError("bad job: 'bases' must be a list of refs")
    return tuple(_text({"bases": ref}, "bases") for ref in listed[:_MOST_BASES])


def _causes(body: Mapping[str, Any], name: str) -> tuple[Cause, ...]:
    listed = body.get(name, [])
    if not isinstance(listed, list | tuple) or not all(isinstance(each, dict) for each in listed):
        raise BadRequestError(f"bad job: {name!r} must be a list of objects")
    causes = [
        Cause(
            _text(each, "kind"),
            _text(each, "subject"),
            _number(each, "files", int),
            _number(each, "seconds", int, float),
        )
        for each in listed
    ]
    return tuple(sorted(causes, key=lambda cause: -cause.seconds)[:MAX_CAUSES])

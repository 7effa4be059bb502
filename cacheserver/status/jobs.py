"""What the wrapper reports at a job's end, and which jobs did worse than usual. No I/O.

A job becomes a `Job` only through `restore_job`, whether it comes from a request, the disk or the bucket.
"""

import hashlib
import re
import secrets
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from statistics import median
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from cacheserver.model.errors import BadRequestError
from cacheserver.protocol.scopes import Scope

JOB_ID = re.compile(r"[0-9a-f]{16}")
MAX_SOURCES = 10
MAX_ENCODED_SIZE = 32 << 10
DETAILS = ("causes", "costliest", "plain", "wrong")  # The fields that only the job's own page shows.

_MAX_ITEMS = 20
_MAX_NAME, _MAX_SENTENCE = 200, 400
_MAX_BASES = 2
_PEERS = 10  # A job is compared with this many earlier ones.
_FALL = Fraction(3, 10)  # A hit rate that is this far below the usual one fell,
_FEWEST_MISSES = 5  # unless the job compiled next to nothing.
# Controls, line and paragraph separators, what overrides the direction of text, and surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

Count = Annotated[int, Meta(ge=0, le=10**9)]
Seconds = Annotated[float, Meta(ge=0, le=10**9)]


class Cause(Struct, frozen=True):
    """Why some of a job's compiles missed, or were uncacheable."""

    kind: str = ""  # Such as "header".
    subject: str = ""  # Such as the header's name.
    files: Count = 0
    seconds: Seconds = 0.0
    text: str = ""  # As the job's summary has it.
    advice: str = ""
    sources: tuple[str, ...] = ()  # Some of the files, the costliest first.


class Job(Struct, frozen=True):
    """It is stored by its fields' names, so a new field needs only a default."""

    id: Annotated[str, Meta(pattern=rf"\A{JOB_ID.pattern}\Z")]
    ended_at: Annotated[float, Meta(gt=0, lt=2**40)]
    project: str
    cuda: str
    ref: str  # Empty if the job named a branch that its token may not write.
    unconfirmed_ref: str = ""  # That branch.
    read_only: bool = False  # Whether its token may not write its scope.
    name: str = ""
    tool: str = ""
    hits: Count = 0
    misses: Count = 0
    uncacheable: Count = 0
    errors: Count = 0
    seconds: Seconds = 0.0
    seconds_saved: Seconds = 0.0
    write_only: bool = False
    # The part of the figures above that `--share-host` sent to the cpu scope.
    host_hits: Count = 0
    host_misses: Count = 0
    host_seconds_saved: Seconds = 0.0
    shared: Count = 0  # Misses that other jobs compiled, under `--share-work`,
    seconds_waited: Seconds = 0.0  # and what waiting for them cost.
    device_reused: Count = 0  # Runs of cicc and ptxas that misses took from the cache,
    device_seconds_saved: Seconds = 0.0  # and what that saved.
    objects_reused: Count = 0  # Misses whose object clang's intermediate code led to,
    object_seconds_saved: Seconds = 0.0  # and what that saved.
    wrong_hits: Count = 0  # Found by `--verify`.
    bases: tuple[str, ...] = ()  # The refs that it read after its own.
    causes: tuple[Cause, ...] = ()  # The costliest first.
    costliest: tuple[Cause, ...] = ()  # Single misses, with the source as the subject.
    plain: tuple[Cause, ...] = ()  # Uncacheable compiles, with the reason as the subject.
    wrong: tuple[str, ...] = ()  # A sentence for each wrong hit.

    @property
    def scope(self) -> Scope:
        return Scope(self.project, self.cuda, self.ref)

    def as_mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = msgspec.to_builtins(self)
        return mapping

    def without_details(self) -> "Job":
        return replace(self, **dict.fromkeys(DETAILS, ()))


class Verdict(NamedTuple):
    usual_hit_rate: float | None  # Of the like-named jobs before it.
    fell: bool


def hit_rate(hits: int, misses: int) -> float | None:
    return hits / (hits + misses) if hits + misses else None


def read_job(
    now: float, scope: Scope, body: Mapping[str, Any], *, may_write: bool = True, long_lived: bool = False
) -> Job:
    """Only a token that may write a long-lived branch files a job under it. Unknown fields are ignored."""
    known = {"id": secrets.token_hex(8), "ended_at": now, "read_only": not may_write, "unconfirmed_ref": ""}
    withheld = {"ref": "", "unconfirmed_ref": scope.ref} if long_lived and not may_write else {}
    try:
        return restore_job({**body, **scope._asdict(), **known, **withheld})
    except ValueError as error:
        raise BadRequestError(f"bad job: {error}") from None


def restore_job(mapping: object) -> Job:
    """Checks the types, and cuts the job to its limits. Raises ValueError."""
    try:
        job = msgspec.convert(mapping, Job)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    job = replace(
        job,
        name=_cut(job.name),
        tool=_cut(job.tool),
        host_hits=min(job.host_hits, job.hits),
        host_misses=min(job.host_misses, job.misses),
        bases=tuple(_cut(ref, _MAX_SENTENCE) for ref in job.bases[:_MAX_BASES]),
        causes=_costliest_first(job.causes),
        costliest=_costliest_first(job.costliest),
        plain=_costliest_first(job.plain),
        wrong=tuple(_cut(sentence, _MAX_SENTENCE) for sentence in job.wrong[:_MAX_ITEMS]),
    )
    sources, items = MAX_SOURCES, _MAX_ITEMS
    while len(msgspec.msgpack.encode(job)) > MAX_ENCODED_SIZE:
        sources, items = (sources // 2, items) if sources > 1 else (sources, items // 2)
        job = _shortened(job, sources, items)
    return job


def printable(text: str) -> str:
    """Without what would steer a terminal, reverse a line or fail to encode."""
    return _UNSAFE.sub("\ufffd", text)


def judge(jobs: Iterable[Job]) -> Iterator[Verdict]:
    """One for each job. What a read-only job says changes no verdict on a job that may write."""
    peers: dict[tuple[str, str, str, bool], deque[Fraction]] = defaultdict(lambda: deque(maxlen=_PEERS))
    for job in jobs:
        own = peers[job.project, job.cuda, job.name, job.read_only]
        earlier = own or peers[job.project, job.cuda, job.name, False]
        usual, fell = median(earlier) if earlier else None, False
        if job.hits + job.misses and not job.write_only:
            own.append(rate := Fraction(job.hits, job.hits + job.misses))
            fell = usual is not None and usual - rate >= _FALL and job.misses >= _FEWEST_MISSES
        yield Verdict(None if usual is None else float(usual), fell)


def _cut(text: str, limit: int = _MAX_NAME) -> str:
    """A long text ends in a digest, so that two that differ stay different."""
    if len(text) > limit:
        digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
        text = f"{text[: limit - 10]}… {digest}"
    return printable(text)


def _costliest_first(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    return tuple(
        replace(
            cause,
            kind=_cut(cause.kind),
            subject=_cut(cause.subject),
            text=_cut(cause.text, _MAX_SENTENCE),
            advice=_cut(cause.advice, _MAX_SENTENCE),
            sources=tuple(map(_cut, cause.sources[:MAX_SOURCES])),
        )
        for cause in sorted(causes, key=lambda cause: -cause.seconds)[:_MAX_ITEMS]
    )


def _shortened(job: Job, sources: int, items: int) -> Job:
    def first(causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
        return tuple(replace(cause, sources=cause.sources[:sources]) for cause in causes[:items])

    return replace(
        job,
        causes=first(job.causes),
        costliest=first(job.costliest),
        plain=first(job.plain),
        wrong=job.wrong[:items],
    )

"""What the wrapper and its agent tell each other, as typed records that travel as JSON."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from cacheclient.context.options import Options
from cacheclient.context.origin import Origin
from cacheclient.server.credentials import Credentials

T = TypeVar("T")


class Books(NamedTuple):
    """What an agent has counted so far."""

    counts: dict[str, int]
    errors: dict[str, int]
    first_fault: str = ""
    slowness: str = ""
    lost: float = 0
    saved: float = 0


class Handover(NamedTuple):
    """What the successor of an agent takes over, beside the queue's files."""

    port: int
    sockets: dict[str, int]  # The listeners' file descriptors, by name. Windows opens them anew.
    pipe_prefix: str
    books: Books

    @staticmethod
    def first() -> Handover:
        return Handover(0, {}, f"cacheclient-{os.urandom(8).hex()}", Books({}, {}))

    @staticmethod
    def decode(data: Any) -> Handover:
        return from_json(Handover, data)._replace(books=from_json(Books, data["books"]))


class Setup(NamedTuple):
    """All that an agent needs to know. It holds the token, so it only ever travels over a pipe."""

    options: Options
    origin: Origin
    credentials: Credentials
    secret: str  # What the tools and the wrapper must present to the agent.
    tool: str
    storage_helper: bool  # Whether the tool speaks ccache's storage-helper protocol.
    kind: str  # A digest of the job's name and command, by which it guesses its prefetch list.
    cuda_versions: list[str]  # The job's own, and then the other one, if nvcc's and host objects part.
    owner: int  # The process whose end is the job's end, or 0.
    is_detached: bool = False  # Whether it outlives the wrapper's command, and so can be forgotten.
    former_cuda: str = ""  # One of `cuda_versions`, which is read when the job's own misses.
    tool_version: str = ""
    handover: Handover | None = None

    @staticmethod
    def decode(data: Any) -> Setup:
        return from_json(Setup, data)._replace(
            options=from_json(Options, data["options"]),
            origin=from_json(Origin, data["origin"]),
            credentials=from_json(Credentials, data["credentials"]),
            handover=data["handover"] and Handover.decode(data["handover"]),
        )


class Addresses(NamedTuple):
    """Where the agent serves one chain: one of each for every scope, in the chain's order."""

    urls: list[str]
    helpers: list[str]  # Empty when the tool has to use HTTP.


class Ready(NamedTuple):
    port: int
    pid: int
    addresses: dict[str, Addresses]  # By CUDA version.
    packages_url: str

    @staticmethod
    def decode(data: Any) -> Ready:
        addresses = {cuda: from_json(Addresses, item) for cuda, item in data["addresses"].items()}
        return from_json(Ready, data)._replace(addresses=addresses)


class Cause(NamedTuple):
    """Why some files missed. These fields are in the JSON report."""

    kind: str
    subject: str  # The header, macro, option or variable, where the kind has one.
    text: str
    files: int
    seconds: float


class JobReport(NamedTuple):
    """A finished job, as the server's status page takes it."""

    name: str
    tool: str
    hits: int
    misses: int
    uncacheable: int
    errors: int
    seconds: float
    seconds_saved: float = 0
    write_only: bool = False
    wrong_hits: int = 0  # Found by --verify.
    host_hits: int = 0  # The part that went to the cpu scope, in a job that has another.
    host_misses: int = 0
    host_seconds_saved: float = 0
    shared: int = 0
    seconds_waited: float = 0
    causes: Sequence[Cause] = ()
    costliest: Sequence[Cause] = ()
    plain: Sequence[Cause] = ()  # Why compiles were uncacheable.
    bases: Sequence[str] = ()  # The rest of the job's chain.


class Finish(NamedTuple):
    drain_timeout: float
    insists: bool = False  # Whether uploads get all of that time, even if the job has not saved as much.
    report: JobReport | None = None

    @staticmethod
    def decode(data: Any) -> Finish:
        report = data["report"] and from_json(JobReport, data["report"])
        if report:
            report = report._replace(plain=[from_json(Cause, cause) for cause in report.plain])
        return from_json(Finish, data)._replace(report=report)


class Transfers(NamedTuple):
    """Counts of entries and bytes. These fields are in the JSON report."""

    round_trips: int = 0
    unanswered: int = 0
    prefetched: int = 0
    prefetched_used: int = 0
    downloaded_bytes: int = 0
    uploaded: int = 0
    uploaded_bytes: int = 0
    dropped: int = 0


class Sharing(NamedTuple):
    """What came of `--share-work`."""

    compiles: int  # That missed here, and then came from another job.
    seconds_waited: float  # With slots idle, in the job's wall time.
    slots: int
    most_calls: int  # That were open at once.
    is_supported: bool


class Status(NamedTuple):
    """The agent's part of the summary."""

    ref: str  # The server may have named another than the job did.
    chain: list[str]  # Empty if the server never answered.
    errors: dict[str, int]
    default_branch: str = ""
    can_write: bool = True
    transfers: Transfers = Transfers()
    seconds_saved: float = 0
    seconds_lost: float = 0
    packages_restored: int = 0
    packages_missed: int = 0
    wrong_writers: Sequence[str] = ()  # The ids of the tokens that stored what --verify found to be wrong.
    fault: str = ""
    slowness: str = ""
    causes: Sequence[Cause] = ()
    accident: str = ""  # A warning about the costliest cause.
    page: str = ""  # The URL of the job's page on the server.
    refusal: str = ""  # Why the OIDC token bought nothing.
    sharing: Sharing | None = None

    @staticmethod
    def decode(data: Any) -> Status:
        sharing = data.get("sharing")
        return from_json(Status, data)._replace(
            sharing=sharing and from_json(Sharing, sharing),
            transfers=from_json(Transfers, data["transfers"]),
            causes=[from_json(Cause, cause) for cause in data.get("causes", [])],
        )


def to_json(value: Any) -> Any:
    """Turns records, however they are nested, into what `json` can write."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    return value


def from_json(record: type[T], data: Any) -> T:
    """The reverse of `to_json`, one level deep. Fields of another version are left out."""
    fields = getattr(record, "_fields")  # noqa: B009
    return record(**{name: item for name, item in data.items() if name in fields})

"""What the wrapper and its agent tell each other."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cacheclient.context.options import Options
from cacheclient.context.origin import Origin
from cacheclient.server.credentials import Credentials


class Totals(NamedTuple):
    """What an agent has counted so far."""

    counts: dict[str, int]
    errors: dict[str, int]
    first_fault: str = ""
    slowness: str = ""
    lost: float = 0
    saved: float = 0


class Handover(NamedTuple):
    """What the successor of an agent takes over, beside the queue's files."""

    ports: dict[str, int]  # The listeners on loopback, by name.
    sockets: dict[str, int]  # All listeners' file descriptors, by name. Windows opens them anew.
    pipe_prefix: str
    totals: Totals

    @staticmethod
    def first() -> Handover:
        return Handover({}, {}, f"cacheclient-{os.urandom(8).hex()}", Totals({}, {}))


class Scopes(NamedTuple):
    """The CUDA versions in a job's scopes, as far as they can be told before the build."""

    job: str  # The one that the summary names, unless an nvcc of another version runs.
    host: str  # For all but nvcc.


class Setup(NamedTuple):
    """All that an agent needs to know. It holds the token, so it only ever travels over a pipe."""

    options: Options
    origin: Origin
    credentials: Credentials
    secret: str  # What the launchers, the tools and the wrapper must present to the agent.
    scopes: Scopes
    owner: int  # The process whose end is the job's end, or 0.
    kind: str = ""  # A digest of the job's name and command, by which it guesses its prefetch list.
    storage_helper: bool = False  # Whether a ccache will speak its storage-helper protocol.
    is_detached: bool = False  # Whether it outlives the wrapper's command, and so can be forgotten.
    is_counted: bool = True  # Whether the server hears of the job's hits and misses.
    handover: Handover | None = None


class Ready(NamedTuple):
    address: str | int  # Of the private socket.
    port: int  # For HTTP.
    pid: int
    urls: list[str]  # For the stock tools: one for each position in the chain.
    helpers: list[str]  # The same for ccache's storage-helper protocol, or none.
    packages_url: str


class Cause(NamedTuple):
    """Why some files missed. These fields are in the JSON report."""

    kind: str
    subject: str  # The header, macro, option or variable, where the kind has one.
    text: str
    files: int
    seconds: float
    advice: str = ""
    sources: Sequence[str] = ()  # The costliest few.


class JobReport(NamedTuple):
    """A finished job, as the server's status page takes it."""

    name: str
    hits: int
    misses: int
    uncacheable: int
    errors: int
    seconds: float
    tool: str = "cacheclient"
    seconds_saved: float = 0
    write_only: bool = False
    wrong_hits: int = 0  # Found by --verify,
    wrong: Sequence[str] = ()  # and a sentence on each.
    host_hits: int = 0  # The part that went to the cpu scope, in a job that has another.
    host_misses: int = 0
    host_seconds_saved: float = 0
    device_reused: int = 0
    device_seconds_saved: float = 0
    objects_reused: int = 0
    object_seconds_saved: float = 0
    shared: int = 0
    seconds_waited: float = 0
    causes: Sequence[Cause] = ()
    costliest: Sequence[Cause] = ()
    plain: Sequence[Cause] = ()  # Why compiles were uncacheable.
    bases: Sequence[str] = ()  # The rest of the job's chain.

    def as_json(self) -> Mapping[str, object]:
        lists = ("causes", "costliest", "plain")
        return {
            **self._asdict(),
            **{name: [each._asdict() for each in getattr(self, name)] for name in lists},
        }


class Ping(NamedTuple):
    """The reply is None."""


class Check(NamedTuple):
    """The reply is a Status, once the server has answered the agent's first request or has failed to."""


class Finish(NamedTuple):
    """The reply is a Status."""

    drain_timeout: float
    insists: bool = False  # Whether uploads get all of that time, even if the job has not saved as much.
    report: JobReport | None = None


class Exit(NamedTuple):
    """The agent erases the job's folder, and never replies."""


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


class Status(NamedTuple):
    """The agent's part of the summary."""

    ref: str  # The server may have named another than the job did.
    cuda: str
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

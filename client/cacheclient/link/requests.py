"""What a launcher asks of the agent. Each request gets one reply, and a connection serves one call at a time.

A call begins with `Lookup`. `NextReceipt`, `FetchResult` and `Used` then speak of the receipt given last.
"""

from __future__ import annotations

from typing import NamedTuple

# The replies about a claim. None says to compile at once.
WAIT = "wait"  # Another job is compiling it.
LOOK_AGAIN = "look again"  # That job has finished. After another miss, compile.
CLAIM_AGAIN = "claim again"  # That job has gone. Look again, and after another miss ask anew.

THERE, ABSENT = "there", "absent"  # In a note, the content of a header that a compile has only asked for.


class Note(NamedTuple):
    """What the job needs to say why a compile missed. It stays on the runner.

    A fact's value is a digest of 8 bits. That shows a change 255 times in 256, and fits too many values to
    give a secret away. A file's content is a digest of 16 bits.
    """

    name: str
    content: str
    fingerprint: str
    """Of all that the result depends on."""
    profile: str
    """The name of all that many compiles share: compiler, options, macros and variables."""
    facts: dict[str, str]
    """The profile's. Empty when the connection has carried them before."""
    new_headers: list[tuple[int, str, str]]
    """The id, content and name of each header that the connection has not carried yet."""
    header_ids: list[int]
    """For a miss."""


class Lookup(NamedTuple):
    """The reply is the key's first receipt, or None."""

    cuda: str
    key: str
    is_part: bool = False
    """It is for a step of a compile, which counts neither as a hit nor as a miss."""


class NextReceipt(NamedTuple):
    """The reply is the next receipt, or None."""


class FetchResult(NamedTuple):
    """The reply is a `Stored` with its body, or None."""


class Stored(NamedTuple):
    """A result's outputs, one after the other."""

    size: int
    is_zstd: bool
    seconds: float = 0
    """What compiling it takes."""


class Used(NamedTuple):
    """The compile was a hit."""

    note: Note | None


class Missed(NamedTuple):
    """The compile ran. The body is its result."""

    cuda: str
    key: str
    receipt: bytes
    """Empty when nothing is to be stored."""
    result: Stored
    seconds: float
    """What this compile took. That is less than the result's if it has reused a step."""
    note: Note | None
    replaces_wrong_hit: bool


class StorePart(NamedTuple):
    """A step of a compile ran. The body is its result, if it has one."""

    cuda: str
    key: str
    receipt: bytes
    result: Stored


class Claim(NamedTuple):
    """`--share-work`. The call is about to compile."""

    name: str
    pid: int
    """Of the build's process, where the agent can see it in /proc, and otherwise 0."""


class AwaitClaim(NamedTuple):
    """Waits for the job that has the claim."""


class Done(NamedTuple):
    """`--share-work`. The call is over."""

"""What the cache holds beside whole results: the result of one step, and the weight of a source."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from cacheclient.compile.call import Call, Result, decode, encode
from cacheclient.compile.compilers.base import Outputs
from cacheclient.compile.inputs import files
from cacheclient.compile.inputs.receipt import Needs, Receipt
from cacheclient.launcher import results
from cacheclient.launcher.cache import Cache
from cacheclient.link.events import Event
from cacheclient.link.requests import CLAIM_AGAIN, WAIT, Stored

LIGHT, HEAVY = "light", "heavy"


class Whole:
    """A compile of which nothing is reused."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def run(self, command: list[str], outputs: Outputs) -> Result:
        return self._call.run(command, captures=True)

    def finish(self) -> float:
        """After a compile that has passed. Gives the seconds that reuse has saved."""
        return 0

    def close(self) -> None:
        pass


class Weight:
    """What the last compile of a source has shown of its steps' times. It decides only what is tried."""

    def __init__(self, call: Call, cuda: str, *source: str) -> None:
        self._call, self._cuda, self._key = call, cuda, files.digest("weight", source)
        with closing(Cache(call, cuda, self._key)) as cache:
            found = next(cache.receipts(), None)
        self.value = found.stdout if found else ""

    def store(self, value: str) -> None:
        if value != self.value:
            with closing(Cache(self._call, self._cuda, self._key)) as cache:
                receipt = _bare_receipt(self._call, self._key, Result(0, value.encode()))
                cache.store_part(receipt, Stored(0, False), ())


class Work(NamedTuple):
    """The step that a part saves."""

    program: str
    command: list[str]
    source: str
    output: str
    folder: str
    """It has the events."""
    temporary: bytes
    """A result with this in it names a temporary file, and is not stored."""
    has_messages: bool = False
    """Otherwise they are the front end's, which always runs."""
    is_reproducible: bool = True
    has_same_inputs: Callable[[], bool] = lambda: True
    """Whether it would still read what the key was made from."""


class Part:
    def __init__(self, call: Call, cuda: str, work: Work, key: str) -> None:
        """With no key, nothing is looked for."""
        self._call, self._work = call, work
        self._cache = Cache(call, cuda, key)
        self.seconds_saved = 0.0

    def close(self) -> None:
        self._cache.close()

    def reuse(self) -> Result | None:
        """Puts the step's output in place. With `--share-work` it waits for a job that is compiling it."""
        cache, may_claim = self._cache, bool(self._call.settings.slots)
        while cache.key:
            for found in cache.receipts():
                if stored := cache.fetch(found, [self._work.output]):
                    return self._use(found, stored.seconds)
            if not may_claim or (state := cache.claim(cache.key)) is None:
                break
            may_claim = (cache.await_claim() if state == WAIT else state) == CLAIM_AGAIN
        return None

    def store(self, key: str, result: Result) -> None:
        work = self._work
        contents = itertools.chain([result.stdout + result.stderr], files.chunks(work.output))
        if (
            result.status == 0
            and all(work.temporary not in each for each in contents)
            and work.has_same_inputs()
        ):
            with results.packed([work.output], work.folder) as packed:
                made = _bare_receipt(self._call, key, result)._replace(
                    sizes=packed.sizes, checksum=packed.checksum
                )
                self._cache.store_part(made, packed.stored._replace(seconds=result.seconds), packed.body)

    def _use(self, found: Receipt, seconds: float) -> Result:
        if self._work.is_reproducible and random.random() < self._call.settings.verify_share:
            return self._verify(found)
        self._cache.note_hit(found)
        self.seconds_saved = seconds
        Event("reused", self._work.program, seconds).write(self._work.folder)
        return Result(0, encode(found.stdout), encode(found.stderr))

    def _verify(self, found: Receipt) -> Result:
        """Runs the step all the same."""
        work = self._work
        cached = files.content_digest(work.output)
        fresh = self._call.run(work.command, captures=True)
        fresh = fresh if work.has_messages or fresh.status else Result(0, seconds=fresh.seconds)
        if fresh.status == 0 and files.content_digest(work.output) == cached:
            Event("verify", "verified").write(work.folder)
        elif work.has_same_inputs():
            Event("verify", "differed").write(work.folder)
            which = f"what {work.program} made of {work.source}, stored by {found.stored_by}"
            Event("wrong", which).write(work.folder)
            self.store(self._cache.key, fresh)
        return fresh


def _bare_receipt(call: Call, key: str, result: Result) -> Receipt:
    """It needs nothing beyond its key, so a newer one replaces it."""
    stdout, stderr = decode(result.stdout), decode(result.stderr)
    return Receipt(key, Needs("", "", ()), "", (), "", "", stdout, stderr, stored_by=call.settings.job)

"""A step's result in the cache, and what the nvcc call above it has told it."""

from __future__ import annotations

import itertools
import random
from typing import NamedTuple

from cacheclient.compile import names
from cacheclient.compile.call import Call, Result, decode, encode
from cacheclient.compile.compilers import device_steps
from cacheclient.compile.compilers.device_steps import Step
from cacheclient.compile.inputs import files
from cacheclient.compile.inputs.receipt import Needs, Receipt
from cacheclient.launcher import results
from cacheclient.launcher.cache import Cache
from cacheclient.link.events import Event
from cacheclient.link.requests import CLAIM_AGAIN, WAIT

PLAN_VARIABLE = "CACHECLIENT_DEVICE_STEPS"
LIGHT, SLOW_PTXAS, HEAVY = "light", "slow ptxas", "heavy"


class Plan(NamedTuple):
    folder: str
    """The steps write their events there."""
    cuda: str
    source: str
    weight: str
    salt: str
    """It has the content of the files that the call's options name."""


def bare_receipt(call: Call, key: str, result: Result) -> Receipt:
    """It needs nothing beyond its key, so a newer one replaces it."""
    stdout, stderr = decode(result.stdout), decode(result.stderr)
    return Receipt(key, Needs("", "", ()), "", (), "", "", stdout, stderr, stored_by=call.settings.job)


class Part:
    def __init__(self, call: Call, plan: Plan, step: Step, key: str) -> None:
        """With no key, nothing is looked for."""
        self._call, self._plan, self._step = call, plan, step
        self._cache = Cache(call, plan.cuda, key)
        self._is_ptxas = names.name_of(call.compiler) == "ptxas"

    def close(self) -> None:
        self._cache.close()

    def reuse(self) -> Result | None:
        """Puts the step's output in place. With `--share-work` it waits for a job that is compiling it."""
        cache, may_claim = self._cache, bool(self._call.settings.slots)
        while cache.key:
            for found in cache.receipts():
                if stored := cache.fetch(found, [self._step.output]):
                    return self._use(found, stored.seconds)
            if not may_claim or (state := cache.claim(cache.key)) is None:
                break
            may_claim = (cache.await_claim() if state == WAIT else state) == CLAIM_AGAIN
        return None

    def store(self, key: str, result: Result) -> None:
        output = self._step.output
        contents = itertools.chain([result.stdout + result.stderr], files.chunks(output))
        if result.status == 0 and not any(map(device_steps.names_a_temporary_file, contents)):
            with results.packed([output], self._plan.folder) as packed:
                made = bare_receipt(self._call, key, result)._replace(
                    sizes=packed.sizes, checksum=packed.checksum
                )
                self._cache.store_part(made, packed.stored._replace(seconds=result.seconds), packed.body)

    def _use(self, found: Receipt, seconds: float) -> Result:
        # With line numbers, a cubin holds the times of the sources.
        is_comparable = not (self._is_ptxas and self._step.has_line_numbers)
        if is_comparable and random.random() < self._call.settings.verify_share:
            return self._verify(found)
        self._cache.note_hit(found)
        Event("reused", "ptxas" if self._is_ptxas else "cicc", seconds).write(self._plan.folder)
        return Result(0, encode(found.stdout), encode(found.stderr))

    def _verify(self, found: Receipt) -> Result:
        """Runs the step all the same. Like a stored result, it has messages only for ptxas."""
        cached = files.content_digest(self._step.output)
        fresh = self._call.run(self._call.plain, captures=True)
        fresh = fresh if self._is_ptxas or fresh.status else Result(0, seconds=fresh.seconds)
        is_same = fresh.status == 0 and files.content_digest(self._step.output) == cached
        Event("verify", "verified" if is_same else "differed").write(self._plan.folder)
        if not is_same:
            which = f"the device code of {self._plan.source}, stored by {found.stored_by}"
            Event("wrong", which).write(self._plan.folder)
            self.store(self._cache.key, fresh)
        return fresh

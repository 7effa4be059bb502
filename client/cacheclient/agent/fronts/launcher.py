"""Serves the launchers. `link.requests` says what they ask."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Callable

from cacheclient.agent.causes.noted import Notebook
from cacheclient.agent.chains import Chain, Chains
from cacheclient.agent.counters import Counters
from cacheclient.agent.reads.lookups import Lookups
from cacheclient.agent.receipts.store import Found, result_key
from cacheclient.agent.sharing.waits import SharedCall, Waits
from cacheclient.agent.spool import Body, Traits
from cacheclient.agent.writes.usage import Usage
from cacheclient.link import requests
from cacheclient.link.framing import Connection
from cacheserver.protocol.keys import wrapper_key
from cacheserver.protocol.scopes import normalise_cuda


class Conversation:
    """One connection, and the call that it is serving."""

    def __init__(
        self,
        connection: Connection,
        chains: Chains,
        lookups: Lookups,
        usage: Usage,
        notebook: Notebook,
        waits: Waits | None,
        counters: Counters,
    ) -> None:
        self._connection, self._chains, self._lookups, self._usage = connection, chains, lookups, usage
        self._notebook, self._waits, self._counters = notebook, waits, counters
        self._chain: Chain | None = None
        self._began, self._is_part = 0.0, False
        self._was_declined = False  # The server has the result, and compiling is quicker than fetching it.
        self._receipts: Iterator[Found] = iter(())
        self._found: Found | None = None
        self._result: Body | None = None
        self._shared: SharedCall | None = None
        self.handlers: dict[type, Callable[[Any], None]] = {
            requests.Lookup: self._look_up,
            requests.NextReceipt: self._next_receipt,
            requests.FetchResult: self._fetch_result,
            requests.Used: self._used,
            requests.Missed: self._missed,
            requests.StorePart: self._store_part,
            requests.Claim: self._claim,
            requests.AwaitClaim: self._await_claim,
            requests.Done: self._done,
        }

    def close(self) -> None:
        self._receipts, self._found, self._result = iter(()), None, None
        if self._shared:
            self._shared.close()
            self._shared = None

    def _look_up(self, request: requests.Lookup) -> None:
        self._chain, self._is_part = self._chains[normalise_cuda(request.cuda)], request.is_part
        if self._waits and not self._shared:
            self._shared = self._waits.begin(self._chain.cuda)
        self._was_declined = False
        self._began, self._receipts = time.monotonic(), self._chain.receipts.find(request.key)
        self._next_receipt(None)

    def _next_receipt(self, _: object) -> None:
        self._found, self._result = next(self._receipts, None), None
        self._connection.send(self._found and self._found.receipt)

    def _fetch_result(self, _: object) -> None:
        self._result = None
        if self._chain and self._found:
            key = result_key(self._found.receipt, is_part=self._is_part)
            self._result = next(iter(self._chain.reader.find(key)), None)
            self._was_declined |= not self._result and (self._chain.cuda, key) in self._lookups.declined
        if body := self._result:
            stored = requests.Stored(body.size, body.traits.is_zstd, body.traits.compile_ms / 1000)
            self._connection.send(stored, body.chunks())
        else:
            self._connection.send(None)

    def _used(self, request: requests.Used) -> None:
        chain, found = self._chain, self._found
        if chain and found and self._is_part:
            for key in [*found.keys, result_key(found.receipt, is_part=True)]:
                self._usage.hit(chain.cuda, key)  # It keeps them from being evicted.
        elif chain and found and self._result:
            chain.note_hit(result_key(found.receipt), self._result, found.keys)
            if self._shared and self._shared.has_waited:
                self._counters.add(shared_compiles=1)
        self._notebook.add(request.note, None)
        self.close()
        self._connection.send(None)

    def _store_part(self, request: requests.StorePart) -> None:
        """It stays off the job's prefetch list, since a job that hits the whole call has no use for it."""
        chain, (size, is_zstd, seconds) = self._chains[normalise_cuda(request.cuda)], request.result
        key, traits = result_key(request.receipt, is_part=True), Traits(round(1000 * seconds), is_zstd)
        if not size or chain.writer.store(key, self._connection.read, size, traits):
            chain.receipts.store(request.key, request.receipt)
        if self._shared:
            self._shared.is_stored = True
        self.close()
        self._connection.send(None)

    def _missed(self, request: requests.Missed) -> None:
        chain, now = self._chains[normalise_cuda(request.cuda)], time.monotonic()
        if request.replaces_wrong_hit and self._found:
            with suppress(OSError):
                if writer := self._lookups.writer_of(chain.cuda, result_key(self._found.receipt)):
                    self._counters.add_to("writer", writer)
        if request.receipt:
            traits = Traits(round(1000 * request.result.seconds), request.result.is_zstd)
            uploads = not self._was_declined
            self._lookups.audit(chain.cuda, wrapper_key("receipts", request.key), request.result.size, traits)
            key = result_key(request.receipt)
            is_kept = chain.writer.store(
                key, self._connection.read, request.result.size, traits, uploads=uploads
            )
            if is_kept and uploads:
                for used in [*chain.receipts.store(request.key, request.receipt), key]:
                    chain.prefetcher.note_use(used)
        chain.note_compile(self._began or now, now)
        self._usage.missed(chain.cuda, "cacheclient")
        self._notebook.add(request.note, request.seconds)
        if self._shared:
            self._shared.is_stored = True
        self.close()
        self._connection.send(None)

    def _claim(self, request: requests.Claim) -> None:
        self._connection.send(self._shared and self._shared.claim(request.name, request.pid))

    def _await_claim(self, _: object) -> None:
        self._connection.send(self._shared and self._shared.wait())

    def _done(self, _: object) -> None:
        self.close()
        self._connection.send(None)

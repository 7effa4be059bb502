"""The agent's wiring."""

from __future__ import annotations

import hmac
import os
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from cacheclient.agent import folders, messages
from cacheclient.agent.account import Account
from cacheclient.agent.causes.history import History
from cacheclient.agent.causes.noted import Notebook
from cacheclient.agent.chains import Chain, Chains
from cacheclient.agent.counters import Counters
from cacheclient.agent.ending import Ending
from cacheclient.agent.fronts import storage_helper
from cacheclient.agent.fronts.launcher import Conversation
from cacheclient.agent.fronts.listeners import Listeners
from cacheclient.agent.fronts.stock import StockTools
from cacheclient.agent.fronts.vcpkg import Packages, packages_path
from cacheclient.agent.messages import Handover, Ready, Setup
from cacheclient.agent.reads.empty_chain import EmptyChain
from cacheclient.agent.reads.local_cache import LocalCache
from cacheclient.agent.reads.lookups import Lookups
from cacheclient.agent.reads.offline import Offline
from cacheclient.agent.reads.prefetch import Prefetcher
from cacheclient.agent.reads.reader import Reader
from cacheclient.agent.sharing.claims import Claims
from cacheclient.agent.sharing.waits import Waits
from cacheclient.agent.spool import Spool
from cacheclient.agent.threads import spawn
from cacheclient.agent.writes.uploads import Uploads
from cacheclient.agent.writes.usage import Usage
from cacheclient.agent.writes.writer import Writer
from cacheclient.context.installation import cache_home
from cacheclient.errors import ServerError
from cacheclient.link.framing import Connection, read_exactly
from cacheclient.server.session import TOO_OLD, Session

_STRANGER_TIMEOUT = 10


class Agent:
    def __init__(self, folder: Path, setup: Setup, leave: Callable[[], object]) -> None:
        """`leave` ends the process. No connection is accepted before `open`."""
        self._folder, self._setup, self._leave = folder, setup, leave
        self._earlier = earlier = setup.handover or Handover.first()
        self._options = options = setup.options._replace(read_only=setup.origin.read_only)
        self._is_bypassed = setup.handover is not None  # It may have been.
        self._last_call = time.monotonic()

        self._session = session = Session(options, setup.origin, setup.credentials)
        self._counters = counters = Counters(earlier.totals)
        self._account = Account(earlier.totals.lost, earlier.totals.saved)
        self._spool = Spool(str(folder / "spool"))
        self._lookups = Lookups(session, self._spool, counters, self._account)
        self._usage = Usage(
            session, lambda: self._uploads.queued(), is_counted=setup.is_counted and not options.write_only
        )
        self._uploads: Uploads = Uploads(
            session, self._spool, counters, self._lookups.breaker, self._usage, options
        )
        self._local = self._open_local_cache()
        self._offline = Offline(has_local_cache=self._local is not None)
        self._chains = Chains(self._make_chain)
        self._notebook = Notebook()
        self._waits = Waits(options.slots, self._make_claims) if options.share_work else None

        greeting = spawn(self._greet)
        for cuda in setup.scopes:
            self._chains[cuda].prefetcher.start()
        history = History(session, counters, self._notebook, self._uploads, options, setup)
        self.ending = Ending(
            setup,
            options,
            session,
            counters,
            self._account,
            self._lookups.breaker,
            self._chains,
            self._uploads,
            self._usage,
            history,
            self._waits,
            self._local,
            greeting,
        )
        self._tools = StockTools(self._chains[setup.scopes.host], self._lookups)
        self._listeners = Listeners(str(folder), earlier)
        self.ready = self._listen()

    @property
    def last_call(self) -> float:
        return max(self._last_call, self._tools.last_call)

    def open(self) -> None:
        self._listeners.open()

    def handover(self) -> Handover:
        totals = self._counters.totals()._replace(lost=self._account.lost, saved=self._account.saved)
        listeners = self._listeners
        return self._earlier._replace(ports=listeners.ports, sockets=listeners.sockets, totals=totals)

    def make_room(self) -> None:
        """Gives disk back to the build: first what was fetched ahead, which can be fetched again."""
        if shortage := self._spool.shortage():
            shortage -= sum(chain.prefetcher.give_back() for chain in self._chains)
            if shortage > 0:
                self._uploads.give_back(shortage)

    def mind_bypass(self) -> None:
        """Takes the cache out of the build's way while it can only cost time."""
        is_offline = self.ending.is_offline() and self._offline.compiles_plainly(time.monotonic())
        is_useless = is_offline or TOO_OLD in self._counters.errors
        if is_useless or self._is_bypassed:  # Each time, since the build's folder comes after the agent.
            self._is_bypassed = is_useless
            folders.set_bypass(self._folder, is_useless)

    def _open_local_cache(self) -> LocalCache | None:
        options = self._options
        if not options.local_size or options.write_only or options.run_only:
            return None
        local = LocalCache(cache_home(os.environ), self._setup.origin, options.local_size, self._spool)
        if local.was_unreachable(self._session.pool.name):
            self._lookups.presume_down(self._setup.scopes.job)
        return local

    def _make_chain(self, cuda: str) -> Chain:
        session, spool, counters, options = self._session, self._spool, self._counters, self._options
        budget = 0 if options.write_only else options.prefetch_size
        prefetcher = Prefetcher(session, spool, counters, cuda, self._setup.kind, budget)
        empty_chain = EmptyChain(session, spool, cuda, is_possible=not options.share_work)

        def on_write(key: str) -> None:
            empty_chain.note_write(key)
            prefetcher.take(key)

        def queued(key: str) -> Any:
            return self._uploads.pending((cuda, key))

        reader = Reader(
            cuda,
            self._local,
            queued,
            prefetcher,
            empty_chain,
            self._lookups,
            counters,
            reads_nothing=options.write_only,
        )
        writer = Writer(cuda, self._local, self._uploads, spool, counters, on_write)
        return Chain(cuda, reader, writer, prefetcher, self._usage, self._account, self._offline, counters)

    def _make_claims(self, cuda: str) -> Claims:
        return Claims(self._session, self._uploads, self._lookups.breaker, cuda)

    def _greet(self) -> None:
        cuda = self._setup.scopes.job
        try:
            self._session.scope_info(cuda)
        except ServerError as error:
            self._counters.fault(error.cause, error)
            if self._options.read_only and not error.status:
                self._lookups.presume_down(cuda)

    def _listen(self) -> Ready:
        setup, listeners = self._setup, self._listeners
        tools = self._tools
        packages = Packages(
            setup.scopes.job,
            self._lookups,
            self._uploads,
            self._counters,
            reads_nothing=self._options.write_only,
        )

        def serve_http(connection: socket.socket) -> None:
            from cacheclient.agent.fronts import stock_http  # Slow to import, and most jobs never need it.

            self._last_call = time.monotonic()
            stock_http.serve(connection, setup.secret, tools, packages)

        port = listeners.on_loopback("http", serve_http)
        address = listeners.in_folder("agent", self._serve) or listeners.on_loopback("agent", self._serve)
        positions = range(2 + bool(setup.origin.base) + 2 * bool(self._local))
        endpoints = [
            listeners.for_ccache(
                f"{tools.cuda}-{position}", partial(storage_helper.converse, tools, position)
            )
            for position in (positions if setup.storage_helper else ())
        ]
        return Ready(
            address,
            port,
            os.getpid(),
            urls=[f"http://127.0.0.1:{port}/{tools.cuda}/{position}" for position in positions],
            helpers=[endpoint for endpoint in endpoints if endpoint] if all(endpoints) else [],
            packages_url=f"http://127.0.0.1:{port}{packages_path(setup.secret)}",
        )

    def _serve(self, connected: socket.socket) -> None:
        """One connection to the private socket, from a launcher or from the wrapper."""
        connection, secret = Connection(connected), self._setup.secret.encode()
        launcher = Conversation(
            connection, self._chains, self._lookups, self._usage, self._notebook, self._waits, self._counters
        )
        handlers: dict[type, Callable[[Any], object]] = {
            **launcher.handlers,
            messages.Ping: lambda _: connection.send(None),
            messages.Check: lambda _: connection.send(self.ending.check()),
            messages.Finish: lambda request: connection.send(self.ending.finish(request)),
            messages.Exit: lambda _: self._leave(),
        }
        with connected, closing(launcher), suppress(OSError):  # The other side has gone.
            connected.settimeout(_STRANGER_TIMEOUT)
            if hmac.compare_digest(read_exactly(connection.read, len(secret)), secret):
                connected.settimeout(None)
                while True:
                    request = connection.receive()
                    self._last_call = time.monotonic()
                    handlers[type(request)](request)

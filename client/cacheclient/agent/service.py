"""The agent's wiring, and what it does at a job's end."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from cacheclient.agent import account, helper_front
from cacheclient.agent.channel import Channel, Shared
from cacheclient.agent.http_front import Control, HttpFront
from cacheclient.agent.listeners import Listeners
from cacheclient.agent.messages import (
    Addresses,
    Finish,
    Handover,
    JobReport,
    Setup,
    Status,
    Transfers,
    to_json,
)
from cacheclient.agent.threads import join_all, spawn
from cacheclient.errors import ServerError
from cacheclient.server.session import Session

_LAST_CHANCE = account.WHOLE_JOB - account.CEILING
_LONGEST_STALL = 3.0


class Agent:
    def __init__(self, folder: Path, setup: Setup, leave: Callable[[], object]) -> None:
        """`leave` ends the process. No connection is accepted before `open`."""
        options = setup.options._replace(read_only=setup.origin.read_only)
        self._earlier = setup.handover or Handover.first()
        self._session = Session(options, setup.origin, setup.credentials)
        self.shared = Shared(self._session, options, folder, setup, self._earlier.books)
        self._cuda = setup.cuda_versions[0]
        self._greetings = [spawn(self._greet, cuda) for cuda in setup.cuda_versions]
        self._channels = {cuda: Channel(self.shared, cuda) for cuda in setup.cuda_versions}
        control: Control = {
            "ping": lambda _: None,
            "check": lambda _: to_json(self._check()),
            "finish": lambda request: to_json(self.finish(Finish.decode(request))),
            "exit": lambda _: leave(),
        }
        self._listeners = Listeners(str(folder), self._earlier)
        self.port = self._listeners.on_loopback(HttpFront(setup.secret, self._channels, control).serve)
        ranks = 3 if setup.origin.base else 2
        self.addresses = {
            cuda: self._serve(channel, ranks, setup.storage_helper)
            for cuda, channel in self._channels.items()
        }

    def open(self) -> None:
        self._listeners.open()

    def handover(self) -> Handover:
        shared = self.shared
        books = shared.ledger.books()._replace(lost=shared.account.lost, saved=shared.account.saved)
        return self._earlier._replace(port=self.port, sockets=self._listeners.sockets, books=books)

    def make_room(self) -> None:
        """Gives disk back to the build: first what was fetched ahead, which can be fetched again."""
        if shortage := self.shared.spool.shortage():
            shortage -= sum(channel.prefetcher.give_back() for channel in self._channels.values())
            if shortage > 0:
                self.shared.uploads.give_back(shortage)

    def finish(self, request: Finish) -> Status:
        """Drains the queue, and tells the server about the job."""
        shared, started = self.shared, time.monotonic()
        affordable = max(account.WHOLE_JOB - shared.account.deficit, _LAST_CHANCE)
        is_down = shared.reads.breaker.is_open or (shared.ledger.errors and not self._session.scopes)
        stall_limit = _LAST_CHANCE if is_down else min(affordable, _LONGEST_STALL)
        for channel in self._channels.values():
            channel.prefetcher.stop()
        closing = [spawn(channel.save_list) for channel in self._channels.values()]
        closing += [spawn(channel.report_use) for channel in self._channels.values()]
        if request.report:
            closing.append(spawn(self._report_job, request.report))
        timeout = request.drain_timeout if request.insists else min(request.drain_timeout, affordable)
        self._drain(timeout, stall_limit, is_chosen=timeout == request.drain_timeout)
        if shared.uploads.unstored:
            closing += [spawn(channel.report_use) for channel in self._channels.values()]
        # Long uploads have shown that the server is there, and the last reports get their own moment.
        moment = 0 if shared.ledger.errors else min(time.monotonic() - started + _LAST_CHANCE, affordable)
        self._await(closing + self._greetings, started, max(stall_limit, moment))
        shared.account.charge(time.monotonic() - started)
        return self._status()

    def _drain(self, timeout: float, stall_limit: float, *, is_chosen: bool) -> None:
        ledger, name = self.shared.ledger, self._session.pool.name
        outcome = self.shared.uploads.drain(timeout, stall_limit, _LAST_CHANCE)
        if outcome == "stalled":
            ledger.fault("drain", f"uploads were given up: {name} stopped taking them")
        elif outcome == "timed out" and is_chosen:
            ledger.fault("drain", f"uploads were given up: {name} needed more time (--drain-timeout)")
        elif outcome == "timed out":
            ledger.slowness = (
                f"{name} is slow, and uploads were given up, since waiting for them would have cost this job "
                "more than its hits saved: give --drain-timeout to a job that should wait"
            )

    def _serve(self, channel: Channel, ranks: int, storage_helper: bool) -> Addresses:
        endpoints = [
            self._listeners.privately(f"{channel.cuda}-{rank}", partial(helper_front.converse, channel, rank))
            for rank in range(ranks)
            if storage_helper
        ]
        urls = [f"http://127.0.0.1:{self.port}/{channel.cuda}/{rank}" for rank in range(ranks)]
        helpers = [endpoint for endpoint in endpoints if endpoint]
        return Addresses(urls, helpers if len(helpers) == ranks else [])

    def _greet(self, cuda: str) -> None:
        try:
            self._session.scope_info(cuda)
        except ServerError as error:
            self.shared.ledger.fault(error.cause, error)

    def _check(self) -> Status:
        self._await(self._greetings, time.monotonic(), _LONGEST_STALL)
        return self._status()

    def _await(self, threads: list[threading.Thread], since: float, limit: float) -> None:
        if not join_all(threads, since + limit):
            text = f"{self._session.pool.name} did not answer within {limit:.1f} s"
            if self.shared.ledger.slowness and self._session.scopes:
                return  # The server is there, and only statistics are lost.
            self.shared.ledger.fault("timeout", text)

    def _report_job(self, report: JobReport) -> None:
        status = self._status()
        report = report._replace(
            errors=report.errors + sum(status.errors.values()), seconds_saved=status.seconds_saved
        )
        with suppress(ServerError):  # Only a line on the status page is lost.
            path = f"/api/v1/jobs/{self._session.address(self._cuda).prefix()}"
            self._session.call("POST", path, report._asdict())

    def _status(self) -> Status:
        ledger, scope = self.shared.ledger, self._session.scopes.get(self._cuda)
        return Status(
            ref=self._session.ref,
            chain=scope.chain if scope else [],
            errors=dict(ledger.errors),
            default_branch=scope.default_branch if scope else "",
            can_write=scope.can_write if scope else True,
            transfers=Transfers(*(ledger.counts[name] for name in Transfers._fields)),
            seconds_saved=self.shared.account.saved,
            seconds_lost=self.shared.account.lost,
            fault=ledger.first_fault,
            slowness=ledger.slowness,
            refusal=str(self._session.refusal or ""),
        )

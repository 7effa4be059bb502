"""The agent's wiring, and what it does at a job's end."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from cacheclient.agent import helper_front
from cacheclient.agent.channel import Channel, Shared
from cacheclient.agent.http_front import Control, HttpFront
from cacheclient.agent.listeners import listen_on_loopback, listen_privately
from cacheclient.agent.messages import (
    Addresses,
    Finish,
    JobReport,
    Setup,
    Status,
    Transfers,
    to_json,
)
from cacheclient.agent.threads import join_all, spawn
from cacheclient.errors import ServerError
from cacheclient.server.session import Session

# With the breaker's budget, this keeps what an outage costs a job under 5 s.
_LAST_CHANCE = 0.75


class Agent:
    def __init__(self, folder: Path, setup: Setup, leave: Callable[[], object]) -> None:
        """`leave` ends the process."""
        options = setup.options._replace(read_only=setup.origin.read_only)
        self._session = Session(options, setup.origin, setup.credentials)
        self.shared = Shared(self._session, options, str(folder / "spool"), setup.tool, setup.kind)
        self._cuda = setup.cuda_versions[0]
        self._greetings = [spawn(self._greet, cuda) for cuda in setup.cuda_versions]
        self._channels = {cuda: Channel(self.shared, cuda) for cuda in setup.cuda_versions}
        control: Control = {
            "ping": lambda _: None,
            "check": lambda _: to_json(self._check()),
            "finish": lambda request: to_json(self.finish(Finish.decode(request))),
            "exit": lambda _: leave(),
        }
        self.port = listen_on_loopback(HttpFront(setup.secret, self._channels, control).serve)
        ranks = 3 if setup.origin.base else 2
        helper_folder = str(folder) if setup.storage_helper else None
        self.addresses = {
            cuda: self._serve(channel, ranks, helper_folder) for cuda, channel in self._channels.items()
        }

    def finish(self, request: Finish) -> Status:
        """Drains the queue, and tells the server about the job."""
        shared, started = self.shared, time.monotonic()
        breaker = shared.reads.breaker
        is_down = breaker.is_open or (shared.ledger.errors and not self._session.scopes)
        wait_limit = _LAST_CHANCE if is_down else max(breaker.left, _LAST_CHANCE)
        closing = [spawn(channel.save_list) for channel in self._channels.values()]
        closing += [spawn(channel.report_use) for channel in self._channels.values()]
        if request.report:
            closing.append(spawn(self._report_job, request.report))
        shared.uploads.drain(request.drain_timeout, wait_limit, _LAST_CHANCE)
        if shared.uploads.unstored:
            closing += [spawn(channel.report_use) for channel in self._channels.values()]
        # Long uploads have shown that the server is there, and the last reports get their own moment.
        ended = started if shared.ledger.errors else time.monotonic()
        self._await(closing + self._greetings, ended, wait_limit)
        return self._status()

    def _serve(self, channel: Channel, ranks: int, helper_folder: str | None) -> Addresses:
        endpoints = [
            listen_privately(
                helper_folder, f"{channel.cuda}-{rank}", partial(helper_front.converse, channel, rank)
            )
            for rank in range(ranks)
            if helper_folder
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
        self._await(self._greetings, time.monotonic(), self.shared.reads.breaker.left)
        return self._status()

    def _await(self, threads: list[threading.Thread], since: float, wait_limit: float) -> None:
        if not join_all(threads, since + wait_limit):
            self.shared.ledger.fault(
                "timeout", f"{self._session.pool.name} did not answer within {wait_limit:.1f} s"
            )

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
            seconds_saved=ledger.counts["saved_ms"] / 1000,
            seconds_lost=self.shared.reads.breaker.lost,
            fault=ledger.first_fault,
            refusal=str(self._session.refusal or ""),
        )

"""The agent's wiring, and what it does at a job's end."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

from cacheclient.agent import account, folders, helper_front, verified
from cacheclient.agent.causes.history import History
from cacheclient.agent.channel import Channel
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
from cacheclient.agent.packages import Packages
from cacheclient.agent.shared import Shared
from cacheclient.agent.threads import join_all, spawn
from cacheclient.agent.turns import Turns
from cacheclient.errors import ServerError
from cacheserver.protocol.batch import JOB_HEADER

_LAST_CHANCE = account.WHOLE_JOB - account.CEILING
_LONGEST_STALL = 3.0
_GLANCE = 0.2


class Agent:
    def __init__(self, folder: Path, setup: Setup, leave: Callable[[], object]) -> None:
        """`leave` ends the process. No connection is accepted before `open`."""
        self._earlier = setup.handover or Handover.first()
        self.shared = shared = Shared(folder, setup, self._earlier.books)
        self._folder, self._session, self._cuda = folder, shared.session, setup.cuda_versions[0]
        self._is_bypassed = shared.options.read_only and setup.handover is not None  # It may have been.
        self._page = ""
        if shared.local and shared.local.was_unreachable(shared.session.pool.name):
            shared.reads.presume_down(self._cuda)
        self._greetings = [spawn(self._greet, cuda) for cuda in setup.cuda_versions]
        self._channels = {cuda: Channel(self.shared, cuda) for cuda in setup.cuda_versions}
        self._channels[self._cuda].former = self._channels.get(setup.former_cuda)
        for cuda, channel in self._channels.items():
            if cuda != setup.former_cuda:
                channel.start_prefetch()
        self._history = History(shared, self._cuda, setup.origin.job_name, setup.tool_version)
        control: Control = {
            "ping": lambda _: None,
            "check": lambda _: to_json(self._check()),
            "finish": lambda request: to_json(self.finish(Finish.decode(request))),
            "exit": lambda _: leave(),
        }
        self._listeners = Listeners(str(folder), self._earlier)
        self._turns = Turns(shared, setup.cuda_versions) if shared.options.share_work else None
        front = HttpFront(setup.secret, self._channels, Packages(shared, self._cuda), control, self._turns)
        self.port = self._listeners.on_loopback(front.serve)
        self.packages_url = f"http://127.0.0.1:{self.port}{front.packages_path}"
        ranks = 2 + bool(setup.origin.base) + bool(shared.local)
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

    def mind_bypass(self) -> None:
        """Takes the cache out of the build's way while it can only cost time."""
        shared = self.shared
        is_useless = self._is_offline() and shared.offline.compiles_plainly(time.monotonic())
        if (
            is_useless or self._is_bypassed
        ):  # Again each time, since the build's folder comes after the agent.
            self._is_bypassed = is_useless
            folders.set_bypass(self._folder, is_useless)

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
        self._history.conclude(self._folder / "build", 0 if is_down else _LAST_CHANCE)
        closing.append(spawn(self._history.save))
        explaining = time.monotonic() - started
        shared.account.charge(explaining)
        started, affordable = started + explaining, max(affordable - explaining, _LAST_CHANCE)
        if request.report:
            closing.append(spawn(self._report_job, request.report))
        # A package takes minutes to build, and a job that only builds packages saves nothing to pay with.
        insists = request.insists or shared.uploads.has_packages()
        timeout = request.drain_timeout if insists else min(request.drain_timeout, affordable)
        self._drain(timeout, stall_limit, is_chosen=timeout == request.drain_timeout)
        if self._turns:
            closing.append(spawn(self._turns.finish))
        if shared.uploads.unstored:
            closing += [spawn(channel.report_use) for channel in self._channels.values()]
        # Long uploads have shown that the server is there, and the last reports get their own moment.
        moment = 0 if shared.ledger.errors else min(time.monotonic() - started + _LAST_CHANCE, affordable)
        self._await(
            closing + self._greetings, started, _GLANCE if self._is_offline() else max(stall_limit, moment)
        )
        shared.account.charge(time.monotonic() - started)
        if shared.local:
            shared.local.note_server(self._session.pool.name, is_reachable=bool(self._session.scopes))
            shared.local.trim()
        return self._status()

    def _is_offline(self) -> bool:
        return (
            self.shared.options.read_only and self.shared.reads.breaker.is_open and not self._session.scopes
        )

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
            if self.shared.options.read_only and not error.status:
                self.shared.reads.presume_down(cuda)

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
            errors=report.errors + sum(status.errors.values()),
            seconds_saved=status.seconds_saved,
            write_only=self.shared.options.write_only,
            costliest=self._history.costliest,
            bases=status.chain[1:],
            causes=[cause._replace(subject=cause.subject or cause.text) for cause in status.causes[:20]],
        )
        if status.sharing:
            report = report._replace(
                shared=status.sharing.compiles, seconds_waited=status.sharing.seconds_waited
            )
        if self._cuda != "cpu" and (host := self._channels.get("cpu")):
            report = report._replace(
                host_hits=min(host.results_hit, report.hits),
                host_misses=min(host.results_made, report.misses),
                host_seconds_saved=min(host.saved_ms / 1000, report.seconds_saved),
            )
        with suppress(ServerError):  # Only a line on the status page is lost.
            path = f"/api/v1/jobs/{self._session.address(self._cuda).prefix()}"
            content, headers = json.dumps(to_json(report)).encode(), {"Content-Type": "application/json"}
            with self._session.request("POST", path, content, headers) as response:
                if job_id := response.getheader(JOB_HEADER):
                    self._page = f"{self.shared.options.server}/?job={quote(job_id)}"

    def _status(self) -> Status:
        ledger, scope = self.shared.ledger, self._session.scopes.get(self._cuda)
        return Status(
            ref=self._session.ref,
            chain=scope.chain if scope else [],
            errors=dict(ledger.errors),
            wrong_writers=verified.writers(ledger),
            default_branch=scope.default_branch if scope else "",
            can_write=scope.can_write if scope else True,
            transfers=Transfers(*(ledger.counts[name] for name in Transfers._fields)),
            seconds_saved=ledger.counts["saved_ms"] / 1000,
            seconds_lost=self.shared.account.lost,
            packages_restored=ledger.counts["packages_restored"],
            packages_missed=ledger.counts["packages_missed"],
            fault=ledger.first_fault,
            slowness=ledger.slowness,
            causes=self._history.causes,
            accident=self._history.accident,
            page=self._page,
            sharing=self._turns.figures() if self._turns else None,
            refusal=str(self._session.refusal or ""),
        )

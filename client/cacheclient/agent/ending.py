"""What the agent does when its job is over: it drains the queue, and tells the server and the wrapper."""

from __future__ import annotations

import json
import threading
import time
from contextlib import suppress
from urllib.parse import quote

from cacheclient.agent import account
from cacheclient.agent.account import Account
from cacheclient.agent.breaker import Breaker
from cacheclient.agent.causes.history import History
from cacheclient.agent.chains import Chains
from cacheclient.agent.counters import Counters
from cacheclient.agent.messages import Finish, JobReport, Setup, Sharing, Status, Transfers
from cacheclient.agent.reads.local_cache import LocalCache
from cacheclient.agent.sharing.waits import Waits
from cacheclient.agent.threads import join_all, spawn
from cacheclient.agent.writes.uploads import Uploads
from cacheclient.agent.writes.usage import Usage
from cacheclient.context.options import Options
from cacheclient.errors import ServerError
from cacheclient.server.session import Session
from cacheserver.protocol.batch import JOB_HEADER

_LAST_CHANCE = account.WHOLE_JOB - account.CEILING  # What even a job that has lost time may still spend.
_LONGEST_STALL = 3.0
_OFFLINE_WAIT = 0.2


class Ending:
    def __init__(
        self,
        setup: Setup,
        options: Options,
        session: Session,
        counters: Counters,
        time_account: Account,
        breaker: Breaker,
        chains: Chains,
        uploads: Uploads,
        usage: Usage,
        history: History,
        waits: Waits | None,
        local: LocalCache | None,
        greeting: threading.Thread,
    ) -> None:
        self._setup, self._options, self._session, self._counters = setup, options, session, counters
        self._account, self._breaker, self._chains, self._uploads = time_account, breaker, chains, uploads
        self._usage, self._history, self._waits, self._local = usage, history, waits, local
        self._greeting = greeting
        self._page = ""

    def is_offline(self) -> bool:
        """Whether the job only reads, and has never reached its server."""
        return self._options.read_only and self._breaker.is_open and not self._session.scopes

    def check(self) -> Status:
        self._await([self._greeting], time.monotonic(), _LONGEST_STALL)
        return self._status()

    def finish(self, request: Finish) -> Status:
        is_down = self._breaker.is_open or bool(self._counters.errors and not self._session.scopes)
        stall_limit = _LAST_CHANCE if is_down else min(self._affordable(), _LONGEST_STALL)
        closing = [self._greeting, spawn(self._usage.report)]
        for chain in self._chains:
            chain.prefetcher.stop()
            if not self._options.read_only:
                closing.append(spawn(chain.prefetcher.save))

        started = time.monotonic()
        self._history.conclude(0 if is_down else _LAST_CHANCE)
        self._account.charge(time.monotonic() - started)
        closing.append(spawn(self._history.save))
        if request.report and self._setup.is_counted:
            closing.append(spawn(self._report_job, request.report))

        started, affordable = time.monotonic(), self._affordable()
        self._drain(request, affordable, stall_limit)
        if self._waits:
            closing.append(spawn(self._waits.finish))
        closing.append(spawn(self._usage.report))  # For what had to be uploaded first, or was given up.
        if self.is_offline():
            limit = _OFFLINE_WAIT
        elif self._counters.errors:
            limit = stall_limit
        else:  # Long uploads have shown that the server is there, and the last reports get their own moment.
            limit = max(stall_limit, min(time.monotonic() - started + _LAST_CHANCE, affordable))
        self._await(closing, started, limit)
        self._account.charge(time.monotonic() - started)
        if self._local:
            self._local.note_server(self._session.pool.name, is_reachable=bool(self._session.scopes))
            self._local.trim()
        return self._status()

    def _affordable(self) -> float:
        return max(account.WHOLE_JOB - self._account.deficit, _LAST_CHANCE)

    def _drain(self, request: Finish, affordable: float, stall_limit: float) -> None:
        # A package takes minutes to build, and a job that only builds packages saves nothing to pay with.
        insists = request.insists or self._uploads.has_packages()
        timeout = request.drain_timeout if insists else min(request.drain_timeout, affordable)
        outcome, name = self._uploads.drain(timeout, stall_limit, _LAST_CHANCE), self._session.pool.name
        if outcome == "stalled":
            self._counters.fault("drain", f"uploads were given up: {name} stopped taking them")
        elif outcome == "timed out" and timeout == request.drain_timeout:
            self._counters.fault("drain", f"uploads were given up: {name} needed more time (--drain-timeout)")
        elif outcome == "timed out":
            self._counters.slowness = (
                f"{name} is slow, and uploads were given up, since waiting for them would have cost this job "
                "more than its hits saved: give --drain-timeout to a job that should wait"
            )

    def _await(self, threads: list[threading.Thread], since: float, limit: float) -> None:
        is_only_slow = self._counters.slowness and self._session.scopes  # Then only statistics are lost.
        if not join_all(threads, since + limit) and not is_only_slow:
            self._counters.fault("timeout", f"{self._session.pool.name} did not answer within {limit:.1f} s")

    def _report_job(self, report: JobReport) -> None:
        status, counters = self._status(), self._counters
        report = report._replace(
            errors=report.errors + sum(status.errors.values()),
            seconds_saved=status.seconds_saved,
            write_only=self._options.write_only,
            costliest=self._history.costliest,
            bases=status.chain[1:],
            causes=[cause._replace(subject=cause.subject or cause.text) for cause in status.causes[:20]],
        )
        if sharing := status.sharing:
            report = report._replace(shared=sharing.compiles, seconds_waited=sharing.seconds_waited)
        if status.cuda != "cpu":
            report = report._replace(
                host_hits=counters.members("hits")["cpu"],
                host_misses=counters.members("misses")["cpu"],
                host_seconds_saved=counters.members("saved_ms")["cpu"] / 1000,
            )
        with suppress(ServerError):  # Only a line on the status page is lost.
            path = f"/api/v1/jobs/{self._session.address(status.cuda).prefix()}"
            content, headers = json.dumps(report.as_json()).encode(), {"Content-Type": "application/json"}
            with self._session.request("POST", path, content, headers) as response:
                if job_id := response.getheader(JOB_HEADER):
                    self._page = f"{self._options.server}/?job={quote(job_id)}"

    def _cuda(self) -> str:
        """That of the nvcc that compiled most, if it is another than the job expected."""
        scopes, counters = self._setup.scopes, self._counters
        compiles = counters.members("hits") + counters.members("misses")
        by_nvcc = [cuda for cuda, _ in compiles.most_common() if cuda != scopes.host]
        return by_nvcc[0] if by_nvcc else scopes.job

    def _status(self) -> Status:
        counters, scope = self._counters, self._session.scopes.get(self._setup.scopes.job)
        sharing = None
        if waits := self._waits:
            compiles = counters.counts["shared_compiles"]
            sharing = Sharing(compiles, round(waits.seconds_waited, 3), waits.slots, waits.most_calls)
        return Status(
            ref=self._session.ref,
            cuda=self._cuda(),
            chain=scope.chain if scope else [],
            errors=dict(counters.errors),
            wrong_writers=sorted(counters.members("writer")),
            default_branch=scope.default_branch if scope else "",
            can_write=scope.can_write if scope else True,
            transfers=Transfers(*(counters.counts[name] for name in Transfers._fields)),
            seconds_saved=sum(counters.members("saved_ms").values()) / 1000,
            seconds_lost=self._account.lost,
            packages_restored=counters.counts["packages_restored"],
            packages_missed=counters.counts["packages_missed"],
            fault=str(self._session.too_old or counters.first_fault),
            slowness=counters.slowness,
            causes=self._history.causes,
            accident=self._history.accident,
            page=self._page,
            sharing=sharing,
            refusal=str(self._session.refusal or ""),
        )

"""The agent's wiring, and what it does at a job's end."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from cacheclient.agent import helper_front
from cacheclient.agent.channel import Channel, Parts
from cacheclient.agent.http_front import Control, HttpFront
from cacheclient.agent.listeners import listen_on_loopback, listen_privately
from cacheclient.agent.threads import join_all, spawn
from cacheclient.context.options import Options
from cacheclient.context.origin import Origin
from cacheclient.errors import ServerError
from cacheclient.server.credentials import Credentials
from cacheclient.server.session import Session

# With the breaker's budget, this keeps what an outage costs a job under 5 s.
_LAST_CHANCE = 0.75


class Agent:
    def __init__(self, setup: dict[str, Any], leave: Callable[[], object]) -> None:
        """`setup` comes from `cacheclient.job`, and `leave` ends the process."""
        origin = Origin(**setup["origin"])
        options = Options(**setup["options"])._replace(read_only=origin.read_only)
        self._session = Session(options, origin, Credentials(**setup["credentials"]))
        spool = os.path.join(setup["folder"], "spool")
        self.parts = Parts(self._session, options, spool, setup["tool"], setup["kind"])
        self._cuda = setup["scopes"][0]
        self._greetings = [spawn(self._greet, cuda) for cuda in setup["scopes"]]
        self._channels = {cuda: Channel(self.parts, cuda) for cuda in setup["scopes"]}
        control: Control = {
            "ping": lambda _: None,
            "check": self._check,
            "finish": self.finish,
            "exit": lambda _: leave(),
        }
        self.port = listen_on_loopback(HttpFront(setup["secret"], self._channels, control).serve)
        self.remotes = {
            cuda: self._serve(channel, ranks=3 if origin.base else 2, helper_folder=setup["helper_folder"])
            for cuda, channel in self._channels.items()
        }

    def finish(self, request: dict[str, Any]) -> dict[str, Any]:
        """Drains the queue, tells the server about the job, and gives the agent's part of the summary."""
        parts, started = self.parts, time.monotonic()
        breaker = parts.lookups.breaker
        is_down = breaker.is_open or (parts.ledger.errors and not self._session.terms)
        patience = _LAST_CHANCE if is_down else max(breaker.left, _LAST_CHANCE)
        closing = [spawn(channel.save_list) for channel in self._channels.values()]
        closing += [spawn(channel.report_use) for channel in self._channels.values()]
        if job := request.get("job"):
            closing.append(spawn(self._report_job, job))
        parts.uploads.drain(request["timeout"], patience, _LAST_CHANCE)
        if parts.uploads.unstored:
            closing += [spawn(channel.report_use) for channel in self._channels.values()]
        # Long uploads have shown that the server is there, and the last reports get their own moment.
        ended = started if parts.ledger.errors else time.monotonic()
        self._await(closing + self._greetings, ended, patience)
        return self._state()

    def _serve(self, channel: Channel, ranks: int, helper_folder: str | None) -> dict[str, list[str]]:
        endpoints = [
            listen_privately(
                helper_folder, f"{channel.cuda}-{rank}", partial(helper_front.converse, channel, rank)
            )
            for rank in range(ranks)
            if helper_folder
        ]
        return {
            "urls": [f"http://127.0.0.1:{self.port}/{channel.cuda}/{rank}" for rank in range(ranks)],
            "helpers": [] if None in endpoints else list(filter(None, endpoints)),
        }

    def _greet(self, cuda: str) -> None:
        try:
            self._session.fetch_terms(cuda)
        except ServerError as error:
            self.parts.ledger.fault(error.cause, error)

    def _check(self, _request: object) -> dict[str, Any]:
        self._await(self._greetings, time.monotonic(), self.parts.lookups.breaker.left)
        return self._state()

    def _await(self, threads: list[threading.Thread], since: float, patience: float) -> None:
        if not join_all(threads, since + patience):
            self.parts.ledger.fault(
                "timeout", f"{self._session.link.name} did not answer within {patience:.1f} s"
            )

    def _report_job(self, job: dict[str, Any]) -> None:
        ledger = self.parts.ledger
        job["errors"] += ledger.errors.total()
        job["seconds_saved"] = ledger.counts["saved_ms"] / 1000
        with suppress(ServerError):  # Only a line on the status page is lost.
            self._session.call("POST", f"/api/v1/jobs/{self._session.address(self._cuda).prefix()}", job)

    def _state(self) -> dict[str, Any]:
        ledger, terms = self.parts.ledger, self._session.terms.get(self._cuda)
        return {
            "ref": self._session.ref,
            "terms": terms and terms._asdict(),
            "counts": dict(ledger.counts),
            "errors": dict(ledger.errors),
            "fault": ledger.first_fault,
            "refusal": str(self._session.refusal or ""),
            "seconds_lost": self.parts.lookups.breaker.lost,
        }

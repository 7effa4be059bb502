"""A job's standing with the server: its token, its address, and what it may do there. Thread-safe."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPResponse
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from cacheclient.context.options import Options
from cacheclient.context.origin import Origin
from cacheclient.errors import ServerError
from cacheclient.server.backoff import Backoff
from cacheclient.server.connections import ConnectionPool, Content, bearer
from cacheclient.server.credentials import Credentials
from cacheserver.protocol.claims import AFFINITY_HEADER
from cacheserver.protocol.scopes import Address, Scope, run_ref

TIMEOUT = 5.0
TOO_OLD = "old_server"  # The cause of the fault of a server that lacks the launcher's keys.
_OLDEST_SERVER = (0, 2)
_RENEW_BEFORE = 120  # Seconds before an exchanged token expires.
_RENEW_AT_MOST_EVERY = 10


class ScopeInfo(NamedTuple):
    """What the server says about a scope."""

    version: str
    chain: list[str]
    default_branch: str
    can_write: bool
    max_entry_size: int
    empty: list[bool]


class Session:
    def __init__(self, options: Options, origin: Origin, credentials: Credentials) -> None:
        self.pool = ConnectionPool(options.server or "", options.ca_file)
        if options.share_work:
            self.pool.headers[AFFINITY_HEADER] = origin.project
        self.ref = origin.ref
        self.scopes: dict[str, ScopeInfo] = {}  # By CUDA version, once fetched.
        self.refusal: ServerError | None = None  # Why the OIDC token bought nothing.
        self.too_old: ServerError | None = None
        self._options, self._origin, self._credentials = options, origin, credentials
        self._token = credentials.token
        self._uses_oidc = not self._token and bool(credentials.id_token or credentials.github_url)
        self._exchanged_at = self._renew_at = self._expires_at = 0.0
        self._failure: ServerError | None = None  # Of the latest exchange.
        self._backoff = Backoff(0.5, 15)
        self._exchanging = threading.Lock()

    def address(self, cuda: str) -> Address:
        self.token()  # The exchange can change the ref.
        project, run_id = self._origin.project, self._origin.run_id
        if run_id:
            return Address(Scope(project, cuda, run_ref(run_id, self.ref)))
        return Address(Scope(project, cuda, self.ref), self._origin.base)

    def token(self) -> str:
        """While an exchanged token lasts, no request waits for its renewal, or fails with it."""
        if not self._uses_oidc:
            return self._token
        if time.time() < self._expires_at:
            if time.time() >= self._renew_at and not self._exchanging.locked():
                threading.Thread(target=self._renew, daemon=True).start()
            return self._token
        self._renew()
        if failure := self._failure:
            raise ServerError(str(failure), failure.cause, failure.status)
        return self._token

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        content: Content = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> Iterator[HTTPResponse]:
        all_headers = {**bearer(self.token()), **(headers or {})}
        with self._renewing(), self.pool.request(method, path, content, all_headers, timeout) as response:
            yield response

    def call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        token = self.token()
        with self._renewing():
            return self.pool.call(method, path, body, token, TIMEOUT)

    def scope_info(self, cuda: str) -> ScopeInfo:
        if cuda not in self.scopes:
            reply = self.call("GET", f"/api/v1/scope/{self.address(cuda).prefix()}")
            if not reply.keys() >= set(ScopeInfo._fields):
                raise self.pool.bad_reply()
            if tuple(map(int, re.findall("[0-9]+", str(reply["version"]))[:2])) < _OLDEST_SERVER:
                text = f"{self.pool.name} is cacheserver {reply['version']}, which cannot keep this wrapper's"
                self.too_old = ServerError(f"{text} entries: upgrade the servers first", TOO_OLD, 400)
                raise self.too_old
            self.scopes[cuda] = ScopeInfo(*(reply[name] for name in ScopeInfo._fields))
        return self.scopes[cuda]

    @contextmanager
    def _renewing(self) -> Iterator[None]:
        try:
            yield
        except ServerError as error:
            if error.status == 401:
                self._renew_at = min(self._renew_at, self._exchanged_at + _RENEW_AT_MOST_EVERY)
                if self.refusal:
                    raise self.refusal from None
            raise

    def _renew(self) -> None:
        with self._exchanging:
            if time.time() < self._renew_at:
                return
            try:
                self._exchange()
            except ServerError as error:
                self._failure, self._renew_at = error, time.time() + self._backoff.next_pause()
            else:
                self._failure = None
                self._backoff.reset()

    def _exchange(self) -> None:
        """Raises what is worth trying again. After a refusal the job goes on, as anonymous read may do."""
        body = {"project": self._origin.project, "id_token": self._credentials.id_token or self._ask_github()}
        try:
            reply = self.pool.call("POST", "/api/v1/tokens/exchange", body, None, TIMEOUT)
        except ServerError as error:
            if error.status not in (400, 401, 403, 404):
                raise
            if error.status != 404:  # 404: the server has no tokens.
                self.refusal = ServerError(f"the OIDC token was refused: {error}", error.cause, error.status)
            self._exchanged_at, self._renew_at = time.time(), float("inf")
            return
        if not reply.keys() >= {"token", "expires_at", "write"}:
            raise self.pool.bad_reply()
        self._token, self._exchanged_at, self.refusal = reply["token"], time.time(), None
        self._renew_at = max(reply["expires_at"] - _RENEW_BEFORE, time.time() + _RENEW_AT_MOST_EVERY)
        # GitLab's token has no merge request number, so the server names such a job's ref itself.
        for granted in reply["write"][:1]:
            if all(ref.startswith("refs/merge-requests/") for ref in (granted, self.ref)):
                self.ref = granted
        self._expires_at = reply["expires_at"]  # Last: from here on other threads do not wait for the ref.

    def _ask_github(self) -> str:
        url = urlsplit(self._credentials.github_url)
        path = f"{url.path}?{url.query}&audience={quote(self._options.audience, safe='')}"
        github = ConnectionPool(f"{url.scheme}://{url.netloc}", self._options.ca_file)
        try:
            return str(github.call("GET", path, None, self._credentials.github_token, TIMEOUT).get("value"))
        except ServerError as error:
            raise ServerError(f"GitHub gave no OIDC token: {error}", "oidc") from None

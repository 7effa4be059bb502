"""Kept-alive HTTP and HTTPS connections to one server, through the environment's proxy. Thread-safe."""

from __future__ import annotations

import base64
import http.client
import json
import os
import socket
import ssl
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Callable, Iterable, Union
from urllib.parse import SplitResult, unquote, urlsplit

from cacheclient.errors import ServerError
from cacheserver import __version__
from cacheserver.protocol.hosts import is_loopback
from cacheserver.protocol.text import without_prefix
from cacheserver.protocol.tls import client_context

Content = Union[bytes, Callable[[], Iterable[bytes]], None]
"""A function gives the chunks anew for each attempt, and needs a Content-Length header."""

_MAX_JSON_BYTES = 1 << 20
_UNKNOWN_AUTHORITY = (2, 7, 18, 19, 20, 21)  # OpenSSL's codes. No CA mends a wrong name or an expired date.


class ConnectionPool:
    def __init__(self, url: str, ca_file: str | None = None) -> None:
        self._url = urlsplit(url)
        self._ca_file = ca_file
        self._proxy = _find_proxy(self._url)
        self.headers: dict[str, str] = {}  # For every request.
        self._idle: list[http.client.HTTPConnection] = []
        self.name = f"{self._url.scheme}://{self._url.netloc}"
        if self._proxy:
            self.name += f" (through the proxy {self._proxy.hostname})"

    @contextmanager
    def request(
        self, method: str, path: str, content: Content, headers: Mapping[str, str], timeout: float
    ) -> Iterator[http.client.HTTPResponse]:
        """Gives a 2xx reply. Any other, and any failure while it is read, is a ServerError.

        `timeout` bounds each silence, not the whole exchange.
        """
        connection = None
        try:
            connection, response = self._send(method, path, content, headers, timeout)
            if response.status >= 300:
                raise self._refusal(response, headers.get("Authorization", ""))
            yield response
            response.read(4096)
            if response.isclosed() and connection.sock:
                self._idle.append(connection)
                connection = None
        except socket.timeout:
            raise ServerError(f"{self.name} did not answer within {timeout:.1f} s", "timeout") from None
        except ssl.SSLCertVerificationError as error:
            raise self._distrust(error) from None
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or repr(error)
            raise ServerError(f"the connection to {self.name} failed: {reason}", "connection") from None
        finally:
            if connection:
                connection.close()

    def call(self, method: str, path: str, body: object, token: str | None, timeout: float) -> dict[str, Any]:
        """JSON in, a JSON object out."""
        content = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **bearer(token)}
        with self.request(method, path, content, headers, timeout) as response:
            if response.status == 204:
                return {}
            with suppress(ValueError):
                if isinstance(reply := json.loads(response.read(_MAX_JSON_BYTES)), dict):
                    return reply
        raise self.bad_reply()

    def bad_reply(self) -> ServerError:
        return ServerError(f"{self.name} gave a reply that is not in the expected form", "bad_reply")

    def _send(
        self, method: str, path: str, content: Content, headers: Mapping[str, str], timeout: float
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        target = self._url.path + path
        headers = {"User-Agent": f"cacheclient/{__version__}", **self.headers, **headers}
        if self._proxy and self._url.scheme == "http":
            target = f"http://{self._url.netloc}{target}"
            headers.update(_proxy_headers(self._proxy))
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = self._connect(timeout), False
            try:
                connection.sock.settimeout(timeout)
                # A server that refuses an upload may close early. Its reply still says why.
                with suppress(ConnectionError):
                    connection.request(method, target, content() if callable(content) else content, headers)
                return connection, connection.getresponse()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                if not reused or isinstance(error, socket.timeout):  # Else the server closed it while idle.
                    raise

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        peer = self._proxy or self._url
        host, port = peer.hostname or "", peer.port or (443 if peer.scheme == "https" else 80)
        connection: http.client.HTTPConnection
        if self._url.scheme == "http":
            connection = http.client.HTTPConnection(host, port, timeout)
        else:
            connection = http.client.HTTPSConnection(host, port, timeout=timeout, context=self._tls)
            if self._proxy:
                connection.set_tunnel(self._url.hostname or "", self._url.port or 443, _proxy_headers(peer))
        connection.connect()
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            return client_context(self._ca_file)
        except ValueError as error:
            raise ServerError(f"--ca-file: {error}", "tls") from None

    def _distrust(self, error: ssl.SSLCertVerificationError) -> ServerError:
        text = f"the certificate of {self.name} is not trusted ({error.verify_message})"
        if error.verify_code in _UNKNOWN_AUTHORITY:
            text += (
                f": {self._ca_file} does not hold its CA" if self._ca_file else ": give its CA with --ca-file"
            )
        return ServerError(text, "tls")

    def _refusal(self, response: http.client.HTTPResponse, authorization: str) -> ServerError:
        text = response.getheader("Location") or response.read(4096).decode(errors="replace")
        if token := without_prefix(authorization, "Bearer "):
            text = text.replace(token, "<token>")  # Some proxies echo the request.
        text = " ".join(text.split())[:300] or response.reason
        status = response.status
        return ServerError(f"{self.name} answered {status}: {text}", f"http_{status}", status)


def bearer(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


def _find_proxy(url: SplitResult) -> SplitResult | None:
    named = any(name.lower().endswith("_proxy") for name in os.environ)
    if is_loopback(url.geturl()) or (sys.platform == "linux" and not named):
        return None
    from urllib.request import getproxies, proxy_bypass  # Slow to import, and seldom needed.

    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": "Basic " + base64.b64encode(login.encode()).decode()}

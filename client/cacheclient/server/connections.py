"""Kept-alive HTTP and HTTPS connections to one server, through the environment's proxy. Thread-safe."""

import base64
import http.client
import json
import os
import ssl
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from cacheclient.errors import ServerError
from cacheserver import __version__
from cacheserver.protocol.hosts import is_loopback

Content = bytes | Callable[[], Iterable[bytes]] | None
"""A function gives the chunks anew for each attempt, and needs a Content-Length header."""

_MAX_JSON_BYTES = 1 << 20


class ConnectionPool:
    def __init__(self, url: str, ca_file: str | None = None) -> None:
        self._url = urlsplit(url)
        self._ca_file = ca_file
        self._proxy = _find_proxy(self._url)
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
        except TimeoutError:
            raise ServerError(f"{self.name} did not answer within {timeout:.1f} s", "timeout") from None
        except ssl.SSLCertVerificationError as error:
            raise ServerError(
                f"the certificate of {self.name} is not trusted ({error.verify_message}): "
                "give its CA with --ca-file",
                "tls",
            ) from None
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
        headers = {"User-Agent": f"cacheclient/{__version__}", **headers}
        if self._proxy and self._url.scheme == "http":
            target = f"http://{self._url.netloc}{target}"
            headers |= _proxy_headers(self._proxy)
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
                if not reused or isinstance(error, TimeoutError):  # Else the server closed it while idle.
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
        context = ssl.create_default_context()
        if self._ca_file:
            try:
                context.load_verify_locations(self._ca_file)
            except OSError as error:
                raise ServerError(f"--ca-file {self._ca_file}: {error.strerror}", "tls") from None
        return context

    def _refusal(self, response: http.client.HTTPResponse, authorization: str) -> ServerError:
        text = response.getheader("Location") or response.read(4096).decode(errors="replace")
        if token := authorization.removeprefix("Bearer "):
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

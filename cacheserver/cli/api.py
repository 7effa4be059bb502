"""Calls a running server's API, for the commands that need one."""

import functools
import http.client
import json
import os
import socket
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from cacheserver.auth import keyfile, tokens
from cacheserver.model.errors import SetupError
from cacheserver.protocol.hosts import is_loopback
from cacheserver.protocol.text import decode_text
from cacheserver.protocol.tls import client_context
from cacheserver.settings import sources
from cacheserver.settings.server import Settings
from cacheserver.settings.values import http_url

_TIMEOUT = 600  # A purge answers when it has gone through the index.
_OWN_TOKEN_SECONDS = 60
_FLAG = ParameterSource.COMMANDLINE


@dataclass(frozen=True)
class Api:
    url: str
    token: str = field(repr=False)
    tls: ssl.SSLContext

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}, method=method
        )
        if self.token:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        proxies: dict[str, str] | None = {} if is_loopback(self.url) else None
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=self.tls)
        )
        try:
            with opener.open(request, timeout=_TIMEOUT) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            text = error.read(2000).decode(errors="replace").strip()
            hint = " (set CACHESERVER_TOKEN, or give --token-file)" if error.code == 401 else ""
            raise SetupError(f"{self.url} answered {error.code}: {text}{hint}") from None
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            hint = (
                "give its CA with --ca-file"
                if isinstance(reason, ssl.SSLCertVerificationError)
                else "see --server"
            )
            raise SetupError(f"cannot reach {self.url}: {reason} ({hint})") from None
        except ValueError:
            raise SetupError(f"{self.url} did not answer as a cacheserver does (see --server)") from None


def api_options(function: Callable[..., None]) -> Callable[..., None]:
    """The command gets `api`."""

    @click.option(
        "--config",
        type=click.Path(path_type=Path),
        envvar="CACHESERVER_CONFIG",
        metavar="FILE",
        help="The server's TOML file. It gives the address, and its key file stands in for a token.",
    )
    @click.option(
        "--server",
        envvar=["CACHESERVER_SERVER", "CACHECLIENT_SERVER"],
        metavar="URL",
        help="A replica's URL; also CACHESERVER_SERVER.  [default: http://127.0.0.1:8080]",
    )
    @click.option(
        "--token-file",
        type=click.Path(path_type=Path),
        envvar="CACHESERVER_TOKEN_FILE",
        metavar="FILE",
        help="A file that holds the token; or set CACHESERVER_TOKEN.",
    )
    @click.option(
        "--ca-file",
        type=click.Path(path_type=Path),
        envvar=["CACHESERVER_CA_FILE", "CACHECLIENT_CA_FILE"],
        metavar="FILE",
        help="PEM certificates to trust beside the system's.",
    )
    @functools.wraps(function)
    def run(
        config: Path | None, server: str | None, token_file: Path | None, ca_file: Path | None, **values: Any
    ) -> None:
        token, source = _read_token(token_file), click.get_current_context().get_parameter_source
        if config and (not server or (source("config") is _FLAG and source("server") is not _FLAG)):
            settings = sources.load({}, os.environ, config)
            server, ca_file = _address_of(settings), ca_file or _readable(settings.tls_cert_file)
            token = token or _own_token(settings)
        try:
            url = http_url(server or "http://127.0.0.1:8080")
        except ValueError as error:
            raise SetupError(f"--server: {error}") from None
        try:
            tls = client_context(ca_file)
        except ValueError as error:
            raise SetupError(f"--ca-file: {error}") from None
        function(api=Api(url, token, tls), **values)

    return run


def _address_of(settings: Settings) -> str:
    """With TLS it takes a name, since a certificate seldom has the address."""
    if settings.tls_cert_file and settings.public_url:
        return settings.public_url
    host, port = settings.listen
    if host in ("0.0.0.0", "::"):
        host = socket.getfqdn() if settings.tls_cert_file else "localhost"
    return f"{'https' if settings.tls_cert_file else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def _readable(path: Path | None) -> Path | None:
    return path if path and os.access(path, os.R_OK) else None


def _own_token(settings: Settings) -> str:
    """Whoever can read the key file could make it with `cacheserver token --admin`."""
    if not (key_file := _readable(settings.auth_key_file)):
        return ""
    token = tokens.Token(tokens.new_id(), int(time.time()) + _OWN_TOKEN_SECONDS, "admin")
    return tokens.sign(token, keyfile.read_keyring(key_file).keys[-1])


def _read_token(path: Path | None) -> str:
    token = os.environ.get("CACHESERVER_TOKEN") or os.environ.get("CACHECLIENT_TOKEN", "")
    if path:
        try:
            token = decode_text(path.read_bytes())
        except OSError as error:
            raise SetupError(f"--token-file: cannot read {path}: {error.strerror}") from None
    if not (token := token.strip()).isascii() or not token.isprintable():
        raise SetupError("the token is not one line of plain text")
    return token

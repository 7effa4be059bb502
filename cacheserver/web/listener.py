"""The listening sockets, TLS, and the rule that an open server stays on loopback."""

import contextlib
import ipaddress
import logging
import socket
import ssl
import sys
from pathlib import Path

from cacheserver.model.errors import SetupError
from cacheserver.settings.server import Settings

log = logging.getLogger(__name__)

BACKLOG = 4096


def bind(settings: Settings) -> socket.socket:
    host, port = settings.listen
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not ipaddress.ip_address(address[0]).is_loopback and not (
            settings.auth_key_file or settings.allow_open
        ):
            raise SetupError(
                f"--listen {host}:{port} reaches beyond loopback, and without tokens anyone could write any "
                "branch: give --auth-key-file, or --allow-open if the network is trusted"
            )
        dual = host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(
            (str(address[0]), port), family=family, backlog=BACKLOG, dualstack_ipv6=dual
        )
    except (OSError, UnicodeError) as error:
        raise SetupError(f"--listen: cannot listen on {host}:{port}: {error}") from None


def url_of(listener: socket.socket, settings: Settings) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if settings.tls_cert_file else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def allow_open_files(connections: int) -> int:
    """Raises the limit on open files. Gives how many connections it allows, each with a file."""
    if sys.platform == "win32":
        return connections
    import resource

    wanted = 2 * connections + 512
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
        if soft < wanted:
            connections = max(soft - 128, 16) // 2
            log.warning("the limit of %d open files allows only %d connections", soft, connections)
    return connections


class Certificate:
    """A renewed certificate is taken up without a restart."""

    def __init__(self, cert_file: Path, key_file: Path | None) -> None:
        self._files = cert_file, key_file
        self._stamps = self._read_stamps()
        self.context = self._load(ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))

    def refresh(self) -> None:
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                # Tried on a spare first, since a failure may leave a context half set.
                self._load(ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
                self._load(self.context)
                log.info("the TLS certificate was renewed")
            except SetupError as error:
                log.warning("%s; the old certificate stays in use", error)

    def _load(self, context: ssl.SSLContext) -> ssl.SSLContext:
        try:
            context.load_cert_chain(*self._files, password="")
        except OSError as error:
            names = " and ".join(str(each) for each in self._files if each)
            raise SetupError(
                f"--tls-cert-file: {names} must hold a PEM certificate and its unencrypted key: {error}"
            ) from None
        return context

    def _read_stamps(self) -> list[int]:
        with contextlib.suppress(OSError):
            return [each.stat().st_mtime_ns for each in self._files if each]
        return []

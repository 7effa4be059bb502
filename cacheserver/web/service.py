"""`cacheserver serve`: puts HTTP in front of a replica, and runs it until it is told to stop."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import os
import platform
import signal
import socket
import sqlite3
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from cacheserver import __version__
from cacheserver.auth.authenticator import Authenticator
from cacheserver.local.directory import DataDirectory
from cacheserver.model import limits
from cacheserver.model.errors import SetupError
from cacheserver.model.threads import defer_to_the_loop
from cacheserver.protocol.units import format_size
from cacheserver.replica.lifecycle import Replica
from cacheserver.settings.projects import Project, Projects
from cacheserver.settings.server import Settings
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web import listener
from cacheserver.web.access import Access
from cacheserver.web.buffers import Buffers
from cacheserver.web.connection import Connections
from cacheserver.web.dispatch import Dispatcher
from cacheserver.web.fast_path import FastPath
from cacheserver.web.hosts import Hosts
from cacheserver.web.pages import ErrorPages
from cacheserver.web.routes import batches, claims, operation, sign_in, tokens
from cacheserver.web.routes.agents import AgentRoutes
from cacheserver.web.routes.entries import EntryRoutes
from cacheserver.web.routes.status import StatusRoutes
from cacheserver.web.routes.wrapper import WrapperRoutes
from cacheserver.web.routing import Router
from cacheserver.web.sending import Sender
from cacheserver.web.uploads import Uploads
from cacheserver.web.viewers import Viewers

log = logging.getLogger(__name__)

_YEAR = 365 * 86400
_BUCKET_CHECK_SECONDS = 1  # A slower answer is waited for while serving.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """`announce` gets the server's URL once it is listening."""
    new_loop = None
    if sys.platform != "win32":
        import uvloop

        new_loop = uvloop.new_event_loop
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    os.umask(0o077)  # Entries hold object code and compiler output, which tokens keep from strangers.
    configure_process()
    service = Service(settings)
    with (
        listener.bind(settings) as listening,
        DataDirectory(settings.data_dir).own(),
        asyncio.Runner(loop_factory=new_loop) as runner,
    ):
        runner.run(service.run(listening, announce))


class Service:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._metrics = Metrics()
        anonymous = frozenset(name for name, project in settings.projects.items() if project.anonymous_read)
        self._authenticator = Authenticator(settings.auth_key_file, anonymous)
        self._access = Access(
            self._authenticator, Projects(settings.projects, Project(settings.default_branch))
        )
        cert_file = settings.tls_cert_file
        self._certificate = listener.Certificate(cert_file, settings.tls_key_file) if cert_file else None
        self._objects = None
        if settings.s3_url:
            from cacheserver.remote.s3 import S3Store  # boto3 is slow to import.

            self._objects = S3Store(settings.s3_url, settings.s3_endpoint, self._metrics)
        self._stopping = asyncio.Event()
        self._setup_error: SetupError | None = None

    async def run(self, listening: socket.socket, announce: Callable[[str], None]) -> None:
        loop, settings = asyncio.get_running_loop(), self._settings
        loop.set_default_executor(ThreadPoolExecutor(16, "disk", defer_to_the_loop))
        for number in (signal.SIGTERM, signal.SIGINT):
            if sys.platform != "win32":
                loop.add_signal_handler(number, self._stopping.set)
        url = listener.url_of(listening, settings)
        replica = self._open_replica()
        bucket_check = asyncio.create_task(self._stop_without_bucket(replica))
        await asyncio.wait([bucket_check], timeout=_BUCKET_CHECK_SECONDS)
        if self._setup_error:
            await replica.store.close()
            raise self._setup_error
        log.info(
            "cacheserver %s listening on %s; %s in %s; %s; %s",
            *(__version__, url, format_size(settings.disk_size), settings.data_dir),
            *(settings.s3_url or "no S3", "tokens on" if settings.auth_key_file else "no tokens"),
        )
        announce(url)
        # Connections queue on the socket while a damaged index is exchanged for an empty one.
        while damage := await self._serve(replica, listening):
            replica.store.directory.set_index_aside(damage)
            replica = self._open_replica()
        bucket_check.cancel()
        if self._objects:
            self._objects.close()
        if self._setup_error:
            raise self._setup_error
        log.info("stopped")

    async def _stop_without_bucket(self, replica: Replica) -> None:
        try:
            if replica.remote:
                await replica.remote.require_bucket()
        except SetupError as error:
            self._setup_error = error
            self._stopping.set()

    def _open_replica(self) -> Replica:
        try:
            return Replica(self._settings, self._objects, self._metrics)
        except (OSError, sqlite3.OperationalError) as error:
            raise SetupError(f"--data-dir: cannot use {self._settings.data_dir}: {error}") from None

    async def _serve(self, replica: Replica, listening: socket.socket) -> BaseException | None:
        """Until the signal to stop, or until the index turns out to be damaged."""
        settings = self._settings
        dispatcher, connections = self._front(replica)
        server = await asyncio.get_running_loop().create_server(
            connections,
            sock=listening.dup(),
            backlog=listener.BACKLOG,
            ssl=self._certificate.context if self._certificate else None,
            ssl_handshake_timeout=limits.HEADER_SECONDS if self._certificate else None,
        )
        replica.start()
        replica.background.every(1, lambda: self._tick(connections))
        gc.freeze()  # What is here now stays, so the collector's pauses need not cover it.

        damage = replica.background.index_damage
        stopping = asyncio.ensure_future(self._stopping.wait())
        await asyncio.wait((stopping, damage), return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        is_final = self._stopping.is_set()
        if is_final:
            log.info("stopping: finishing requests and uploads")
            await asyncio.sleep(settings.shutdown_delay)
            listening.close()
        deadline = time.monotonic() + (settings.drain_timeout if is_final else 1)
        server.close()
        dispatcher.closing, connections.fast_path = True, None
        await self._finish_requests(connections, (deadline - time.monotonic()) / 2)
        await replica.stop(max(0, deadline - time.monotonic()))
        return None if is_final else damage.result()

    def _front(self, replica: Replica) -> tuple[Dispatcher, Connections]:
        settings, access, metrics = self._settings, self._access, self._metrics
        buffers = Buffers(settings.max_buffered_size)
        sender = Sender(replica.reader, buffers)
        entries = EntryRoutes(replica, access, Uploads(replica.writer, buffers, settings), sender, metrics)
        hosts, viewers = Hosts(settings), Viewers(access, settings)
        routes = [
            *operation.probe_routes(lambda: self._why_not_ready(replica)),
            operation.metrics_route(access, metrics, replica.measure, public=settings.public_metrics),
            operation.purge_route(access, replica.purge),
            *AgentRoutes(access, replica.reader, replica.accounting, settings.entry_limit).routes(),
            *batches.routes(access, replica.reader, sender, metrics),
            *claims.routes(access),
            *tokens.routes(
                self._authenticator, {name: project.oidc for name, project in settings.projects.items()}
            ),
            *StatusRoutes(access, viewers, replica).routes(),
            *sign_in.routes(viewers, metrics),
            *WrapperRoutes().routes(),
        ]
        dispatcher = Dispatcher(
            Router(routes), entries, hosts, ErrorPages(viewers), metrics, replica.background.report
        )
        http = web.Server(
            dispatcher,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=_YEAR,  # Only `Connections` can tell which are idle.
            max_line_size=limits.MAX_LINE_SIZE,
            max_field_size=limits.MAX_HEADER_SIZE,
            max_headers=limits.MAX_HEADERS,
            read_bufsize=64 << 10,
            lingering_time=limits.HEADER_SECONDS / 2,
        )
        fast_path = FastPath(
            entries, access, hosts, replica, dispatcher.refuse, settings.entry_limit, metrics
        )
        limit = listener.allow_open_files(settings.max_connections)
        connections = Connections(http, fast_path, buffers, limit, metrics)
        metrics.connections.set_function(lambda: len(connections.open))
        return dispatcher, connections

    def _why_not_ready(self, replica: Replica) -> str | None:
        if self._stopping.is_set():
            return "stopping"
        return "reading the bucket" if replica.remote and not replica.remote.is_ready else None

    async def _tick(self, connections: Connections) -> None:
        connections.inspect()
        self._authenticator.refresh()
        if self._certificate:
            self._certificate.refresh()

    async def _finish_requests(self, connections: Connections, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while connections.open:
                    await asyncio.sleep(0.02)
                    connections.inspect()
                    connections.close_idle()
        for connection in list(connections.open):
            connection.transport.abort()
        await asyncio.gather(connections.http.shutdown(1), connections.cancel_late_replies())


def configure_process() -> None:
    sys.setswitchinterval(0.001)  # The longest that a thread in Python code keeps the loop waiting.
    # A page of the index has more objects than the default, so walking the index would set off full
    # collections. Garbage still gets one after 80,000 objects.
    gc.set_threshold(5000, 3, 3)
    _configure_heap()


def _configure_heap() -> None:
    """Keeps glibc's allocator from holding on to memory that is no longer in use."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    # Each thread would get a heap that keeps what it once held, and our threads handle whole packs.
    mallopt(_M_ARENA_MAX, 1)
    # Left to itself, it comes to put the ranges read from S3 in the heap, where they leave holes that add up.
    mallopt(_M_MMAP_THRESHOLD, 2 << 20)
    # Fixing that threshold fixes this one too, at a size that would shrink the heap after every large entry.
    mallopt(_M_TRIM_THRESHOLD, 16 << 20)

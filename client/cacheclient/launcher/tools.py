"""ccache and sccache, as carriers of entries.

Neither tool sees the real command line, since what each makes of one has holes that differ by version. A tool
gets a fixed command with the launcher's key in it, and `cacheclient-record` as the compiler. What it takes
for the object is the compile's outputs, and what it takes for the compiler's messages is their receipt.
"""

from __future__ import annotations

import os
import socket
import struct
import subprocess
import sys
from abc import ABC, abstractmethod
from contextlib import suppress

from cacheclient.context import processes
from cacheclient.launcher import depfile
from cacheclient.launcher.call import Call, decode, encode
from cacheclient.launcher.errors import ToolFailed
from cacheclient.launcher.inputs import files
from cacheclient.launcher.inputs.roots import below
from cacheclient.launcher.names import WINDOWS
from cacheclient.launcher.settings import BYPASS, DIRECT_CALL, EMPTY_SOURCE

_RECORDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "cacheclient-record" + ".cmd" * WINDOWS)
# ccache's key holds the source's path and content. On Windows it has to be a file. This one never changes.
_WINDOWS_FILE = os.environ.get("SYSTEMROOT", "").lower().replace("\\", "/") + "/system32/drivers/etc/protocol"
_SOURCE = _WINDOWS_FILE if WINDOWS else os.devnull
_MISS = b"cacheclient: nothing to store"
# Any other setting of the user's could change what an entry means to the jobs that read it.
_USER_SETTINGS = (
    *("CCACHE_NAMESPACE", "CCACHE_RECACHE", "CCACHE_READONLY", "SCCACHE_RECACHE"),
    *("CCACHE_LOGFILE", "CCACHE_DEBUG", "CCACHE_DEBUGDIR"),
)


class Tool(ABC):
    """`fetch`, and after a miss perhaps `store`; then `close`."""

    def __init__(self, call: Call, route: str, output: str) -> None:
        self._call = call
        self.outputs = call.draft_of(output)
        """The file in which the outputs come and go."""
        self._receipt = call.scratch("receipt")
        # A file and not a pipe, since a daemon that the tool starts may keep it open.
        self._printed = files.anonymous_file(call.scratch_folder)
        given = {
            name: call.environ[name]
            for name in _USER_SETTINGS
            if call.environ.get(name, DIRECT_CALL) != DIRECT_CALL
        }
        self._environ = {**call.settings.variables[route], **given, "CACHECLIENT_RECEIPT": self._receipt}
        self._process: subprocess.Popen[bytes] | None = None
        self._leftovers = [self.outputs]

    @abstractmethod
    def fetch(self, key: str) -> bytes | None:
        """What the tool printed for a hit, or None for a miss."""

    @abstractmethod
    def discard(self, key: str) -> None:
        """Makes a key that has hit ready for `store`, as if it had missed."""

    def store(self, receipt: bytes, inputs: list[str]) -> None:
        """Stores `outputs` under the key that has just missed."""
        self._leftovers.append(self._receipt)
        with open(self._receipt, "wb") as file:
            file.write(receipt)
        self._store(inputs)

    def close(self) -> None:
        if self._process and self._process.poll() is None:
            self._process.kill()
            self._process.wait()
        os.close(self._printed)
        for path in self._leftovers:
            with suppress(OSError):
                os.unlink(path)

    @abstractmethod
    def _store(self, inputs: list[str]) -> None: ...

    def _start(self, arguments: list[str], cwd: str, stdin: int, **variables: str) -> subprocess.Popen[bytes]:
        os.ftruncate(self._printed, 0)
        os.lseek(self._printed, 0, os.SEEK_SET)
        self._process = subprocess.Popen(
            [self._call.settings.tool_path, _RECORDER, *arguments, "-o", self.outputs],
            cwd=cwd,
            env={**self._environ, **variables},
            stdin=stdin,
            stdout=self._printed,
            stderr=self._printed,
        )
        return self._process

    def _finish(self, process: subprocess.Popen[bytes]) -> bytes | None:
        status, printed = process.wait(), files.read_anonymous(self._printed)
        if status == 0 or _MISS in printed:
            return None if status else printed
        raise ToolFailed(decode(printed).partition("ccache: error: ")[2].partition("\n")[0].strip())

    def _await(self, channel: socket.socket) -> bytes:
        """A byte from the recorder, or nothing when the tool has ended."""
        channel.settimeout(1)
        while True:
            with suppress(socket.timeout):
                return channel.recv(1)
            if self._process and self._process.poll() is not None:
                return b""  # A daemon that it has started holds the other end.
            self._check_wanted()

    def _check_wanted(self) -> None:
        self._call.check_wanted()
        if os.path.exists(os.path.join(self._call.settings.folder, BYPASS)):
            raise ToolFailed("the cache was out of reach")


class Ccache(Tool):
    """In depend mode ccache keeps a manifest for each key: the headers of each result, with their digests.

    At a miss the recorder holds ccache until the compile is over, so that the manifest is fetched once.
    """

    _channel: socket.socket | None = None

    def fetch(self, key: str) -> bytes | None:
        self._headers, missed = self._call.scratch("headers.d"), self._call.scratch("missed")
        if self._process:  # It may still be held at an earlier miss.
            self._close_channel()
            self._process.wait()
            with suppress(FileNotFoundError):
                os.unlink(missed)
        self._leftovers += [self._headers, missed] if WINDOWS else [self._headers]
        # The manifest's paths start from a folder that has the same place among the sources on every runner.
        checkout = next(iter(self._call.settings.checkouts), self._call.cwd)
        self._checkout = checkout
        self._cwd = checkout if below(self._call.cwd, checkout) is None else self._call.cwd
        arguments = ["-x", "c", "-MD", "-MF", self._headers, "-c", _SOURCE]
        variables = {"CCACHE_COMPILERCHECK": "string:" + key, "CACHECLIENT_MISSED": missed}
        if WINDOWS:
            process = self._start(arguments, self._cwd, subprocess.PIPE, **variables)
            while not os.path.exists(missed):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.02)
                    return self._finish(process)
                self._check_wanted()
            return None
        self._close_channel()
        self._channel, theirs = socket.socketpair()
        with theirs:
            process = self._start(arguments, self._cwd, theirs.fileno(), **variables)
        return None if self._await(self._channel) else self._finish(process)

    def discard(self, key: str) -> None:
        self._environ["CCACHE_RECACHE"] = "1"
        self.fetch(key)

    def _store(self, inputs: list[str]) -> None:
        """The manifest only helps to choose a result, so it lists just the files that tell versions apart."""
        headers = [_SOURCE]
        for path in inputs:
            real = os.path.realpath(path)
            if below(real, self._checkout) is not None and real.isprintable() and ":" not in real[2:]:
                headers.append(os.path.relpath(real, self._cwd).replace(os.sep, "/"))
        if headers == [os.devnull]:  # With no file at all, ccache 4.7 stores the manifest over the result.
            headers.append("/bin/sh")
        with open(self._headers, "wb") as file:
            file.write(encode(depfile.render("gcc", depfile.Request("", ["outputs"], True, False), headers)))
        assert self._process
        if self._channel:
            self._channel.shutdown(socket.SHUT_WR)
            self._await(self._channel)
        elif self._process.stdin:
            self._process.stdin.close()
        self._finish(self._process)

    def close(self) -> None:
        super().close()
        self._close_channel()

    def _close_channel(self) -> None:
        """A recorder that still waits then ends."""
        if self._channel:
            self._channel.close()
        if self._process and self._process.stdin:
            self._process.stdin.close()


class Sccache(Tool):
    """One entry for each key. A compile does not run inside the daemon, and so holds none of its slots."""

    def fetch(self, key: str) -> bytes | None:
        self._key = key
        return self._run()

    def discard(self, key: str) -> None:
        """A store always takes the place of what is there."""

    def _store(self, inputs: list[str]) -> None:
        self._run(SCCACHE_RECACHE="1")

    def _run(self, **variables: str) -> bytes | None:
        self._call.note("sent", "sccache")
        arguments = ["-frandom-seed=" + self._key, "-c", EMPTY_SOURCE]
        if WINDOWS:
            return self._finish(
                self._start(arguments, self._call.settings.folder, subprocess.DEVNULL, **variables)
            )
        ours, theirs = socket.socketpair()  # Its end tells of the call's, with no polling.
        with ours:
            with theirs:
                process = self._start(arguments, self._call.settings.folder, theirs.fileno(), **variables)
            self._await(ours)
        return self._finish(process)

    def _check_wanted(self) -> None:
        """Also ends a daemon that is frozen. The call then passes as a miss, and the next starts another."""
        super()._check_wanted()
        if sys.platform == "linux":
            with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                probe.connect(self._environ["SCCACHE_SERVER_UDS"])
                (pid,) = struct.unpack_from("i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                if pid and processes.is_stopped(pid):
                    processes.kill(pid)

"""One worker. It serves one launcher at a time, in that launcher's folder."""

from __future__ import annotations

import os
import re
import select
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from cacheclient.compile.call import Call, Result, decode, encode, environ_for_compilers
from cacheclient.compile.errors import Abandoned
from cacheclient.context import processes
from cacheclient.launcher.caching import serve
from cacheclient.launcher.terminal import Terminal
from cacheclient.link.settings import Settings

# The launcher reaches the first four through /proc, by these numbers.
_REQUESTS, _SCRIPT, _STDOUT, _STDERR, _REPLIES = 3, 4, 5, 6, 7
_POLL_SECONDS = 0.05
_REQUEST_FIELDS = 6
_ENV = "/usr/bin/env"
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class _Environments(NamedTuple):
    launchers: Mapping[str, str]
    compilers: Mapping[str, str]
    odd: list[str]
    """The variables that a shell may drop, since their names are none of its own, as `env` takes them."""


def run(settings: Settings, mailbox: str) -> None:
    """Serves until the pool that started this process has gone."""
    pool = os.getppid()
    _open_mailbox(settings, mailbox)
    while os.getppid() == pool:
        if select.select([_REQUESTS], [], [], 10)[0]:
            launcher = _Launcher()
            try:
                _serve(settings, launcher)
            except Abandoned:
                pass
            except Exception:  # The launcher then does the work itself.
                os.write(_REPLIES, b"fail\n")
                launcher.wait_until_gone()
            os.chdir("/")
            for pipe in (_REQUESTS, _REPLIES):
                while select.select([pipe], [], [], 0)[0]:
                    os.read(pipe, 4096)
            os.unlink(mailbox + ".taken")


class _Launcher:
    """The shell at the other end of the mailbox."""

    def __init__(self) -> None:
        self._unread = os.read(_REQUESTS, 65536)
        self.process = "/proc/" + decode(self._unread.partition(b"\0")[0])

    def request(self) -> list[str]:
        """The number of arguments, the compiler, the stock tool, whether it has a terminal, and the umask."""
        while self._unread.count(b"\0") < _REQUEST_FIELDS - 1 or not self._unread.endswith(b"\n"):
            self._receive()
        request, self._unread = self._unread, b""
        return decode(request).split("\0")[1:]

    def send(self, kind: str, script: str) -> None:
        os.ftruncate(_SCRIPT, 0)
        content = encode(f"_cc_step() {{\n{script}\n}}\n")
        if os.pwrite(_SCRIPT, content, 0) != len(content):
            raise OSError("there is no room for the launcher's script")
        os.write(_REPLIES, kind.encode() + b"\n")

    def answer(self, terminal: Terminal | None = None) -> int:
        while b"\n" not in self._unread:
            self._receive(terminal)
        line, _, self._unread = self._unread.partition(b"\n")
        return int(line)

    def is_there(self) -> bool:
        """A process that has ended has no program, even before its parent has waited for it."""
        return os.access(self.process + "/exe", os.F_OK)

    def wait_until_gone(self) -> None:
        """Until the launcher has read the last reply, or can no longer."""
        while self.is_there() and select.select([_REPLIES], [], [], 0)[0]:
            select.select([], [], [], 0.01)

    def status(self) -> _Status:
        fields = _read(self.process + "/stat").rpartition(b") ")[2].split()
        return _Status((int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK"), int(fields[30]))

    def _receive(self, terminal: Terminal | None = None) -> None:
        watched = [_REQUESTS, terminal.reader] if terminal else [_REQUESTS]
        while _REQUESTS not in select.select(watched, [], [], _POLL_SECONDS)[0]:
            if terminal:
                terminal.drain()
            if not self.is_there():
                raise Abandoned
        self._unread += os.read(_REQUESTS, 65536)


class _Status(NamedTuple):
    children_seconds: float
    """The processor time of the commands that have ended."""
    ignored_signals: int


class _WorkerCall(Call):
    def __init__(
        self, settings: Settings, command: list[str], environments: _Environments, launcher: _Launcher
    ) -> None:
        super().__init__(settings, command, environments.compilers)
        self._environments, self._launcher = environments, launcher
        self.launcher_pid = int(os.path.basename(launcher.process))

    def run(self, command: list[str], *, captures: bool) -> Result:
        """The command runs in the background, since a shell takes no signal while it waits for another."""
        launcher, own = self._launcher, f"/proc/{os.getpid()}/fd"
        terminal = Terminal() if captures and self.has_terminal else None
        try:
            before = launcher.status()
            traps, restoring = _signal_handling(before.ignored_signals)
            start = f"{self._changes()} exec {self._with_env(shlex.join(command), command[0], restoring)}"
            if captures:
                for number in (_STDOUT, _STDERR):  # An earlier compiler may have outlived its launcher.
                    _move(_anonymous_file(self.settings.folder), number)
                stderr = os.ttyname(terminal.writer) if terminal else f"{own}/{_STDERR}"
                launcher.send("command", f"{traps}\n({start}) >{own}/{_STDOUT} 2>{stderr} &")
            else:
                launcher.send("plain", f"{traps}\n{self._keeping_input(start)}")
            pid = launcher.answer()
            try:
                status = launcher.answer(terminal)
            except Abandoned:  # No trap has handed SIGKILL on.
                processes.kill_tree(pid)
                raise
        finally:
            coloured = terminal.close() if terminal else b""
        seconds = launcher.status().children_seconds - before.children_seconds
        if not captures:
            return Result(status, seconds=seconds)
        return Result(status, _read(f"{own}/{_STDOUT}"), coloured or _read(f"{own}/{_STDERR}"), seconds)

    def check_wanted(self) -> None:
        if not self._launcher.is_there():
            raise Abandoned

    def end(self, result: Result | None) -> None:
        if result:
            lines = [_printing(result.stdout, 1), _printing(result.stderr, 2), f"exit {result.status}"]
        else:
            is_as_given = self.plain == [self.compiler, *self.arguments]
            command = '"$_cc_path" "$@"' if is_as_given else shlex.join(self.plain)
            lines = [self._changes(), f"exec {self._with_env(command, self.compiler, [])}"]
        self._launcher.send("end", "\n".join(lines))
        self._launcher.answer()

    def _changes(self) -> str:
        """Commands that turn the launcher's environment into the compiler's."""
        given = self._environments.launchers
        removed = [f"unset {name};" for name in given.keys() - self.environ.keys()]
        changed = self.environ.items() - given.items()
        return "".join([*removed, *(f"export {name}={shlex.quote(value)};" for name, value in changed)])

    def _with_env(self, command: str, program: str, options: list[str]) -> str:
        if not (words := [*options, *self._environments.odd]):
            return command
        return shlex.join([_ENV, *words, *["nice", "-n0"] * ("=" in program)]) + " " + command

    def _keeping_input(self, start: str) -> str:
        """A shell gives a command in the background no input, unless that comes by way of another number."""
        used = os.listdir(self._launcher.process + "/fd")
        spare = next((number for number in "9876543" if number not in used), None)
        return f"{{ ({start}) <&{spare} {spare}<&- & }} {spare}<&0" if spare else f"({start}) &"


def _signal_handling(ignored: int) -> tuple[str, list[str]]:
    """Traps that hand signals on, and `env`'s option against a shell's ignoring two in the background."""
    heeded = [each.name[3:] for each in (signal.SIGINT, signal.SIGQUIT) if not ignored >> (each - 1) & 1]
    can_restore = heeded and _env_restores_signals()
    passed = {"HUP": "HUP", "TERM": "TERM", **{name: name if can_restore else "TERM" for name in heeded}}
    traps = "".join(f"trap '_cc_pass_on {name} {sent}' {name};" for name, sent in passed.items())
    return traps, [f"--default-signal={','.join(heeded)}"] if can_restore else []


@lru_cache(maxsize=1)
def _env_restores_signals() -> bool:
    """GNU's can, since 2019."""
    command = [_ENV, "--default-signal=INT", "--version"]
    return os.access(_ENV, os.X_OK) and subprocess.run(command, capture_output=True).returncode == 0


def _serve(settings: Settings, launcher: _Launcher) -> None:
    count, compiler, tool, has_terminal, umask = launcher.request()
    if os.stat(launcher.process).st_uid != os.geteuid():
        raise PermissionError("the outputs would belong to another user")
    words = decode(_read(launcher.process + "/cmdline")).split("\0")
    if words.pop() or len(words) < int(count) + 2:
        raise ValueError("this kernel cuts command lines short")
    environments = _environments(_read(launcher.process + "/environ"))
    os.chdir(launcher.process + "/cwd")
    os.umask(int(umask, 8))
    call = _WorkerCall(settings, [compiler, *words[len(words) - int(count) :]], environments, launcher)
    call.tool, call.has_terminal = tool, bool(has_terminal)
    call.end(serve(call))


@lru_cache(maxsize=8)
def _environments(block: bytes) -> _Environments:
    environ = dict(entry.split("=", 1) for entry in decode(block).split("\0") if entry.find("=") > 0)
    odd = [f"{name}={value}" for name, value in environ.items() if not _SHELL_NAME.fullmatch(name)]
    return _Environments(environ, environ_for_compilers(environ), ["--", *odd] if odd else [])


def _printing(messages: bytes, stream: int) -> str:
    """A shell's strings cannot hold a null byte."""
    if not messages:
        return ""
    pieces = decode(messages).split("\0")
    form = "\\0".join(["%s"] * len(pieces))
    return f"printf '{form}' {shlex.join(pieces)} >&{stream}"


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _open_mailbox(settings: Settings, mailbox: str) -> None:
    """Closes standard output at the end, which tells the job that the mailbox is ready."""
    for number in range(_REQUESTS, _REPLIES + 1):
        os.dup2(0, number, inheritable=False)
    for number, path in ((_REPLIES, mailbox + ".replies"), (_REQUESTS, mailbox + ".requests")):
        os.mkfifo(path, 0o600)
        _move(os.open(path, os.O_RDWR), number)
    _move(_anonymous_file(settings.folder), _SCRIPT)
    os.symlink(f"/proc/{os.getpid()}", mailbox + ".process")
    os.dup2(0, 1)


def _move(descriptor: int, number: int) -> None:
    os.dup2(descriptor, number, inheritable=False)
    os.close(descriptor)


def _anonymous_file(folder: str) -> int:
    """An empty file without a name. It is in memory where Python can do that, so that no disk fills."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("cacheclient")
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())

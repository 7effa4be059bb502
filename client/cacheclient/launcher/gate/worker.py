"""One worker of the gate. It serves one launcher at a time, in that launcher's folder."""

from __future__ import annotations

import os
import re
import select
import shlex
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache
from typing import NamedTuple

from cacheclient.launcher.caching import serve
from cacheclient.launcher.call import Call, Plain, Result, Served, decode, encode, environ_for_compilers
from cacheclient.launcher.errors import Abandoned
from cacheclient.launcher.inputs import files
from cacheclient.launcher.settings import EVENTS, PLAIN, Event, Settings
from cacheclient.launcher.turns import Turn

# The launcher reaches the first four through /proc, by these numbers.
_REQUESTS, _SCRIPT, _STDOUT, _STDERR, _REPLIES = 3, 4, 5, 6, 7
_POLL_SECONDS = 0.5
_UPTIME = "/proc/uptime"


class _Environments(NamedTuple):
    launchers: Mapping[str, str]
    compilers: Mapping[str, str]


def run(settings: Settings, slot: str) -> None:
    """Serves until the pool that started this process has gone."""
    pool = os.getppid()
    _open_slot(settings, slot)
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
            os.unlink(slot + ".claim")


class _Launcher:
    """The shell at the other end of the slot."""

    def __init__(self) -> None:
        request = os.read(_REQUESTS, 65536)
        self.process = "/proc/" + decode(request.partition(b"\0")[0])
        self._request = request

    def request(self) -> list[str]:
        """The number of arguments, the compiler and the umask."""
        while not re.search(rb"\0\d+\n\Z", self._request) or self._request.count(b"\0") < 3:
            self._request += self._receive()
        return decode(self._request).split("\0")[1:]

    def run(self, kind: str, script: str) -> int:
        """Has the launcher run a script, and gives the status that the script has set."""
        os.ftruncate(_SCRIPT, 0)
        content = encode(script)
        if os.pwrite(_SCRIPT, content, 0) != len(content):
            raise OSError("there is no room for the launcher's script")
        os.write(_REPLIES, kind.encode() + b"\n")
        return int(self._receive())

    def is_there(self) -> bool:
        """A process that has ended has no program, even before its parent has waited for it."""
        return os.access(self.process + "/exe", os.F_OK)

    def wait_until_gone(self) -> None:
        """Until the launcher has read the last reply, or can no longer."""
        while self.is_there() and select.select([_REPLIES], [], [], 0)[0]:
            select.select([], [], [], 0.01)

    def _receive(self) -> bytes:
        while not select.select([_REQUESTS], [], [], _POLL_SECONDS)[0]:
            if not self.is_there():
                raise Abandoned
        return os.read(_REQUESTS, 65536)


class _GateCall(Call):
    def __init__(
        self, settings: Settings, command: list[str], environments: _Environments, launcher: _Launcher
    ) -> None:
        super().__init__(settings, command, environments.compilers)
        self._given, self._launcher = environments.launchers, launcher
        self.launcher_pid = int(os.path.basename(launcher.process))

    def compile(self, command: list[str]) -> Result:
        # A compiler that outlives its launcher must not write into the next call's messages.
        for number in (_STDOUT, _STDERR):
            _move(files.anonymous_file(self.settings.folder), number)
        own = f"/proc/{os.getpid()}/fd"
        redirections = f">{own}/{_STDOUT} 2>{own}/{_STDERR} 8<&- 9<&-"
        script = f"({self._changes()} exec {shlex.join(command)}) {redirections}\n_cc_status=$?\n"
        status = self._launcher.run("compile", script)
        return Result(status, files.read_anonymous(_STDOUT), files.read_anonymous(_STDERR))

    def check_wanted(self) -> None:
        if not self._launcher.is_there():
            raise Abandoned

    def end(self, ending: Served | Plain) -> None:
        if isinstance(ending, Served):
            lines = [_printing(ending.stdout, 1), _printing(ending.stderr, 2), "exit 0"]
        else:
            with closing(Turn(self)) as turn:
                turn.take_slot_for_plain_command()
            is_as_given = self.plain == [self.compiler, *self.arguments]
            command = '"$_cc_path" "$@"' if is_as_given else shlex.join(self.plain)
            lines = [self._changes(), f"exec {command}"]
            if ending.event:
                events = shlex.quote(os.path.join(self.settings.folder, EVENTS))
                noting = f"{{ printf %s {shlex.quote(ending.event.line())} >>{events}; }} 2>/dev/null"
                lines[1:] = [f"{command} || exit", noting, self._timing(ending.event), "exit 0"]
        self._launcher.run("end", "_cc_end() {\n" + "\n".join(lines) + "\n}\n")

    def _timing(self, event: Event) -> str:
        """Commands that do what `notes.note_plain` does. The uptime is a clock that a shell can read."""
        if event.kind != "uncacheable" or not os.access(_UPTIME, os.R_OK):
            return ""
        started, reason = decode(_read(_UPTIME)).split()[0], shlex.quote(" ".join(event.text.split()))
        path = shlex.quote(os.path.join(self.settings.folder, PLAIN))
        noting = f"printf '%s\\t%s\\t%s\\n' {started} \"$_cc_now\" {reason} >>{path}"
        return f"{{ read -r _cc_now _cc_line <{_UPTIME} && {noting}; }} 2>/dev/null"

    def _changes(self) -> str:
        """Commands that turn the launcher's environment into the compiler's."""
        removed = [f"unset {name};" for name in self._given.keys() - self.environ.keys()]
        changed = self.environ.items() - self._given.items()
        return "".join([*removed, *(f"export {name}={shlex.quote(value)};" for name, value in changed)])


def _serve(settings: Settings, launcher: _Launcher) -> None:
    count, compiler, umask = launcher.request()
    if os.stat(launcher.process).st_uid != os.geteuid():
        raise PermissionError("the outputs would belong to another user")
    words = decode(_read(launcher.process + "/cmdline")).split("\0")
    if words.pop() or len(words) < int(count) + 2:
        raise ValueError("this kernel cuts command lines short")
    environments = _environments(_read(launcher.process + "/environ"))
    os.chdir(launcher.process + "/cwd")
    os.umask(int(umask, 8))
    call = _GateCall(settings, [compiler, *words[len(words) - int(count) :]], environments, launcher)
    call.end(serve(call))


@lru_cache(maxsize=8)
def _environments(block: bytes) -> _Environments:
    environ = dict(entry.split("=", 1) for entry in decode(block).split("\0") if "=" in entry[1:])
    return _Environments(environ, environ_for_compilers(environ))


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


def _open_slot(settings: Settings, slot: str) -> None:
    """Closes standard output at the end, which tells the job that the slot is ready."""
    for number in range(_REQUESTS, _REPLIES + 1):
        os.dup2(0, number, inheritable=False)
    for number, path in ((_REPLIES, slot + ".replies"), (_REQUESTS, slot + ".requests")):
        os.mkfifo(path, 0o600)
        _move(os.open(path, os.O_RDWR), number)
    _move(files.anonymous_file(settings.folder), _SCRIPT)
    os.symlink(f"/proc/{os.getpid()}", slot + ".process")
    os.dup2(0, 1)


def _move(descriptor: int, number: int) -> None:
    os.dup2(descriptor, number, inheritable=False)
    os.close(descriptor)

"""The launcher's side of a worker. The job copies this text into its folder, and `launch` runs it there.

It runs before every compile, so it imports only what is built into python.exe.
"""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"

import _winapi
import marshal
import msvcrt
import nt

_ANONYMOUS = 0x100000  # The pipe's owner cannot act as this user.
_MARSHAL = 2  # Every version of Python reads it.


class _Streams:
    """What CreateProcess takes from a STARTUPINFO."""

    dwFlags = wShowWindow = 0
    hStdInput = hStdOutput = hStdError = lpAttributeList = None


def converse(pipes: str, secret: str, folder: str) -> None:
    """Ends the process, unless no worker is free or the worker fails before any plain command has run."""
    if (pipe := _take(pipes)) is None:
        return
    plain_status = None
    try:
        send(pipe, "?")
        if _receive_bytes(pipe) != secret.encode():
            return
        send(pipe, (sys.argv, nt.getcwd(), dict(nt.environ), _code_page()))
        while (reply := receive(pipe))[0] in ("capture", "run"):
            files = [_temporary_file(folder) for _ in range(2 * (reply[0] == "capture"))]
            process, pid = _start(reply[1], reply[2], files)
            try:
                send(pipe, pid)
            finally:  # Without its worker too, this compiler must end before another starts.
                status = _wait(process)
                plain_status = plain_status if files else status
            send(pipe, (status, *([_content(file) for file in files] or [b"", b""])))
    except OSError:
        reply = ("fail",)
    finally:
        _winapi.CloseHandle(pipe)
    if reply[0] == "end":
        _print(1, reply[2])
        _print(2, reply[3])
        _winapi.ExitProcess(reply[1])
    if plain_status is not None:
        _winapi.ExitProcess(plain_status)
    if reply[0] == "become":
        try:
            process, _ = _start(reply[1], reply[2], [])
        except OSError:
            return
        _winapi.ExitProcess(_wait(process))


def send(pipe: int, message: object) -> None:
    send_bytes(pipe, marshal.dumps(message, _MARSHAL))


def send_bytes(pipe: int, content: bytes) -> None:
    _winapi.WriteFile(pipe, len(content).to_bytes(4, "little") + content)


def receive(pipe: int):  # type: ignore[no-untyped-def]  # typing is slow to import.
    """Raises OSError when the other side has gone."""
    return marshal.loads(_receive_bytes(pipe))


def _receive_bytes(pipe: int) -> bytes:
    return _read(pipe, int.from_bytes(_read(pipe, 4), "little"))


def _read(pipe: int, size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(_winapi.ReadFile(pipe, min(size, 1 << 16))[0])
        size -= len(pieces[-1])
    return b"".join(pieces)


def _take(pipes: str) -> "int | None":
    """The first workers remember the most."""
    access, number = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE, 0
    while True:
        try:
            return _winapi.CreateFile(f"{pipes}{number}", access, 0, 0, _winapi.OPEN_EXISTING, _ANONYMOUS, 0)
        except OSError as error:
            if error.winerror != _winapi.ERROR_PIPE_BUSY:
                return None
        number += 1


def _code_page() -> int:
    """The console's, or 0. Without ctypes, Python tells it only for a standard stream that is the console."""
    try:
        stderr = nt.dup(2)
        console = nt.open("CONOUT$", nt.O_RDWR)
    except OSError:
        return 0
    nt.dup2(console, 2)
    encoding = nt.device_encoding(2) or ""
    nt.dup2(stderr, 2)
    return int(encoding[2:]) if encoding[2:].isdigit() else 0


def _temporary_file(folder: str) -> int:
    flags = nt.O_RDWR | nt.O_CREAT | nt.O_EXCL | nt.O_BINARY | nt.O_TEMPORARY | nt.O_SHORT_LIVED
    file = nt.open(f"{folder}\\printed-{nt.urandom(8).hex()}", flags)
    nt.set_inheritable(file, True)
    return file


def _content(file: int) -> bytes:
    with open(file, "rb", buffering=0) as opened:
        opened.seek(0)
        return opened.readall()


def _start(line: str, environ: "dict[str, str]", files: "list[int]") -> "tuple[int, int]":
    """The process's handle and id. It prints into the two files, if there are any."""
    streams = _Streams()
    if files:
        streams.dwFlags = _winapi.STARTF_USESTDHANDLES
        streams.hStdInput = _winapi.GetStdHandle(_winapi.STD_INPUT_HANDLE)
        streams.hStdOutput, streams.hStdError = map(msvcrt.get_osfhandle, files)
    process, _, pid, _ = _winapi.CreateProcess(None, line, None, None, True, 0, environ, None, streams)
    return process, pid


def _wait(process: int) -> int:
    _winapi.WaitForSingleObject(process, _winapi.INFINITE)
    return _winapi.GetExitCodeProcess(process)


def _print(stream: int, content: bytes) -> None:
    if content:
        with open(stream, "wb", closefd=False) as file:
            file.write(content)

"""The machine's other processes: from /proc on Linux, the Windows API, or else `ps`."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    name: str  # The program's file name. Linux keeps 15 characters of it.
    state: str = ""  # Z has ended and T is stopped. Windows does not say.


def descendants(pid: int) -> list[Process]:
    """Parents come before their children."""
    children: dict[int, list[Process]] = {}
    for process in table():
        children.setdefault(process.parent, []).append(process)
    found = children.pop(pid, [])
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def ancestors(pid: int) -> list[Process]:
    """The nearest comes first."""
    by_pid = {process.pid: process for process in table()}
    line = []
    while process := by_pid.pop(pid, None):
        line.append(process)
        pid = process.parent
    return line[1:]


def kill(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def kill_tree(pid: int) -> None:
    for each in (pid, *(process.pid for process in descendants(pid))):
        kill(each)


if sys.platform == "win32":
    import _winapi

    _SNAPSHOT_OF_PROCESSES = 0x2

    def table() -> list[Process]:
        import ctypes
        from ctypes import wintypes

        class Entry(ctypes.Structure):  # PROCESSENTRY32W
            _fields_ = (
                ("size", wintypes.DWORD),
                ("usage", wintypes.DWORD),
                ("pid", wintypes.DWORD),
                ("heap", ctypes.c_size_t),
                ("module", wintypes.DWORD),
                ("threads", wintypes.DWORD),
                ("parent", wintypes.DWORD),
                ("priority", wintypes.LONG),
                ("flags", wintypes.DWORD),
                ("name", wintypes.WCHAR * wintypes.MAX_PATH),
            )

        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateToolhelp32Snapshot.restype = wintypes.HANDLE
        snapshot = wintypes.HANDLE(kernel.CreateToolhelp32Snapshot(_SNAPSHOT_OF_PROCESSES, 0))
        entry, found = Entry(size=ctypes.sizeof(Entry)), []
        has_more = kernel.Process32FirstW(snapshot, ctypes.byref(entry))
        while has_more:
            found.append(Process(entry.pid, entry.parent, entry.name))
            has_more = kernel.Process32NextW(snapshot, ctypes.byref(entry))
        kernel.CloseHandle(snapshot)
        return found

    def is_running(pid: int) -> bool:
        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError as error:
            return isinstance(error, PermissionError)
        try:
            return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
        finally:
            _winapi.CloseHandle(handle)

else:

    def table() -> list[Process]:
        if not os.path.exists("/proc/self/stat"):
            return _from_ps()
        found = (_from_proc(int(name)) for name in os.listdir("/proc") if name.isdigit())
        return [process for process in found if process]

    def is_running(pid: int) -> bool:
        try:
            os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
        process = _from_proc(pid)
        return process is None or process.state != "Z"


def is_stopped(pid: int) -> bool:
    """Only Linux tells."""
    process = _from_proc(pid)
    return process is not None and process.state == "T"


def is_runnable(pid: int) -> bool:
    """Whether one of its threads runs, or waits only for a processor. Only Linux can say no."""
    if sys.platform != "linux":
        return True
    with suppress(OSError):
        threads = [_from_proc(int(name)) for name in os.listdir(f"/proc/{pid}/task")]
        return any(thread and thread.state == "R" for thread in threads)
    return False


def _from_proc(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            before, _, after = file.read().rpartition(b")")  # The name may hold brackets and spaces.
        state, parent = after.split()[:2]
    except (OSError, ValueError):
        return None
    return Process(pid, int(parent), os.fsdecode(before.partition(b"(")[2]), state.decode())


def _from_ps() -> list[Process]:
    import subprocess

    command = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "state=", "-o", "comm="]
    try:
        output = subprocess.run(command, capture_output=True, timeout=5).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = (line.split(maxsplit=3) for line in os.fsdecode(output).splitlines())
    return [
        Process(int(row[0]), int(row[1]), os.path.basename(row[3]), row[2][0])
        for row in rows
        if len(row) == 4
    ]

"""Asks the agent for its guess at a compile's entry. `agent/guess_front.py` is the other side.

launcher   CUDA version " " name "\\n"
agent      size:u32 entry                 (little-endian) The size is 0 when it has no guess, and that is all
launcher   "hit\\n" | "unfit\\n"
agent      "\\n"                           once it has counted that
"""

from __future__ import annotations

import socket
import sys
from typing import NamedTuple

from cacheclient.launcher import agent_link
from cacheclient.launcher.call import Call
from cacheclient.launcher.inputs import receipt
from cacheclient.launcher.inputs.receipt import Receipt
from cacheclient.launcher.settings import DIRECT_CALL
from cacheclient.launcher.shortcut import entries, label, zstd
from cacheclient.launcher.task import Task

_LONGEST_WAIT = 60  # The agent bounds its own waits, and its keeper replaces it if it freezes.
_FIRST_READ = 64 << 10
# With any of these, the user wants the tool to run.
_FOR_THE_TOOL = ("CCACHE_RECACHE", "SCCACHE_RECACHE", "CCACHE_LOGFILE", "CCACHE_DEBUG")

_idle: list[socket.socket] = []  # A worker keeps its connection from call to call.


class Hit(NamedTuple):
    receipt: Receipt
    outputs: bytes


def find(task: Task) -> Hit | None:
    """None when there is no guess, when it does not fit, and after any fault of the agent's."""
    call = task.call
    wants_the_tool = any(call.environ.get(name, DIRECT_CALL) != DIRECT_CALL for name in _FOR_THE_TOOL)
    if wants_the_tool or sys.platform != "linux" or not zstd.library():
        return None
    connection = None
    try:
        connection = _idle.pop() if _idle else agent_link.connect(call, "/guess")
        connection.sendall(f"{call.settings.cuda_versions[task.compile.route]} {task.name}\n".encode())
        hit = None
        if entry := _read_entry(call, connection):
            hit = _checked(task, entry)
            connection.sendall(b"hit\n" if hit else b"unfit\n")
            _read(call, connection, 1)
        _idle.append(connection)
        connection = None
        return hit
    except OSError:
        return None
    finally:
        if connection:
            connection.close()


def _checked(task: Task, entry: bytes) -> Hit | None:
    try:
        printed, outputs = entries.open_entry(entry)
    except ValueError:
        return None
    found = receipt.find(printed) if label.is_whole(task.name, printed, outputs) else None
    if found is None or found.needs.state(task.circumstances) != found.state:
        return None
    return Hit(found, outputs)


def _read_entry(call: Call, connection: socket.socket) -> bytes:
    first = _read(call, connection, _FIRST_READ)
    while len(first) < 4:
        first += _read(call, connection, _FIRST_READ)
    pieces = [first[4:]]
    left = int.from_bytes(first[:4], "little") - len(pieces[0])
    while left > 0:
        pieces.append(_read(call, connection, left))
        left -= len(pieces[-1])
    return b"".join(pieces)


def _read(call: Call, connection: socket.socket, size: int) -> bytes:
    if piece := agent_link.receive(call, connection, size, _LONGEST_WAIT):
        return piece
    raise ConnectionResetError("the agent has died")

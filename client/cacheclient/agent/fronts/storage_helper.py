"""ccache's storage-helper protocol, version 1, over any byte stream. Integers are in the host's order.

    greeting ::= 0x01 0x01 0x00                           the version, and one capability: get, put, remove
    get      ::= 0x00 key              -> OK value | NOOP
    put      ::= 0x01 key flags value  -> OK | NOOP
    remove   ::= 0x02 key              -> OK | NOOP
    stop     ::= 0x03                  -> OK
    key      ::= size:u8 bytes         value ::= size:u64 bytes         any reply may be ERROR size:u8 text

A request names no scope and carries no secret: each position in the chain has its own endpoint, which only
the job's user can open.
"""

from __future__ import annotations

import struct
from collections.abc import Callable

from cacheclient.agent.fronts.stock import Caller, StockTools
from cacheclient.agent.spool import Body
from cacheclient.link.framing import Read, discard, read_exactly

_GREETING = b"\x01\x01\x00"
_GET, _PUT, _REMOVE, _STOP = b"\x00", b"\x01", b"\x02", b"\x03"
_OK, _NOOP, _ERROR = b"\x00", b"\x01", b"\x02"
_SIZE = struct.Struct("=Q")
_KEY_BYTES = 20


def converse(tools: StockTools, position: int, read: Read, write: Callable[[bytes], object]) -> None:
    """Serves one connection to its end. A stream that breaks raises OSError."""
    caller = Caller()
    write(_GREETING)
    while request := read(1):
        if request == _STOP:  # The job decides when its agent ends.
            write(_OK)
            return
        if request not in (_GET, _PUT, _REMOVE) or read_exactly(read, 1)[0] != _KEY_BYTES:
            text = b"unknown request, or a key that is not 20 bytes"
            write(_ERROR + bytes([len(text)]) + text)
            return
        digits = read_exactly(read, _KEY_BYTES).hex()
        key = f"{digits[:2]}/{digits[2:]}"  # As ccache spells it over HTTP, so that both ways share entries.
        if request == _GET:
            _send(tools.get(caller, key, position), write)
            continue
        if request == _PUT:
            (size,) = _SIZE.unpack(read_exactly(read, 1 + _SIZE.size)[1:])
            if position:
                discard(read, size)
            else:
                tools.put(caller, key, read, size)
        elif not position:
            tools.delete(key)
        write(_NOOP if position else _OK)


def _send(body: Body | None, write: Callable[[bytes], object]) -> None:
    if body:
        body.send(_OK + _SIZE.pack(body.size), write)
    else:
        write(_NOOP)

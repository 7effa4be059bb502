"""The line that stands before an entry's receipt.

    label ::= "cacheclient label " name " " checksum "\\n"

The name is that of the compile, whichever of its keys the entry has. The checksum is the CRC-32 of the
receipt and the outputs, in 8 hex digits.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable

_LABEL = re.compile(rb"cacheclient label ([0-9a-f]{40}) [0-9a-f]{8}\n")


def labelled(name: str, receipt: bytes, outputs: Iterable[bytes]) -> bytes:
    checksum = zlib.crc32(receipt)
    for output in outputs:
        checksum = zlib.crc32(output, checksum)
    return f"cacheclient label {name} {checksum:08x}\n".encode() + receipt


def name_in(printed: bytes) -> str:
    """It is "" for an entry without a label, such as one of Rust's."""
    match = _LABEL.match(printed)
    return match[1].decode() if match else ""


def is_whole(name: str, printed: bytes, outputs: bytes) -> bool:
    """Whether an entry is that of the named compile, and has come to no harm."""
    return printed == labelled(name, printed.partition(b"\n")[2], [outputs])

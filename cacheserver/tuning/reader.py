"""Reads a trace, ours or libCacheSim's, as the events of `events.py`."""

import struct
from collections.abc import Iterator
from pathlib import Path

from cacheserver.eviction.traits import LONG_LIVED
from cacheserver.model.errors import SetupError
from cacheserver.telemetry import events
from cacheserver.telemetry.trace import trace_files
from cacheserver.telemetry.traced_settings import TracedSettings

_ORACLE = struct.Struct("<IQIq")  # Seconds, object, size, the number of its next request.
_ORACLE_NAME = ".oracleGeneral"
_WHERE = "give a server's data directory, its trace folder, a file of that, or a *.oracleGeneral.bin file"


class TraceReader:
    """Iterating fills `notes` with what had to be left out."""

    def __init__(self, path: Path) -> None:
        self.notes: list[str] = []
        self.from_server = path.is_dir() or _ORACLE_NAME not in path.name
        self._alone = not path.is_dir()
        self._files = [path] if self._alone else trace_files(path) or trace_files(path / "trace")
        if not self._files:
            raise SetupError(f"{path} holds no trace (is --trace-size 0?): {_WHERE}")
        self.settings = TracedSettings.read(self._files[0].parent) if self.from_server else None

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        for path in self._files:
            try:
                data = path.read_bytes()
            except OSError as error:
                if isinstance(error, FileNotFoundError) and not self._alone:
                    continue  # A running server dropped it.
                raise SetupError(f"cannot read {path}: {error.strerror}") from None
            yield from self._ours(path, data) if self.from_server else self._oracle(path, data)

    def _ours(self, path: Path, data: bytes) -> Iterator[tuple[int, ...]]:
        header = data[: len(events.HEADER)]
        if not events.HEADER.startswith(header):
            if header.startswith(events.MAGIC):
                raise SetupError(f"{path} has trace format {header[-1]}: upgrade cacheserver to read it")
            if self._alone:
                raise SetupError(f"{path} is not a trace: {_WHERE}")
            self.notes.append(f"{path.name} is not a trace, and is left out.")
            return
        count = 0
        for event in events.decode(data[len(header) :]):
            count += 1
            yield event
        self._note_cut(path, count, len(data) - len(header) - count * events.EVENT_SIZE)

    def _oracle(self, path: Path, data: bytes) -> Iterator[tuple[int, ...]]:
        if data.startswith(b"\x28\xb5\x2f\xfd"):
            raise SetupError(f"{path} is compressed: unpack it with `zstd -d`")
        count, rest = divmod(len(data), _ORACLE.size)
        # No memoryview: Python 3.11 can crash when it collects one that an unfinished iterator holds.
        rows = _ORACLE.iter_unpack(data[: len(data) - rest])
        for number, (seconds, name, size, next_request) in enumerate(rows):
            # The format has no magic number, but a next request lies ahead, or is a mark for "none".
            if not (-2 <= next_request <= 0 or number <= next_request < 2**40 or next_request == 2**63 - 1):
                raise SetupError(f"{path} is not in the oracleGeneral format: see its request {number + 1}")
            if size:  # libCacheSim skips the others too. Every miss is given the same cost.
                yield seconds * 1000 << 16 | events.STORED | LONG_LIVED, name, name, size, 100, 0, 0, 0, 0
        self._note_cut(path, count, rest)

    def _note_cut(self, path: Path, count: int, rest: int) -> None:
        if rest:
            self.notes.append(
                f"{path.name} is cut off or damaged after {count:,} events, and is replayed up to the cut."
            )

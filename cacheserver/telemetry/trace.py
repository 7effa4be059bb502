"""Records the server's traffic for `cacheserver tune`, in numbered files of which the oldest are dropped."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

from xxhash import xxh3_64_intdigest

from cacheserver.eviction.traits import traits
from cacheserver.model.records import Kind
from cacheserver.model.threads import in_thread
from cacheserver.model.uses import Chain, Use
from cacheserver.telemetry import events
from cacheserver.telemetry.traced_settings import TracedSettings

log = logging.getLogger(__name__)

_BLOCK = 4096
_MAX_FILE = 8 << 20
_MAX_BUFFER = 8 << 20


def trace_files(directory: Path) -> list[Path]:
    """Oldest first."""
    numbered = (path for path in directory.glob(f"*{events.SUFFIX}") if path.stem.isdecimal())
    return sorted(numbered, key=lambda path: int(path.stem))


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


@lru_cache(maxsize=4096)
def _describe(chain: Chain, tool: str, kind: Kind) -> tuple[int, bytes]:
    """The flags and the chain of an event."""
    needs_manifest = tool == "cacheclient" or chain.scopes[0].cuda != "cpu"
    flags = traits(kind, chain.ref_kind, chain.long_lived[0]) | needs_manifest * events.NEEDS_MANIFEST
    for position, long_lived in enumerate(chain.long_lived[1:]):
        flags |= long_lived << events.SECOND_LONG_SHIFT + position
    return flags, b"".join(scope_id[:4] for scope_id in chain.scope_ids)


class TraceWriter:
    """An `Observer`. The folder, in whole blocks and with its own, never takes more than `max_bytes`."""

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self._directory = directory
        self._budget = max_bytes - _BLOCK
        self._file_limit = max(_BLOCK, min(_MAX_FILE, self._budget // 8 // _BLOCK * _BLOCK))
        self._buffer = bytearray()
        self._number = 0
        self._written = 0  # To the current file; 0 when there is none.
        self._unstored = 0
        self._failing = False

    def hits(self, uses: Sequence[Use]) -> None:
        for now, chain, tool, key, kind, digest, size, _, ms, position, tier, _ in uses:
            flags = events.HIT | position << events.POSITION_SHIFT | (tier == "s3") * events.FROM_S3
            self._note(now, _describe(chain, tool, kind), flags, key, digest, size, ms)

    def missed(self, now: float, chain: Chain, tool: str, kind: Kind, count: int) -> None:
        if kind == Kind.RESULT:
            self._unstored += count

    def stored(self, use: Use) -> None:
        # A stored result is also reported as a miss. What is left over was compiled and never uploaded.
        self._unstored -= use.kind == Kind.RESULT
        flags = events.STORED | use.replaced * events.REPLACED
        described = _describe(use.chain, use.tool, use.kind)
        self._note(use.now, described, flags, use.key, use.digest, use.blob_size, use.compile_ms)

    def deleted(self, now: float, chain: Chain, key: str) -> None:
        self._note(now, _describe(chain, "", Kind.RESULT), events.DELETED, key, b"", 0, 0)

    def flush(self) -> None:
        self._write(self._take())

    def close(self) -> None:
        self.flush()

    def _take(self) -> bytearray:
        if self._unstored:
            more, fewer = max(self._unstored, 0), max(-self._unstored, 0)
            self._buffer += events.encode(0, events.UNSTORED, 0, 0, more, fewer, b"")
        self._unstored = 0
        taken, self._buffer = self._buffer, bytearray()
        return taken

    def _note(
        self, now: float, chain: tuple[int, bytes], flags: int, key: str, digest: bytes, size: int, ms: int
    ) -> None:
        chain_flags, scopes = chain
        key_hash, short_digest = xxh3_64_intdigest(key.encode()), int.from_bytes(digest[:8], "little")
        self._buffer += events.encode(now, flags | chain_flags, key_hash, short_digest, size, ms, scopes)
        if len(self._buffer) > _MAX_BUFFER:
            self._empty_buffer()

    def _empty_buffer(self) -> None:
        self._write(self._buffer)
        self._buffer = bytearray()

    def _write(self, data: bytearray) -> None:
        rest = memoryview(data)
        try:
            while rest and self._budget >= _BLOCK:
                rest = rest[self._append(rest) :]
                self._failing = False
        except OSError as error:
            # The file may end inside an event, so nothing more goes into it.
            self._written = 0
            if not self._failing:
                log.warning("the trace has a gap until %s can be written: %s", self._directory, error)
            self._failing = True

    def _append(self, data: memoryview) -> int:
        if not 0 < self._written <= self._file_limit - events.EVENT_SIZE or not self._path.exists():
            self._start_file()
        count = (self._file_limit - self._written) // events.EVENT_SIZE * events.EVENT_SIZE
        with self._path.open("ab") as file:
            count = file.write(data[:count])
        self._written += count
        return count

    @property
    def _path(self) -> Path:
        return self._directory / f"{self._number:08}{events.SUFFIX}"

    def _start_file(self) -> None:
        """Makes room for a whole file first, so that the cap holds at every moment."""
        self._directory.mkdir(parents=True, exist_ok=True)
        files = deque((path, path.stat().st_size) for path in trace_files(self._directory))
        while files and files[-1][1] < len(events.HEADER) + events.EVENT_SIZE:
            files.pop()[0].unlink()  # A full disk leaves these, and they must not push out what was recorded.
        self._number = int(files[-1][0].stem) + 1 if files else 1
        total = sum(_on_disk(size) for _, size in files)
        while total + self._file_limit > self._budget:
            path, size = files.popleft()
            path.unlink()
            total -= _on_disk(size)
        self._written = self._path.write_bytes(events.HEADER)


class ServerTraceWriter(TraceWriter):
    """Writes only when it is asked to, and in a thread. A long stall of the disk leaves a gap."""

    def __init__(
        self, directory: Path, max_bytes: int, settings: TracedSettings, on_gap: Callable[[], None]
    ) -> None:
        super().__init__(directory, max_bytes - _BLOCK)  # The settings take one.
        self._unsaved_settings: TracedSettings | None = settings
        self._on_gap = on_gap

    async def save(self) -> None:
        if data := self._take():
            await in_thread(partial(self._write, data))
        if self._unsaved_settings and self._budget >= _BLOCK:
            with contextlib.suppress(OSError):  # The next round tries again.
                await in_thread(partial(self._unsaved_settings.write, self._directory))
                self._unsaved_settings = None

    def _empty_buffer(self) -> None:
        self._buffer = bytearray()
        self._on_gap()

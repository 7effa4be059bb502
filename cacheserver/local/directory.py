"""The data directory: its layout, its format version and its one owner."""

import contextlib
import logging
import os
import re
import sqlite3
import stat
from collections.abc import Iterator
from pathlib import Path

import filelock

from cacheserver.model.errors import SetupError

log = logging.getLogger(__name__)

FORMAT = 1

_OURS = re.compile(
    r"FORMAT|lock|index\.sqlite.*|blobs|incoming|eviction\.state.*|trace|history(\.jobs|\.new)?|job-reports"
)


class DataDirectory:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.format = root / "FORMAT"
        self.index = root / "index.sqlite"
        self.damaged_index = root / "index.sqlite.damaged"
        self.blobs = root / "blobs"
        self.incoming = root / "incoming"
        self.eviction = root / "eviction.state"
        self.trace = root / "trace"
        self.history = root / "history"
        self.jobs = root / "job-reports"

    def check_format(self) -> bool:
        """Whether the directory has been used. Raises SetupError unless this version can use it."""
        try:
            text = self.format.read_text(errors="replace").strip()
        except FileNotFoundError:
            return False
        if text and text != str(FORMAT):
            raise newer_format(self.format, text[:40])
        return bool(text)

    @contextlib.contextmanager
    def own(self) -> Iterator[None]:
        """Holds the lock. The system releases it however the process ends."""
        lock = filelock.FileLock(self.root / "lock", blocking=False)
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
            if not self.check_format():
                self._refuse_foreign_files()
                self.format.write_text(f"{FORMAT}\n")
            self._keep_private()
            # The folder itself stays, since a full file system could not make it again.
            self.incoming.mkdir(exist_ok=True)
            for leftover in self.incoming.iterdir():
                with contextlib.suppress(OSError):
                    leftover.unlink()
        except filelock.Timeout:
            raise SetupError(
                f"another cacheserver is using {self.root}: give each its own --data-dir"
            ) from None
        except OSError as error:
            raise SetupError(f"--data-dir: cannot write to {self.root}: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()

    def set_index_aside(self, why: object) -> None:
        log.error(
            "the index is damaged (%s), and is set aside as %s; starting with an empty one. What the bucket "
            "holds comes back by itself, and the rest is rebuilt by the next builds",
            why,
            self.damaged_index,
        )
        for suffix in ("-wal", "-shm"):
            Path(f"{self.index}{suffix}").unlink(missing_ok=True)
        self.eviction.unlink(missing_ok=True)
        self.index.replace(self.damaged_index)

    def _keep_private(self) -> None:
        """Shuts other users out of what is ours, and out of the folder itself unless it holds more."""
        found = [path for path in self.root.iterdir() if path.name != "lost+found"]
        private = [path for path in found if _OURS.fullmatch(path.name)]
        for path in private + [self.root] * (private == found):
            with contextlib.suppress(OSError):  # A volume's top folder may be another user's.
                path.chmod(stat.S_IMODE(path.stat().st_mode) & 0o7700)

    def _refuse_foreign_files(self) -> None:
        if self.index.exists():
            return
        for path in (self.blobs, self.incoming, self.trace, self.history, self.jobs):
            if path.exists():
                raise SetupError(f"--data-dir: {path} is not cacheserver's, and would be overwritten")


def is_index_damage(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    undecodable = isinstance(error, sqlite3.OperationalError) and "decode" in str(error)
    return undecodable or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def newer_format(path: Path, found: object) -> SetupError:
    return SetupError(
        f"{path} has format {found}, and this version reads format {FORMAT}: "
        "run a newer cacheserver, or give another --data-dir"
    )


def size_on_disk(path: Path | str) -> int:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return 0
    return max(status.st_size, getattr(status, "st_blocks", 0) * 512)

"""What this machine has compiled itself, kept from job to job. Nothing in it is ever uploaded.

    <cache>/cacheclient/local-1/<project>/<cuda>/<key>    compile_ms:u32 (little-endian), then the entry
    <cache>/cacheclient/local-1/unreachable               the URL of a server that did not answer lately

A file's date is that of its last use. The tools check an entry's checksum, so a damaged file is a miss.
"""

from __future__ import annotations

import os
import shutil
import struct
import time
from contextlib import suppress
from pathlib import Path

from cacheclient.agent.spool import RESERVE, Body, Spool, SpoolError, disk_size

_HEADER = struct.Struct("<I")
_UNREACHABLE_FOR = 3600
_KEPT_SHARE = 0.9  # Of the size limit, after a trim.


class LocalCache:
    def __init__(self, home: Path, project: str, size_limit: int, spool: Spool) -> None:
        self._root = home / "local-1"
        self._project, self._size_limit, self._spool = project, size_limit, spool
        self._untrimmed = 0  # Bytes stored since the last trim.

    def get(self, cuda: str, key: str) -> Body | None:
        path = self._path(cuda, key)
        with suppress(OSError, SpoolError, struct.error), open(path, "rb") as file:
            (compile_ms,) = _HEADER.unpack(file.read(_HEADER.size))
            body = self._spool.receive(file.read, os.fstat(file.fileno()).st_size - _HEADER.size)
            body.compile_ms = compile_ms
            os.utime(path)
            return body
        return None

    def put(self, cuda: str, key: str, body: Body, compile_ms: int) -> None:
        """Raises OSError."""
        path = self._path(cuda, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        if body.size > self._size_limit or shutil.disk_usage(path.parent).free - body.size < RESERVE:
            return
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        try:
            with open(draft, "wb") as file:
                body.send(_HEADER.pack(min(compile_ms, 0xFFFFFFFF)), file.write)
            os.replace(draft, path)
        except OSError:
            draft.unlink(missing_ok=True)
            raise
        self._untrimmed += disk_size(body.size)
        if self._untrimmed > self._size_limit * (1 - _KEPT_SHARE):
            self.trim()

    def delete(self, cuda: str, key: str) -> None:
        with suppress(OSError):
            self._path(cuda, key).unlink()

    def trim(self) -> None:
        """Removes the entries that were used longest ago. It looks at every file, so only after a store."""
        if not self._untrimmed:
            return
        self._untrimmed, files = 0, []
        for folder, _, names in os.walk(self._root):
            for name in names:
                with suppress(OSError):  # Another job may be trimming too.
                    status = os.stat(path := os.path.join(folder, name))
                    files.append((status.st_mtime, disk_size(status.st_size), path))
        size = sum(file_size for _, file_size, _ in files)
        for _, file_size, path in sorted(files) if size > self._size_limit else ():
            if size <= self._size_limit * _KEPT_SHARE:
                break
            with suppress(OSError):
                os.unlink(path)
            size -= file_size

    def was_unreachable(self, server: str) -> bool:
        with suppress(OSError, ValueError):
            mark = self._root / "unreachable"
            return time.time() < mark.stat().st_mtime + _UNREACHABLE_FOR and mark.read_text() == server
        return False

    def note_server(self, server: str, *, is_reachable: bool) -> None:
        with suppress(OSError):
            if is_reachable:
                (self._root / "unreachable").unlink()
            else:
                self._root.mkdir(parents=True, exist_ok=True)
                (self._root / "unreachable").write_text(server)

    def _path(self, cuda: str, key: str) -> Path:
        return self._root / self._project / cuda / key

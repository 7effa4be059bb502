"""What this machine has compiled itself, kept from job to job. Nothing in it is ever uploaded.

    <cache>/cacheclient/local/<project>/<ref's digest>/<cuda>/<key>    header, and then the entry
    <cache>/cacheclient/local/unreachable                              a server that did not answer lately
    header ::= compile_ms:u32 is_zstd:u8 is_result:u8                  (little-endian)

It has scopes as the server has: a job writes its own ref, and reads along its chain. Only the user may read
it. A file's date is that of its last use. An entry has a checksum of its own, so a damaged file is a miss.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import struct
import time
from contextlib import suppress
from pathlib import Path

from cacheclient.agent.spool import RESERVE, Body, Source, Spool, SpoolError, Traits, disk_size
from cacheclient.context.origin import Origin

_HEADER = struct.Struct("<I??")
_UNREACHABLE_FOR = 3600
_KEPT_SHARE = 0.9  # Of the size limit, after a trim.
_DEFAULT_REF = "refs/heads/main"


class LocalCache:
    def __init__(self, home: Path, origin: Origin, size_limit: int, spool: Spool) -> None:
        self._root = home / "local"
        # A job that may be building a fork's code under a branch's ref must not write that branch.
        own = f"{origin.ref} of a fork" if origin.is_foreign else origin.ref
        refs = dict.fromkeys([own, origin.ref, origin.base, origin.default_ref or _DEFAULT_REF])
        names = [hashlib.sha256(ref.encode()).hexdigest()[:16] for ref in refs if ref]
        self._scopes = [self._root / origin.project / name for name in names]
        self._size_limit, self._spool = size_limit, spool
        self._untrimmed = 0  # Bytes stored since the last trim.

    def get(self, cuda: str, key: str, *, own_only: bool = False) -> list[Body]:
        """A result from the first scope that has one, and any other entry from each."""
        found = []
        for scope in self._scopes[: 1 if own_only else None]:
            path = scope / cuda / key
            with suppress(OSError, SpoolError, struct.error), open(path, "rb") as file:
                traits = Traits(*_HEADER.unpack(file.read(_HEADER.size)))
                body = self._spool.receive(file.read, os.fstat(file.fileno()).st_size - _HEADER.size)
                body.traits, body.source = traits, Source.LOCAL
                os.utime(path)
                found.append(body)
                if traits.is_result:
                    break
        return found

    def put(self, cuda: str, key: str, body: Body) -> bool:
        """Whether there was room for it. Raises OSError."""
        path = self._scopes[0] / cuda / key
        self._make_root()
        path.parent.mkdir(parents=True, exist_ok=True)
        if body.size > self._size_limit or shutil.disk_usage(path.parent).free - body.size < RESERVE:
            return False
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        try:
            with open(draft, "wb") as file:
                body.send(_HEADER.pack(min(body.traits.compile_ms, 0xFFFFFFFF), *body.traits[1:]), file.write)
            os.replace(draft, path)
        except OSError:
            draft.unlink(missing_ok=True)
            raise
        self._untrimmed += disk_size(body.size)
        if self._untrimmed > self._size_limit * (1 - _KEPT_SHARE):
            self.trim()
        return True

    def delete(self, cuda: str, key: str) -> None:
        with suppress(OSError):
            (self._scopes[0] / cuda / key).unlink()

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
                self._make_root()
                (self._root / "unreachable").write_text(server)

    def _make_root(self) -> None:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)

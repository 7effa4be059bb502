"""Stores the entries of one chain: on this machine if it keeps any, and in the upload queue."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable

from cacheclient.agent.counters import Counters
from cacheclient.agent.reads.local_cache import LocalCache
from cacheclient.agent.receipts import codec
from cacheclient.agent.spool import Body, NoRoomError, Spool, SpoolError, Traits
from cacheclient.agent.writes.uploads import Uploads
from cacheclient.link.framing import Read, discard

_NO_RESULT = Traits(is_result=False)


class Writer:
    def __init__(
        self,
        cuda: str,
        local: LocalCache | None,
        uploads: Uploads,
        spool: Spool,
        counters: Counters,
        on_write: Callable[[str], None],
    ) -> None:
        """`on_write` hears of each key whose earlier entry is now out of date."""
        self._cuda, self._local, self._uploads, self._spool = cuda, local, uploads, spool
        self._counters, self._on_write = counters, on_write
        self.keeps_locally = local is not None
        self._adding = threading.Lock()

    def store(self, key: str, read: Read, size: int, traits: Traits, *, uploads: bool = True) -> bool:
        """Reads all `size` bytes, and says whether the entry is kept anywhere."""
        self._on_write(key)
        is_kept = False
        if self._local:
            if (body := self._receive(read, size)) is None:
                return False
            body.traits = traits
            is_kept, read = self._keep_locally(key, body), body.reader()
        if not uploads:
            discard(read, size)
            return is_kept
        return self._uploads.put((self._cuda, key), read, size, traits) or is_kept

    def store_bytes(self, key: str, content: bytes) -> bool:
        return self.store(key, io.BytesIO(content).read, len(content), _NO_RESULT)

    def add_receipt(self, key: str, receipts: bytes) -> None:
        """It goes before those that each place has. The queue adds the server's when it uploads them."""
        self._on_write(key)
        with self._adding:
            if self._local:
                own = self._local.get(self._cuda, key, own_only=True)
                kept = codec.merged(receipts, b"".join(body.whole() for body in own))
                self._keep_locally(key, Body(len(kept), [kept], traits=_NO_RESULT))
            queued = self._uploads.pending((self._cuda, key)) or []
            receipts = codec.merged(receipts, b"".join(body.whole() for body in queued))
            self._uploads.put((self._cuda, key), io.BytesIO(receipts).read, len(receipts), _NO_RESULT)

    def delete(self, key: str) -> None:
        self._on_write(key)
        if self._local:
            self._local.delete(self._cuda, key)
        self._uploads.delete((self._cuda, key))

    def _receive(self, read: Read, size: int) -> Body | None:
        try:
            return self._spool.receive(read, size)
        except SpoolError as error:
            self._counters.fault("runner_disk", error)
            if isinstance(error, NoRoomError):
                discard(read, size)
            return None

    def _keep_locally(self, key: str, body: Body) -> bool:
        assert self._local
        try:
            return self._local.put(self._cuda, key, body)
        except OSError as error:
            self._counters.fault("runner_disk", f"the local cache cannot be written: {error}")
            return False

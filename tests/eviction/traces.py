"""Small traces for tests."""

import hashlib
import struct

from cacheserver.model.records import Kind
from cacheserver.model.uses import Use
from cacheserver.telemetry.trace import TraceWriter
from testbed.workloads.history import MAIN
from testbed.workloads.jobs import chain_of, load

PULL = "refs/pull/1"
START = 1_700_000_000


def use(key, ref=MAIN, *, cuda="cpu", blob=None, kind=Kind.RESULT, size=4096, ms=1000, now=0, **rest):
    digest = hashlib.sha256((blob or key).encode()).digest()
    chain = chain_of(cuda, ref, rest.pop("base", None))
    return Use(START + now, chain, rest.pop("tool", "ccache"), key, kind, digest, size, size, ms, **rest)


class Recording:
    """Reports to a real `TraceWriter` as the server does."""

    def __init__(self, folder):
        self.folder, self.writer = folder, TraceWriter(folder, 1 << 30)

    def store(self, *arguments, **options):
        stored = use(*arguments, **options)
        self.writer.missed(stored.now, stored.chain, stored.tool, stored.kind, 1)
        self.writer.stored(stored)

    def hit(self, *arguments, **options):
        self.writer.hits([use(*arguments, **options)])

    def workload(self):
        self.writer.flush()
        return load(self.folder)


def write_oracle(path, requests):
    path.write_bytes(b"".join(struct.pack("<IQIq", 0, name, size, -1) for name, size in requests))
    return path

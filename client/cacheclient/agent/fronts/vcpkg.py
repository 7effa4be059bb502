"""vcpkg's binary packages, as entries of the job's scope.

vcpkg names a package by a hash of its inputs, and the compiler's file is among those. Its CMake may find a
shim in the compiler's place, so the key also covers the compilers that the job began with.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import threading
import time
from contextlib import suppress

from cacheclient.agent.counters import Counters
from cacheclient.agent.reads.lookups import Lookups
from cacheclient.agent.spool import Body, Traits
from cacheclient.agent.writes.uploads import Uploads
from cacheclient.link.framing import Read, discard
from cacheserver.protocol.keys import wrapper_key


def packages_path(secret: str) -> str:
    return "/vcpkg/" + hashlib.sha256(f"vcpkg {secret}".encode()).hexdigest()[:32]


class Packages:
    def __init__(
        self, cuda: str, lookups: Lookups, uploads: Uploads, counters: Counters, *, reads_nothing: bool
    ) -> None:
        self._cuda, self._lookups, self._uploads, self._counters = cuda, lookups, uploads, counters
        self._reads_nothing = reads_nothing
        self._building_since: float | None = None
        self._compilers: bytes | None = None
        self._lock = threading.Lock()

    def get(self, sha: str) -> Body | None:
        key = self._key(sha)
        bodies = [] if self._reads_nothing else self._uploads.pending((self._cuda, key))
        if bodies is None:
            (bodies,) = self._lookups.fetch(self._cuda, [key]) or [[]]
            self._counters.add(downloaded_bytes=sum(body.size for body in bodies))
        self._counters.add(packages_restored=bool(bodies), packages_missed=not bodies)
        self._counters.add_to("saved_ms", self._cuda, bodies[0].traits.compile_ms if bodies else 0)
        self._building_since = time.monotonic()
        return bodies[0] if bodies else None

    def has(self, sha: str) -> bool:
        name = self._cuda, self._key(sha)
        return not self._reads_nothing and (bool(self._uploads.pending(name)) or self._lookups.exists(*name))

    def put(self, sha: str, read: Read, size: int) -> None:
        """vcpkg looks all packages up first, and then builds and stores one after another."""
        name, now = (self._cuda, self._key(sha)), time.monotonic()
        traits = Traits(round(1000 * (now - (self._building_since or now))))
        if name in self._lookups.declined:
            discard(read, size)
        else:
            self._lookups.audit(*name, size, traits)
            self._uploads.put(name, read, size, traits)
        self._building_since = time.monotonic()

    def _key(self, sha: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{40,128}", sha):
            raise ValueError("a package's name is its hash, in lower-case hex")
        with self._lock:  # vcpkg may ask for hundreds at once.
            self._compilers = self._compilers or _digest_of_compilers()
        return wrapper_key("vcpkg", hashlib.sha256(self._compilers + sha.encode()).hexdigest())


def _digest_of_compilers() -> bytes:
    """This process has the environment that the job began with. On Windows no shim is on PATH."""
    digest = hashlib.sha256()
    for variable, default in (("CC", "cc"), ("CXX", "c++")) if os.name != "nt" else ():
        value = os.environ.get(variable) or default
        command = [value] if os.path.isfile(value) else value.split()
        with suppress(OSError, subprocess.TimeoutExpired):
            for path in filter(None, map(shutil.which, command)):
                with open(path, "rb") as file:
                    while chunk := file.read(1 << 20):
                        digest.update(chunk)
            # A script hides the compiler that it runs. Later lines of the version may name its folder.
            done = subprocess.run([*command, "--version"], capture_output=True, timeout=10)
            digest.update(done.stdout.partition(b"\n")[0])
    return digest.digest()

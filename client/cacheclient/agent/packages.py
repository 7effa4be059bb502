"""vcpkg's binary packages, as entries of the job's scope.

vcpkg names a package by a hash of its inputs. Among those is the content of the compiler's file, which in a
job is a shim, and the same for every compiler. So the key also covers the compilers behind the shims.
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

from cacheclient.agent.shared import Shared
from cacheclient.agent.spool import Body, Read, discard
from cacheserver.protocol.keys import package_key


class Packages:
    def __init__(self, shared: Shared, cuda: str) -> None:
        self._shared, self._cuda = shared, cuda
        self._building_since: float | None = None
        self._compilers: bytes | None = None
        self._lock = threading.Lock()

    def get(self, sha: str) -> Body | None:
        shared, key = self._shared, self._key(sha)
        bodies = None if shared.options.write_only else shared.uploads.pending((self._cuda, key))
        if bodies is None and not shared.options.write_only:
            bodies = shared.reads.fetch(self._cuda, key)
            shared.ledger.add(downloaded_bytes=sum(body.size for body in bodies or []))
        shared.ledger.add(packages_restored=bool(bodies), packages_missed=not bodies)
        shared.ledger.add(saved_ms=bodies[0].compile_ms if bodies else 0)
        self._building_since = shared.last_call = time.monotonic()
        return bodies[0] if bodies else None

    def has(self, sha: str) -> bool:
        shared, key = self._shared, self._key(sha)
        if shared.options.write_only:
            return False
        return bool(shared.uploads.pending((self._cuda, key))) or shared.reads.exists(self._cuda, key)

    def put(self, sha: str, read: Read, size: int) -> None:
        """vcpkg looks all packages up first, and then builds and stores one after another."""
        shared, name = self._shared, (self._cuda, self._key(sha))
        now = time.monotonic()
        build_ms = round(1000 * (now - (self._building_since or now)))
        if name in shared.reads.declined:
            discard(read, size)
        else:
            shared.reads.audit(*name, size, build_ms)
            shared.uploads.put(name, read, size, build_ms, is_manifest=False)
        self._building_since = shared.last_call = time.monotonic()

    def _key(self, sha: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{40,128}", sha):
            raise ValueError("a package's name is its hash, in lower-case hex")
        with self._lock:  # vcpkg may ask for hundreds at once.
            self._compilers = self._compilers or _digest_of_compilers()
        return package_key(hashlib.sha256(self._compilers + sha.encode()).hexdigest())


def _digest_of_compilers() -> bytes:
    """This process has the environment that the job began with. On Windows no shim is in CC or CXX."""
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

"""What makes one compiler differ from another, worked out once a job and checked cheaply at each call."""

import marshal
import os

from cacheclient.launcher.call import Call
from cacheclient.launcher.processes import Child, read, write

try:
    from _blake2 import blake2b  # hashlib would load OpenSSL first
except ImportError:
    from hashlib import blake2b

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SAMPLE = 1 << 20
# Any other variable may steer a wrapper script, so each distinct environment is examined anew.
_VOLATILE = {"_", "PWD", "OLDPWD", "SHLVL", "MAKEFLAGS", "MAKELEVEL", "MFLAGS"}


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=20).hexdigest()


class Evidence:
    """What an identity was drawn from. It holds for as long as these files and answers stay the same."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.files: dict[str, tuple[int, ...]] = {}
        self.answers: dict[str, bytes] = {}

    def watch(self, path: str) -> None:
        self.files[path] = _signature(path)

    def content(self, path: str) -> str:
        """A digest of the size and both ends of a file, or "" when there is none.

        The ends hold a linker's build ID and section table, and compilers are too big to read whole.
        """
        self.watch(path)
        if not os.path.isfile(path):
            return ""
        with open(path, "rb") as file:
            sample = blake2b(file.read(_SAMPLE))
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _SAMPLE))
            sample.update(file.read())
        return f"{size}-{sample.hexdigest()}"

    def program(self, path: str) -> str:
        """As `content`. A script is also asked for its version at each call: it may start anything.

        The exception is the usual wrapper, which only passes its arguments to one fixed path.
        """
        import re

        with open(path, "rb") as file:
            start = file.read(4096)
        if forwards := re.fullmatch(rb'#!/bin/(?:ba)?sh\n+exec (/[\w./+-]+) "\$@"\n*', start):
            return self.content(path) + self.program(forwards[1].decode())
        if start.startswith(b"#!") or path.lower().endswith((".bat", ".cmd")):
            self.answers[path] = version_text(self._call, path)
        return self.content(path)


def version_text(call: Call, program: str) -> bytes:
    _, stdout, stderr = ask(call, [program, "--version"])
    return stdout + stderr


def ask(call: Call, command: list[str]) -> tuple[int, bytes, bytes]:
    return Child(command, call.environ | {"LC_ALL": "C", "CCACHE_DISABLE": "1"}, call.scratch("ask")).finish()


def remembered(call: Call, subject: list[str], examine: "Callable[[Evidence], list[str]]") -> list[str]:
    """What `examine` finds, from this job's last answer for `subject` if its evidence still holds."""
    environ = sorted(item for item in call.environ.items() if item[0] not in _VOLATILE)
    path = os.path.join(call.folder, "identities", digest(subject, environ))
    try:
        files, answers, found = marshal.loads(read(path))
        if all(_signature(file) == signature for file, signature in files.items()) and all(
            version_text(call, program) == answer for program, answer in answers.items()
        ):
            return list(found)
    except (OSError, EOFError, ValueError):
        pass
    evidence = Evidence(call)
    fresh = examine(evidence)
    write(call.scratch("identity"), marshal.dumps((evidence.files, evidence.answers, fresh)))
    try:  # noqa: SIM105 - contextlib is slow to import
        os.replace(call.scratch("identity"), path)
    except PermissionError:
        pass  # On Windows, another call is reading its own copy of the same answer.
    return fresh


def _signature(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

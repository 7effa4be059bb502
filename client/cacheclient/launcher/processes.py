"""Starts programs without the cost of importing `subprocess`, where the system allows that."""

import os
import sys

WINDOWS = sys.platform == "win32"
_IGNORED_BY_PYTHON = (13, 25)  # SIGPIPE and SIGXFSZ


class Child:
    """A running program. With `capture`, its output goes to the files `capture`.out and `capture`.err.

    Files, not pipes: nothing has to drain them, and a daemon that inherits them blocks nobody.
    """

    def __init__(self, command: list[str], environ: dict[str, str], capture: str | None = None) -> None:
        self._paths = [capture + ".out", capture + ".err"] if capture else []
        files = [os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600) for path in self._paths]
        try:
            if sys.platform == "win32":
                import subprocess

                stdout, stderr = files or (None, None)
                self._process = subprocess.Popen(command, env=environ, stdout=stdout, stderr=stderr)
            else:
                actions = [(os.POSIX_SPAWN_DUP2, file, number) for number, file in enumerate(files, 1)]
                self._pid = os.posix_spawn(
                    command[0], command, environ, file_actions=actions, setsigdef=_IGNORED_BY_PYTHON
                )
        finally:
            for file in files:
                os.close(file)

    def wait(self) -> int:
        """The exit status, as a shell would report it."""
        if sys.platform == "win32":
            return self._process.wait()
        else:  # noqa: RET505 - mypy checks one platform's branch only
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            return status if status >= 0 else 128 - status

    def finish(self) -> tuple[int, bytes, bytes]:
        """The exit status, and what was captured of standard output and standard error."""
        status = self.wait()
        return status, read(self._paths[0]), read(self._paths[1])


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


def show(stdout: bytes, stderr: bytes) -> None:
    for stream, content in ((sys.stdout, stdout), (sys.stderr, stderr)):
        if content:
            stream.buffer.write(content)
            stream.buffer.flush()

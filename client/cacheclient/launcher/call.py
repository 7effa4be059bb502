"""One call of the launcher inside a job: the job's settings, scratch files, and the ways to compile."""

import marshal
import os

from cacheclient.launcher.compilers import without_shims
from cacheclient.launcher.processes import Child, read, show

JOB_VARIABLE = "CACHECLIENT_BUILD"
SETTINGS, EVENTS, EMPTY_SOURCE = "settings", "events", "empty.cpp"
SETTINGS_VERSION = 1


class Uncacheable(Exception):
    """The compile cannot be cached soundly. The message is the reason that the summary shows."""


class Call:
    def __init__(self, folder: str, environ: dict[str, str]) -> None:
        """Raises OSError or ValueError when `folder` is not that of a running job."""
        settings = marshal.loads(read(os.path.join(folder, SETTINGS)))
        if settings["version"] != SETTINGS_VERSION:
            raise ValueError("another version of cacheclient started the job")
        self.folder = folder
        self.tool: str = settings["tool"]
        self.tool_path: str = settings["tool_path"]
        self.tool_version: tuple[int, ...] = settings["tool_version"]
        self.launcher: str = settings["launcher"]
        self.checkout: str = settings["checkout"]
        self.rewrite_debug: bool = settings["rewrite_debug"]
        self._variables: dict[str, dict[str, str | None]] = settings["variables"]
        self._scratch: str | None = None
        self.environ = {name: value for name, value in environ.items() if name != JOB_VARIABLE}
        """For the compiler. It names no job and no shim, so that nothing is cached twice."""
        self.environ["PATH"] = without_shims(environ.get("PATH", os.defpath))

    def scratch(self, name: str) -> str:
        """The path for a file that lasts as long as this call."""
        if self._scratch is None:
            path = os.path.join(self.folder, "calls", os.urandom(8).hex())
            os.mkdir(path)
            self._scratch = path
        return os.path.join(self._scratch, name)

    def close(self) -> None:
        try:
            if self._scratch:
                for name in os.listdir(self._scratch):
                    os.unlink(os.path.join(self._scratch, name))
                os.rmdir(self._scratch)
        except OSError:
            pass  # The job's folder goes as a whole.

    def note(self, kind: str, text: str) -> None:
        """Adds a line to the job's events. One short append is atomic."""
        try:
            with open(os.path.join(self.folder, EVENTS), "ab", buffering=0) as file:
                file.write(f"{kind}\t{text}\n".encode(errors="replace"))
        except OSError:
            pass  # A count is not worth a failed compile.

    def tool_environ(self, route: str, identity: str) -> dict[str, str]:
        """The tool's environment for the route `host` or `cuda`, with `identity` in every key."""
        merged = self.environ | self._variables[route]
        environ = {name: value for name, value in merged.items() if value is not None}
        if self.tool == "ccache":
            environ["CCACHE_COMPILERCHECK"] = "string:" + identity
        else:
            buster = "SCCACHE_C_CUSTOM_CACHE_BUSTER"
            environ[buster] = environ.get(buster, "") + identity
            self.note("sent", route)
        return environ

    def run_tool(self, command: list[str], environ: dict[str, str]) -> tuple[int, bytes, bytes]:
        return Child([self.tool_path, *command], environ, self.scratch("tool")).finish()

    def run_plain(self, command: list[str]) -> int:
        # The compiler may be a link to ccache.
        return Child(command, self.environ | {"CCACHE_DISABLE": "1"}).wait()

    def run_after_failure(self, command: list[str], stderr: bytes) -> int:
        """Only the compiler can say whether the tool or the code is at fault, so its answer is final."""
        status = self.run_plain(command)
        if status == 0:
            _, found, said = stderr.decode(errors="replace").partition("ccache: error: ")
            cause = ": " + said.partition("\n")[0].strip() if found else ""
            self.note("error", f"{self.tool} failed on a compile that the compiler passes{cause}")
        return status

    def run_cached(self, command: list[str], environ: dict[str, str], plain: list[str] | None = None) -> int:
        status, stdout, stderr = self.run_tool(command, environ)
        if status != 0:
            return self.run_after_failure(plain or command, stderr)
        show(stdout, stderr)
        return 0

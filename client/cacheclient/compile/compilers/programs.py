"""What makes one program differ from another, worked out once a job and checked cheaply at each call."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from cacheclient.compile import names
from cacheclient.compile.call import Call, decode
from cacheclient.compile.compilers import conda
from cacheclient.compile.errors import Uncacheable
from cacheclient.compile.inputs import files
from cacheclient.link.settings import IDENTITIES

STEERING_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "OBJC_INCLUDE_PATH", "OBJCPLUS_INCLUDE_PATH"),
    *("INCLUDE", "EXTERNAL_INCLUDE", "LD_PRELOAD", "GCC_EXTRA_DIAGNOSTIC_OUTPUT", "PTXAS_FLAGS"),
)
"""The compiler's own programs read these, so its driver does not show what they do."""
_VOLATILE = {"_", "PWD", "OLDPWD", "SHLVL", "MAKEFLAGS", "MAKELEVEL", "MFLAGS"}
_FORWARDER = re.compile(r'#! ?/bin/(?:ba|da)?sh\n+exec "?(/[\w./+-]+)"? "\$@"\n*')
_SETS_A_VARIABLE = re.compile(
    rf"\b(?:{'|'.join(STEERING_VARIABLES)}|PATH|LD_LIBRARY_PATH|SOURCE_DATE_EPOCH)="
)
# A compiler's programs take the code that shapes an object from these.
_LIBRARY = re.compile(r"=> (/.*/lib(?:LLVM|clang|bfd|opcodes|isl|mpfr|mpc\.|nvvm)[^/]*) \(0x")
_LOADER = re.compile(rb"/[\w./+-]{0,255}ld(?:-linux|-musl|64)[\w.+-]*(?=\0)")
_READS_MORE = re.compile(r"\$\(|`|(?:^|[;&|({])\s*(?:\.|source|read|eval)\s|\A#!(?!.*\b(?:ba|da)?sh\b)", re.M)
_FILE_READ = re.compile(
    r"(?:(?:^|[\s;&|(`])(?:\.|source|cat)[ \t]|(?<!<)<)[ \t]*((?:\$\([^)\n]*\)|[^\s;&|)<>`])+)"
)
_SAMPLE = 1 << 20
_PIECE, _SMALLEST_PART, _MOST_PARTS = 120 << 10, 2 << 20, 4
_MOST_FORWARDERS = 20
_LONGEST_TURN = 3  # Seconds for which a call waits for another that examines the same thing.


class _Answer(NamedTuple):
    value: Any
    files: dict[str, tuple[int, ...]]
    """The signatures of its evidence."""

    @staticmethod
    def load(path: str) -> _Answer | None:
        try:
            value, watched = json.loads(files.read(path))
        except (OSError, ValueError):
            return None
        return _Answer(value, {file: tuple(signature) for file, signature in watched.items()})

    def save(self, path: str, call: Call) -> None:
        with suppress(OSError):  # The disk is full, or on Windows another call is reading its own copy.
            with open(call.scratch("identity"), "w") as file:
                json.dump(self, file)
            os.replace(call.scratch("identity"), path)

    def holds(self) -> bool:
        return all(files.signature(file) == signature for file, signature in self.files.items())


_answers: dict[str, _Answer] = {}


class Evidence:
    """The files that an answer was drawn from. It holds for as long as they stay the same."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.files: dict[str, tuple[int, ...]] = {}
        self.wrapper_folders: list[str] = []
        """Folders that a wrapper script may have put on PATH."""
        self.has_script = False
        """The compiler is a script that does more than forward its arguments,"""
        self.script_reads_more = False
        """and may take what it sets from files or other programs."""

    def watch(self, path: str) -> None:
        self.files.setdefault(path, files.signature(path))

    def find(self, program: str, search_path: str) -> str:
        """Watches every place on PATH up to the program, since one that appears earlier would win."""
        path = names.resolve(program, search_path)
        if path is None or not os.path.isfile(path):
            raise Uncacheable(f"a compiler whose {os.path.basename(program)} cannot be found")
        if not os.path.dirname(program):
            places = names.candidates(program, search_path)
            for place in places[: places.index(path)]:
                self.watch(place)
        return path

    def content(self, path: str) -> str:
        """A digest of the file, or "" when there is none."""
        self.watch(path)
        if not os.path.isfile(path):
            return ""
        return str(remembered(self.call, ["content", self.files[path]], lambda _: self._digest(path)))

    def driver(self, path: str) -> tuple[str, str]:
        """The identity of the compiler that a build names, and the program behind its plain forwarders."""
        identity = ""
        for _ in range(_MOST_FORWARDERS):
            self.watch(path)
            script = _script(path)
            if script is None and names.name_of(os.path.realpath(path)) in names.TOOLS:
                path = self._behind_tool(path)
            elif script is None:
                return identity + self._binary(path), path
            elif forwarder := _FORWARDER.fullmatch(script):
                identity, path = identity + script, forwarder[1]
            else:
                self.has_script, self.script_reads_more = True, bool(_READS_MORE.search(script))
                script = self._with_files_read(script, os.path.dirname(os.path.realpath(path)))
                # The steps show what it does to the options, but not to the environment or to the output.
                if _SETS_A_VARIABLE.search(script) or not re.search(r"\bexec\w* ?[^\d<>]", script):
                    script += self._variables(script)
                    self.wrapper_folders += filter(os.path.isdir, _paths_in(script))
                return identity + script, path
        raise Uncacheable("wrapper scripts that call each other")

    def step(self, path: str) -> str:
        """The identity of a program that a driver runs. Only its text shows what such a script does."""
        self.watch(path)
        script = _script(path)
        if script is None:
            return self._binary(path)
        if not re.match(r"#!.*\b(?:ba|da)?sh\b", script) or re.search(
            r"\$\(|`|^\s*(?:\.|source) ", script, re.M
        ):
            raise Uncacheable(f"a script in the place of {os.path.basename(path)} that could run anything")
        script += self._variables(script)
        words = dict.fromkeys(re.findall(r"[\w./+-]+", script.partition("\n")[2]))
        named = [names.resolve(word, self.call.search_path) for word in words]
        others = [other for other in named if other and os.path.isfile(other) and other not in self.files]
        return script + "".join(self.step(other) for other in others if not other.startswith("/dev/"))

    def _with_files_read(self, script: str, folder: str) -> str:
        """A script's text, and that of each file which it is seen to source or read."""
        texts = [script]
        seen: set[str] = set()
        for text in texts:  # It grows as files are found.
            for named in _FILE_READ.findall(text):
                name = re.split(r"[$)}`]\w*", named)[-1].replace('"', "").replace("'", "")
                for path in (name, os.path.join(folder, name.lstrip("/"))):
                    if path not in seen and len(seen) < _MOST_FORWARDERS and os.path.isfile(path):
                        seen.add(path)
                        self.watch(path)
                        texts.append(decode(next(files.chunks(path), b"")))
        return "\n".join(texts)

    def _binary(self, path: str) -> str:
        def examine(seen: Evidence) -> str:
            with open(path, "rb") as file:
                start = file.read(4096)
            loader = _LOADER.search(start) if start.startswith(b"\x7fELF") else None
            if not loader:
                return self._digest(path)
            # glibc's loader and musl's both list a program's libraries without running it.
            loaded = self.call.ask([os.fsdecode(loader[0]), "--list", os.path.realpath(path)]).stdout
            libraries = _LIBRARY.findall(decode(loaded))
            for library in libraries:
                seen.watch(library)
            return files.digest(
                self._digest(path), [self._digest(each, _sampled_digest) for each in libraries]
            )

        subject = ["program", self.files[path], self.call.environ.get("LD_LIBRARY_PATH")]
        return str(remembered(self.call, subject, examine, self))

    def _digest(self, path: str, otherwise: Callable[[str], str] | None = None) -> str:
        if environment := conda.environment_around(path, self.call.environ):
            return conda.digest(path, environment)
        return (otherwise or _whole_digest)(path)

    def _behind_tool(self, link: str) -> str:
        """A link to ccache stands for the next program of its name on PATH."""
        for place in names.candidates(os.path.basename(link), self.call.search_path):
            self.watch(place)
            if os.path.isfile(place) and names.name_of(os.path.realpath(place)) not in names.TOOLS:
                return place
        raise Uncacheable(f"a compiler whose {os.path.basename(link)} cannot be found")

    def _variables(self, script: str) -> str:
        mentioned = set(re.findall(r"\$\{?([A-Za-z_]\w*)", script)) - _VOLATILE - {"PATH"}
        return "".join(f"\n{name}={self.call.environ.get(name)}" for name in sorted(mentioned))


def is_script(path: str) -> bool:
    return _script(path) is not None


def steering_variables(call: Call) -> list[str]:
    """Those that are set, with their values."""
    return [f"{name}={call.environ[name]}" for name in STEERING_VARIABLES if name in call.environ]


def steady_environment(call: Call) -> str:
    """Any variable may steer a compiler, so each distinct environment is examined anew."""
    return "\0".join([f"{name}={value}" for name, value in call.environ.items() if name not in _VOLATILE])


def remembered(
    call: Call, subject: object, examine: Callable[[Evidence], Any], outer: Evidence | None = None
) -> Any:
    """What `examine` finds, which must be JSON. It is the job's last answer, if the evidence still holds."""
    name = files.digest(subject)
    if not (known := _answers.get(name)) or not known.holds():
        path = os.path.join(call.settings.folder, IDENTITIES, name)
        with _turn_to_examine(path):
            known = _Answer.load(path)
            is_lasting = True
            if not known or not known.holds():
                evidence, now = Evidence(call), time.time_ns()
                known = _Answer(examine(evidence), evidence.files)
                is_lasting = not any(files.may_have_changed(each, now) for each in known.files.values())
                if is_lasting:
                    known.save(path, call)
        if is_lasting:
            _answers[name] = known
    if outer:
        outer.files = {**known.files, **outer.files}
    return known.value


@contextmanager
def _turn_to_examine(path: str) -> Iterator[None]:
    """A build's first calls come together, and would each read the whole compiler. No fault stops a call."""
    with ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            deadline = time.monotonic() + _LONGEST_TURN
            with suppress(OSError):
                lock = held.enter_context(open(path + ".lock", "ab", buffering=0))
                while time.monotonic() < deadline:
                    with suppress(BlockingIOError):
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.002)
        yield


def _script(path: str) -> str | None:
    with open(path, "rb") as file:
        start = file.read(2)
        is_text = start == b"#!" or path.lower().endswith((".bat", ".cmd"))
        is_binary = start in (b"\x7fE", b"MZ", b"\xcf\xfa", b"\xca\xfe")
        return decode(start + file.read()) if is_text or not is_binary else None


def _paths_in(script: str) -> list[str]:
    return re.findall(r"(?<![\w$}./])/[\w./+-]+", script)


def _whole_digest(path: str) -> str:
    """nvcc's programs have over 200 MB, and a job's first compiles wait for this, so threads share it."""
    size, digests = os.path.getsize(path), {}
    count = min(size // _SMALLEST_PART + 1, _MOST_PARTS)

    def digest_part(number: int) -> None:
        hasher, position, end = hashlib.sha256(), size * number // count, size * (number + 1) // count
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            file.seek(position)
            while piece := file.read(min(_PIECE, end - position)):
                hasher.update(piece)
                position += len(piece)
            digests[number] = hasher.hexdigest()

    helpers = [threading.Thread(target=digest_part, args=[number]) for number in range(1, count)]
    for helper in helpers:
        helper.start()
    digest_part(0)
    for helper in helpers:
        helper.join()
    if len(digests) < count:
        raise OSError(errno.EIO, f"{os.path.basename(path)} cannot be read")
    return files.digest(sorted(digests.items()))


def _sampled_digest(path: str) -> str:
    """Of the size and both ends, which hold the linker's build ID. These libraries are very large."""
    with open(path, "rb") as file:
        hasher = hashlib.sha256(file.read(_SAMPLE))
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _SAMPLE))
        hasher.update(file.read())
    return f"{size}-{hasher.hexdigest()[:40]}"

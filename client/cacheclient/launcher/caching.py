"""The way of one call through the cache. Whatever goes wrong on it, the plain compiler has the last word."""

from __future__ import annotations

import os
import random
import shlex
import time
from contextlib import closing, suppress

from cacheclient.launcher import compilers, debugging, depfile, names, notes, rust, verifying
from cacheclient.launcher.call import Call, Plain, Served, encode
from cacheclient.launcher.compilers.base import Scan
from cacheclient.launcher.errors import Abandoned, NotACompile, ToolFailed, Uncacheable
from cacheclient.launcher.inputs import files, precompiled, receipt
from cacheclient.launcher.inputs.receipt import Receipt
from cacheclient.launcher.options.table import Effect
from cacheclient.launcher.recording import Recording, timed_scan
from cacheclient.launcher.settings import BYPASS, Event
from cacheclient.launcher.shortcut import guessing, label
from cacheclient.launcher.task import Task
from cacheclient.launcher.tools import Ccache, Sccache, Tool
from cacheclient.launcher.turns import Turn

_MOST_KEYS = 4


def serve(call: Call) -> Served | Plain:
    try:
        if names.is_rustc(call.compiler):
            return rust.serve(call)
        with closing(Turn(call)) as turn:
            turn.take_slot()
            compile = compilers.read(call)
            if os.access(os.path.join(call.settings.folder, BYPASS), os.F_OK):
                raise Uncacheable("the cache was out of reach")
            task = Task(compile)
            if compile.precompiles:
                return _precompile(task, compile.precompiles)
            verifies = random.random() < call.settings.verify_share
            if not verifies and (hit := guessing.find(task)):
                return _deliver_guess(task, hit)
            kind = Ccache if call.settings.tool == "ccache" else Sccache
            with closing(kind(call, compile.route, compile.output)) as tool:
                return _serve(task, tool, turn, verifies)
    except NotACompile:
        return Plain()
    except Uncacheable as reason:
        return Plain(Event("uncacheable", str(reason)))
    except Abandoned:
        raise
    except Exception as error:
        return Plain(_fault(call, error))


def _serve(task: Task, tool: Tool, turn: Turn, verifies: bool) -> Served | Plain:
    key, scanned = task.key, None
    if isinstance(tool, Sccache):  # With no manifests, the key has to tell versions of the headers apart.
        if (listed := task.compile.quick_list()) is None:
            scanned = timed_scan(task)
            listed = scanned[0].files
        key = files.digest(key, _headers(task, listed))
    for _ in range(_MOST_KEYS):
        printed = tool.fetch(key)
        while printed is None:
            scanned = scanned or timed_scan(task)
            name = files.digest(key, _headers(task, scanned[0].files)) if turn.is_shared else ""
            if not turn.must_look_again(task.compile.route, name):
                ending = _compile(task, tool, key, *scanned)
                turn.note_end()
                return ending
            printed = tool.fetch(key)
        found = receipt.find(printed)
        if found is None or found.key != key or sum(found.sizes) != os.path.getsize(tool.outputs):
            raise ToolFailed("an entry was not the one asked for")
        state = found.needs.state(task.circumstances)
        if state == found.state:
            turn.note_hit()
            if verifies:
                turn.take_slot()
                return _verify(task, tool, found)
            return _deliver(task, found, tool.outputs)
        # The entry stays for those whom it fits. Every runner in this state comes to the same next key.
        for stale in (tool.outputs, task.compile.output):  # make knows nothing of a header that shadows.
            with suppress(FileNotFoundError):
                os.unlink(stale)
        key = files.digest(key, state)
    raise Uncacheable("an entry for other folders or system headers, in every place that was tried")


def _compile(task: Task, tool: Tool, key: str, scan: Scan, scanned_ns: int) -> Served | Plain:
    call = task.call
    recording = Recording(task, scan, scanned_ns)
    prefix = shlex.split(call.environ.get("CCACHE_PREFIX", "")) if isinstance(tool, Ccache) else []
    started = time.monotonic()
    result = call.compile([*prefix, *task.compile.command(task.maps)])
    ended = time.monotonic()
    if result.status != 0:  # The launcher's additions to the command may be the cause.
        return Plain(Event("error", "a compile failed through the launcher, and passed plainly"))
    try:
        made, outputs = recording.finish(key, result)
        debugging.write_key(task, made.needs)
        _store(task, tool, recording, made, outputs)
        call.note("miss", _language(task))
        notes.note_compile(task, made, ended - started)
        for condition in made.needs.conditions:
            if condition.startswith("folder ") and not task.is_exact:
                call.note("tied", condition.partition(" ")[2])
    except Uncacheable as reason:
        call.note("uncacheable", str(reason))
        notes.note_plain(call.settings.folder, started, ended, str(reason))
    except (ToolFailed, OSError) as error:
        call.note(*_fault(call, error))
    return Served(result.stdout, result.stderr)


def _store(task: Task, tool: Tool, recording: Recording, made: Receipt, outputs: list[bytes]) -> None:
    with open(tool.outputs, "wb") as file:
        file.writelines(outputs)
    tool.store(label.labelled(task.name, made.encode(), outputs), recording.portable_inputs())


def _deliver_guess(task: Task, hit: guessing.Hit) -> Served:
    draft = task.call.draft_of(task.compile.output)
    try:
        _write(draft, hit.outputs)
        return _deliver(task, hit.receipt, draft)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def _deliver(task: Task, found: Receipt, outputs: str) -> Served:
    compile, reveal = task.compile, task.roots.reveal
    debugging.write_key(task, found.needs)
    task.call.check_wanted()
    if len(task.outputs) > 1:
        with open(outputs, "r+b") as file:
            file.seek(found.sizes[0])
            for path, size in zip(task.outputs[1:], found.sizes[1:]):
                _write(path, file.read(size))
            file.truncate(found.sizes[0])
    if compile.dependencies:
        prerequisites = reveal(found.prerequisites).split("\n")
        text = depfile.render(compile.toolchain.family, compile.dependencies, prerequisites)
        _write(compile.dependencies.path, encode(text.replace("\n", os.linesep)))
    umask = os.umask(0)
    os.umask(umask)
    os.chmod(outputs, 0o666 & ~umask)
    os.replace(outputs, compile.output)
    task.call.note("hit", _language(task))
    notes.note_compile(task, found)
    return Served(encode(reveal(found.stdout)), encode(reveal(found.stderr)))


def _verify(task: Task, tool: Tool, found: Receipt) -> Served | Plain:
    """Compiles a hit again. The build gets the fresh outputs, and so does the cache if the hit was wrong."""
    call, command = task.call, task.compile.command(task.maps)
    debugging.write_key(task, found.needs)
    with open(tool.outputs, "rb") as file:
        cached = [file.read(size) for size in found.sizes]
    recording = Recording(task, *timed_scan(task))
    result = call.compile(command)
    which = f"{task.compile.source}, stored by {found.stored_by}"
    if result.status != 0:
        call.note("wrong", f"{which}, which does not compile")
        return Plain()
    made, fresh = recording.finish(found.key, result)

    def again() -> list[bytes]:
        call.compile(command)
        return [files.read(path) for path in task.outputs]

    is_moved, is_nvcc = found.folders != made.folders, task.compile.toolchain.family == "nvcc"
    verdict = verifying.compare(cached, fresh, is_moved, is_nvcc, again)
    call.note("verify", verdict.value)
    if verdict is verifying.Verdict.DIFFERENT:
        call.note("wrong", which)
        tool.discard(found.key)
        _store(task, tool, recording, made, fresh)
    call.note("miss" if verdict is verifying.Verdict.DIFFERENT else "hit", _language(task))
    notes.note_compile(task, made)
    return Served(result.stdout, result.stderr)


def _precompile(task: Task, header: str) -> Served | Plain:
    """Makes a precompiled header, which is not cached, and notes what it is made from."""
    call, compile = task.call, task.compile
    recording = Recording(task, *timed_scan(task))
    result = call.compile(compile.command(task.maps))
    if result.status != 0:
        return Plain()
    with suppress(Uncacheable, OSError):
        made, _ = recording.finish(task.key, result)
        identity, macros = files.digest(made.key, made.state), compile.values(Effect.DEFINE)
        precompiled.write(call.settings.notes_folder, header, identity, macros, recording.inputs)
    call.note("uncacheable", "making a precompiled header")
    return Served(result.stdout, result.stderr)


def _headers(task: Task, listed: list[str]) -> list[str]:
    paths = [path for path in listed if not task.is_installed(path)]
    return [task.roots.hide("\n".join(paths)), *(files.content_digest(path, task.roots) for path in paths)]


def _language(task: Task) -> str:
    """As the job's tool names it."""
    language = task.compile.language()
    return "C/C++" if task.call.settings.tool == "sccache" and language in ("C", "C++") else language


def _fault(call: Call, error: Exception) -> Event:
    if isinstance(error, ToolFailed):
        cause = f": {error}" if str(error) else ""
        return Event("error", f"{call.settings.tool} failed on a compile that the compiler passes{cause}")
    debugging.write_fault(call)
    cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
    return Event("error", f"the launcher failed: {cause}")


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)

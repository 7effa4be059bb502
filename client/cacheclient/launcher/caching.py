"""The way of one call through the cache. Whatever goes wrong on it, the plain compiler has the last word."""

from __future__ import annotations

import os
import random
import shlex
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import NamedTuple

from cacheclient.compile import compilers, depfile, names
from cacheclient.compile.call import Call, Result, encode
from cacheclient.compile.compilers import clang_steps
from cacheclient.compile.compilers.base import Outputs
from cacheclient.compile.compilers.nvcc import NvccCompile
from cacheclient.compile.errors import Abandoned, NotACompile, Uncacheable
from cacheclient.compile.inputs import files, precompiled
from cacheclient.compile.inputs.receipt import Needs, Receipt
from cacheclient.compile.options.table import Effect
from cacheclient.compile.recording import Recording, Scanned, scanned
from cacheclient.compile.task import Task
from cacheclient.launcher import deadline, debugging, locks, results, stock, verifying
from cacheclient.launcher.cache import Cache, Miss
from cacheclient.launcher.reuse import nvcc_steps
from cacheclient.launcher.reuse.clang import ClangSplit
from cacheclient.launcher.reuse.nvcc import NvccSplit
from cacheclient.launcher.reuse.parts import Whole
from cacheclient.link.events import Event
from cacheclient.link.requests import CLAIM_AGAIN, LOOK_AGAIN, WAIT, Stored

OWN_SECONDS = 10.0
_SECONDS_PER_GIGABYTE = 30.0  # Beside those, for the outputs.
# With these a command may be one end of a pipe, whose other end could be waiting for the same slot.
_PIPED = frozenset(("-", "-E", "/E", "-o-", "/dev/stdin", "/dev/stdout"))


class _FailedError(Exception):
    """The compile has failed. The launcher's changes to the command may be the cause."""


class _Compiled(NamedTuple):
    result: Result
    outputs: Outputs


def serve(call: Call) -> Result | None:
    """How the call ends, with what is left to print. None: the launcher is to become the plain command."""
    if nvcc_steps.PLAN_VARIABLE in call.environ:  # The nvcc above it has a slot.
        try:
            return nvcc_steps.serve(call)
        except (OSError, Uncacheable) as error:
            _fault(call, error).write(call.settings.folder)
            return None
    slot = locks.Slot(call)
    try:
        return _serve(call, slot)
    finally:
        slot.give_back()


def _serve(call: Call, slot: locks.Slot) -> Result | None:
    if _PIPED.isdisjoint(call.arguments):
        slot.take()
    source = ""
    try:
        if names.is_rustc(call.compiler):
            return stock.serve_rust(call)
        with deadline.limit(OWN_SECONDS):
            compile = compilers.read(call)
            source = compile.source
            if call.settings.is_bypassed():
                raise Uncacheable("the cache was out of reach")
            task = Task(compile)
        if compile.precompiles:
            return _precompile(task)
        with closing(Cache.of(task)) as cache:
            return _through_cache(task, cache, slot)
    except NotACompile:
        return call.run(call.plain, captures=False) if call.settings.slots else None
    except Uncacheable as reason:
        if served := stock.serve_if_trusted(call):
            return served
        event = Event("uncacheable", str(reason))
    except Abandoned:
        raise
    except Exception as error:
        event = _fault(call, error)
    result = call.run(call.plain, captures=False)
    if result.status == 0:  # A compile that fails is not counted.
        event._replace(seconds=result.seconds, source=source).write(call.settings.folder)
    return result


def _through_cache(task: Task, cache: Cache, slot: locks.Slot) -> Result:
    settings = task.call.settings
    scan: Scanned | None = None
    moved: list[Receipt] = []
    may_claim = bool(settings.slots)
    while True:
        with deadline.limit(OWN_SECONDS):
            found = next(fitting := _fitting(task, cache, moved), None)
        while found:
            verifies = random.random() < settings.verify_share
            if result := (_verify(task, cache, found) if verifies else _hit(task, cache, found)):
                return result
            with deadline.limit(OWN_SECONDS):
                found = next(fitting, None)
        scan = scan or scanned(task)
        if not may_claim or (state := _wait_for_other_jobs(task, cache, slot, scan)) is None:
            return _miss(task, cache, scan, moved)
        may_claim = state == CLAIM_AGAIN


def _fitting(task: Task, cache: Cache, moved: list[Receipt]) -> Iterator[Receipt]:
    """The receipts that fit this runner. Those that would fit but for its folders are added to `moved`."""
    states: dict[Needs, str] = {}
    for found in cache.receipts():
        if task.call.must_compile:
            return
        if found.needs not in states:
            states[found.needs] = found.needs.state(task.circumstances)
        if states[found.needs] == found.state:
            if task.circumstances.digest(found.ties) == found.place:
                yield found
            else:
                moved.append(found)


def _wait_for_other_jobs(task: Task, cache: Cache, slot: locks.Slot, scan: Scanned) -> str | None:
    """How another job's claim on this compile has ended. None when this call is to compile at once.

    A call that waits gives its slot back, so the job goes on to other files. Whoever holds a claim therefore
    holds a slot and waits for nothing, and no cycle can form.
    """
    own = [path for path in scan.scan.files if not task.is_installed(path)]
    contents = [files.content_digest(path, task.roots) for path in own]
    place = task.folders() if task.is_exact and task.compile.has(Effect.DEBUG) else ""
    state = cache.claim(files.digest(task.key, task.roots.hide("\n".join(own)), contents, place))
    if state != WAIT:
        return state
    slot.give_back()
    state = cache.await_claim() or LOOK_AGAIN
    slot.take()
    return state


def _hit(task: Task, cache: Cache, found: Receipt) -> Result | None:
    """None when the receipt's result is gone or damaged."""
    compile, reveal = task.compile, task.roots.reveal
    with locks.writing(task.call, compile.output):
        if compile.dependencies:
            prerequisites = reveal(found.prerequisites).split("\n")
            text = depfile.render(compile.toolchain.family, compile.dependencies, prerequisites)
            with open(compile.dependencies.path, "wb") as file:
                file.write(encode(text.replace("\n", os.linesep)))
        if not cache.fetch(found, compile.outputs.files):
            return None
    _count_hit(task, cache, found)
    return Result(0, encode(reveal(found.stdout)), encode(reveal(found.stderr)))


def _count_hit(task: Task, cache: Cache, found: Receipt) -> None:
    debugging.write_key(task, found)
    Event("hit", task.compile.language()).write(task.call.settings.folder)
    cache.note_hit(found)


def _miss(task: Task, cache: Cache, scan: Scanned, moved: list[Receipt]) -> Result:
    folder = task.call.settings.folder
    with deadline.limit(OWN_SECONDS):
        recording = Recording(task, *scan)
    with closing(_split(task, cache.cuda, recording)) as split, _compiled(task, split) as (result, outputs):
        try:
            reused = split.finish()
            with deadline.limit(_seconds_for(outputs)):
                made = recording.finish(result, outputs)
                _store(task, cache, Miss(made, recording.probes, result.seconds), outputs, reused)
        except Uncacheable as reason:
            Event("uncacheable", str(reason), result.seconds, task.compile.source).write(folder)
        except OSError as error:
            _fault(task.call, error).write(folder)
        else:
            if moved:
                Event("moved", _differing_folders(moved[0]), result.seconds).write(folder)
        return result


def _split(task: Task, cuda: str, recording: Recording) -> Whole:
    call, compile = task.call, task.compile
    if call.must_compile or "CCACHE_READONLY" in call.environ or "CCACHE_PREFIX" in call.environ:
        return Whole(call)
    if isinstance(compile, NvccCompile) and call.settings.step_shims:
        try:
            return NvccSplit(task, cuda, compile.detour())
        except Uncacheable as reason:
            Event("unsplit", str(reason)).write(call.settings.folder)
    if clang_steps.can_be_split(compile) and not recording.embeds_files:
        return ClangSplit(task, cuda, recording)
    return Whole(call)


def _store(task: Task, cache: Cache, miss: Miss, outputs: Outputs, reused: float = 0) -> None:
    """`reused` are the seconds that reused steps have saved this compile."""
    call, made, seconds, paths = task.call, miss.receipt, miss.seconds, outputs.files
    debugging.write_key(task, made)
    if "CCACHE_READONLY" in call.environ:
        cache.note_miss(miss, Stored(0, False), ())
    else:
        written = [files.signature(path) for path in paths]
        with results.packed(paths, call.scratch_folder) as packed:
            if written != [files.signature(path) for path in paths]:
                raise Uncacheable("an output that another program was writing too")
            made = made._replace(sizes=packed.sizes, checksum=packed.checksum)
            stored = packed.stored._replace(seconds=seconds + reused)
            cache.note_miss(miss._replace(receipt=made), stored, packed.body)
    Event("miss", task.compile.language(), seconds).write(call.settings.folder)
    for tie in made.ties:
        if tie.startswith("folder "):
            Event("tied", tie.partition(" ")[2]).write(call.settings.folder)


@contextmanager
def _compiled(task: Task, split: Whole | None = None) -> Iterator[_Compiled]:
    """Compiles, and puts the outputs in place. What it gives is this compile's own, whoever else writes."""
    call, compile = task.call, task.compile
    folder = call.new_folder()
    try:
        drafts = compile.drafts(folder)
        outputs = drafts or compile.outputs
        command = [*shlex.split(call.environ.get("CCACHE_PREFIX", "")), *compile.command(task.maps, outputs)]
        with nullcontext() if drafts else locks.writing(call, compile.output):
            before = [files.signature(path) for path in outputs.files]
            result = (split or Whole(call)).run(command, outputs)
            if result.status != 0:
                raise _FailedError
            if any(files.signature(path) in ((), old) for path, old in zip(outputs.files, before)):
                raise Uncacheable("a compile that did not write all the files that its options imply")
            if drafts:
                _put_in_place(task, drafts, result, encode(folder))
            yield _Compiled(result, outputs)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _put_in_place(task: Task, drafts: Outputs, result: Result, folder: bytes) -> None:
    compile = task.compile
    if len(os.listdir(folder)) > len(drafts.files) + bool(drafts.dependencies):
        raise Uncacheable("a compile that writes more files than its options imply")
    with locks.writing(task.call, compile.output):
        if drafts.dependencies and compile.dependencies:
            shutil.copyfile(drafts.dependencies.path, compile.dependencies.path)
        with results.replacing([compile.output]) as (output,):
            is_named = folder in result.stdout + result.stderr
            for chunk in files.chunks(drafts.files[0]):
                is_named |= folder in chunk
                output.write(chunk)
            if is_named:
                raise Uncacheable(
                    "a compile whose result shows the output's path, with no option that says so"
                )


def _verify(task: Task, cache: Cache, found: Receipt) -> Result | None:
    """Compiles a hit again. The build gets the fresh outputs, and so does the cache if the hit was wrong."""
    call, folder = task.call, task.call.settings.folder
    cached = [call.scratch(f"cached-{number}") for number in range(len(task.compile.outputs.files))]
    which = f"{task.compile.source}, stored by {found.stored_by}"
    if not cache.fetch(found, cached):
        return None
    hit = verifying.digests(cached)
    for path in cached:
        os.unlink(path)
    recording = Recording(task, *scanned(task))

    def again() -> verifying.Digests:
        with _compiled(task) as compiled:
            return verifying.digests(compiled.outputs.files)

    try:
        with _compiled(task) as compiled:
            made = recording.finish(*compiled)
            is_moved, is_nvcc = found.folders != made.folders, task.compile.toolchain.family == "nvcc"
            verdict = verifying.compare(
                hit, verifying.digests(compiled.outputs.files), is_moved, is_nvcc, again
            )
            Event("verify", verdict.value).write(folder)
            if verdict is verifying.Verdict.DIFFERENT:
                Event("wrong", which).write(folder)
                miss = Miss(made, recording.probes, compiled.result.seconds, was_wrong_hit=True)
                _store(task, cache, miss, compiled.outputs)
            else:
                _count_hit(task, cache, found)
            return compiled.result
    except _FailedError:
        Event("wrong", f"{which}, which does not compile").write(folder)
        raise


def _precompile(task: Task) -> Result:
    """Makes a precompiled header, which is not cached, and notes what it is made from."""
    call, compile = task.call, task.compile
    with deadline.limit(OWN_SECONDS):
        recording = Recording(task, *scanned(task))
    with _compiled(task) as (result, outputs):
        with suppress(Uncacheable, OSError):
            recording.finish(result, outputs)
            identity, macros = files.digest(task.key, recording.state), compile.values(Effect.DEFINE)
            notes_folder = call.settings.notes_folder
            precompiled.write(notes_folder, compile.precompiles, identity, macros, recording.inputs)
        Event("uncacheable", "making a precompiled header", result.seconds, compile.source).write(
            call.settings.folder
        )
        return result


def _seconds_for(outputs: Outputs) -> float:
    return OWN_SECONDS + _SECONDS_PER_GIGABYTE * sum(map(os.path.getsize, outputs.files)) / 1e9


def _differing_folders(found: Receipt) -> str:
    roles = [tie.partition(" ")[2] for tie in found.ties if tie.startswith("folder ")]
    return " or the ".join(roles[:2]) or "working folder"


def _fault(call: Call, error: Exception) -> Event:
    if isinstance(error, _FailedError):
        return Event("error", "a compile failed through the launcher, and passed plainly")
    debugging.write_fault(call)
    cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
    return Event("error", f"the launcher failed: {cause}")

"""A compile that has missed: finds out all that it reads, runs it, and makes the receipt for its result."""

from __future__ import annotations

import os
import re
import time

from cacheclient.launcher.call import Result, decode, encode
from cacheclient.launcher.compilers import base
from cacheclient.launcher.compilers.base import Scan
from cacheclient.launcher.errors import Uncacheable
from cacheclient.launcher.inputs import directives, files, objects, searches
from cacheclient.launcher.inputs.precompiled import Note
from cacheclient.launcher.inputs.receipt import Needs, Receipt
from cacheclient.launcher.inputs.roots import Root
from cacheclient.launcher.options.table import Effect
from cacheclient.launcher.task import Task

CHANGED = "an input changed during the compile"
_LINE_MARK = re.compile(rb"\n#(?: |line )\d[^\n]*")
_INCLUDE_LINE = re.compile(rb"#[ \t]*include[^\n]*")
_PLACE_IN_A_MESSAGE = re.compile(r"^(?:\x1b\[[\d;]*[mK])*([^\s:(\x1b][^:(\n]*)[:(]\d", re.MULTILINE)


class Recording:
    """Make one before the compile. It raises Uncacheable when the compile's inputs cannot all be named."""

    def __init__(self, task: Task, scan: Scan, scanned_ns: int) -> None:
        """`scanned_ns` is when the scan began."""
        self._task, self._scan = task, scan
        compile = task.compile
        self._texts = {path: _text_of(path) for path in dict.fromkeys([compile.source, *scan.files])}
        if b"ccache:disable" in self._texts[compile.source][:4096]:
            raise Uncacheable("ccache:disable in the source")
        forced = compile.values(Effect.FORCED_INCLUDE)
        if task.precompiled:
            self._scan = scan._replace(
                files=[*scan.files, *_made_from(task.precompiled, scan), compile.precompiled]
            )
        takes_precompiled = not compile.looks_upward and not compile.precompiles
        given = searches.Given(
            scan.folders, forced, compile.macros_as_text(), compile.looks_upward, takes_precompiled
        )
        looked = searches.work_out(self._texts, given)
        if {*map(os.path.realpath, looked.precompiled)} - {os.path.realpath(compile.precompiled)}:
            raise Uncacheable("a precompiled header that no option names")
        # Without a preprocessed text, all that any input says has to be taken as said.
        self._said = (
            b"\n".join([compile.macros_as_text(), *self._texts.values()]) if scan.text is None else scan.text
        )
        embedded = directives.assembler_inputs(self._said)
        if not all(map(os.path.isfile, embedded)):
            raise Uncacheable(directives.EMBEDS)
        self.inputs = list(dict.fromkeys([*self._texts, *looked.skipped, *embedded]))
        conditions = [*self._time_conditions(), *self._macro_conditions()]
        self.needs = Needs(task.roots.hide("\n".join(self.inputs)), task.roots.hide(looked.text), conditions)

        self._state = self.needs.state(task.circumstances)
        self._signatures = [files.signature(path) for path in self.inputs]
        self._written = [files.signature(path) for path in task.outputs]
        # The state must be that of the files which the scan saw, and the texts read above too.
        others = map(files.signature, set(searches.found_files(looked.text)).difference(self.inputs))
        if any(files.may_have_changed(signature, scanned_ns) for signature in [*self._signatures, *others]):
            again = compile.scan(task.maps)
            if again != scan or any(_text_of(path) != text for path, text in self._texts.items()):
                raise Uncacheable(CHANGED)

    def finish(self, key: str, result: Result) -> tuple[Receipt, list[bytes]]:
        """After a compile that has passed: the receipt, and the content of each output."""
        task = self._task
        prerequisites = task.compile.check_listing(self._scan)
        if any(files.signature(output) in ((), old) for output, old in zip(task.outputs, self._written)):
            raise Uncacheable("a compile that did not write all the files that its options imply")
        outputs = [files.read(output) for output in task.outputs]
        messages = decode(result.stdout + result.stderr)
        conditions = [*self.needs.conditions, *self._message_conditions(messages)]
        conditions += [f"folder {root.role}" for root in self._named_roots(outputs[0])]
        # A message quotes its line from the file that #line names, which the compile has not read otherwise.
        quoted = {name for name in _PLACE_IN_A_MESSAGE.findall(messages) if os.path.isfile(name)}
        inputs = "\n".join([*self.inputs, *sorted(quoted.difference(self.inputs))])
        needs = Needs(task.roots.hide(inputs), self.needs.searches, conditions)
        state = needs.state(task.circumstances)

        is_unchanged = self._signatures == [files.signature(path) for path in self.inputs]
        if not is_unchanged or self.needs.state(task.circumstances) != self._state or not task.is_current():
            raise Uncacheable(CHANGED)
        receipt = Receipt(
            key,
            needs,
            state,
            [len(output) for output in outputs],
            *map(task.roots.hide, ("\n".join(prerequisites), decode(result.stdout), decode(result.stderr))),
        )
        return receipt._replace(stored_by=task.call.settings.job, folders=task.folders()), outputs

    def portable_inputs(self) -> list[str]:
        """The files whose bytes are the same in every checkout. ccache refuses one that may embed a file."""
        portable = [(path, text) for path, text in self._texts.items() if not self._task.is_installed(path)]
        portable = [(path, text) for path, text in portable if not self._task.roots.named_in(text)]
        return [path for path, text in portable if b"incbin" not in text and b"embed" not in text]

    def _time_conditions(self) -> list[str]:
        compile = self._task.compile
        used = {
            mark
            for macro, mark in base.TIME_MACROS.items()
            if (macro if self._scan.text is None else mark) in self._said
        }
        is_fixed = compile.toolchain.fixes_date and self._task.call.environ.get("SOURCE_DATE_EPOCH")
        if base.STAMP_MARK in used or (base.TIME_MARK in used and not is_fixed):
            raise Uncacheable("a source that uses __TIME__ or __TIMESTAMP__")
        if not used:  # clang hands the variable on as an option.
            is_recorded = compile.records_options() and compile.toolchain.family == "clang"
            return ["variable SOURCE_DATE_EPOCH"] if is_recorded else []
        return ["variable SOURCE_DATE_EPOCH", *([] if is_fixed else ["date"])]

    def _macro_conditions(self) -> list[str]:
        """A string that is in no preprocessed text, and whose name is in no input, has had no effect."""
        compile = self._task.compile
        texts = [*self._texts.values()]
        return [
            f"macro {name}"
            for name, value in compile.string_macros.items()
            if encode(value[1:-1]) in self._said or any(encode(name) in text for text in texts)
        ]

    def _message_conditions(self, messages: str) -> list[str]:
        if not messages:
            return []
        conditions = ["language"]
        if "'" in messages or not messages.isascii():  # gcc's quotation marks follow the locale.
            conditions.append("charset")
        if os.path.basename(self._task.compile.output) in messages:
            conditions.append("output")
        return conditions

    def _named_roots(self, output: bytes) -> list[Root]:
        """The folders whose names are in the result, so that it is right for no others."""
        task, roots = self._task, self._task.roots
        if task.is_exact and not objects.is_plain_to_see(output):
            return list(roots.all)
        shown = [output if task.is_exact else objects.code_and_data(output)]
        if self._scan.text is not None:
            if roots.named_in(self._said):
                shown.append(_LINE_MARK.sub(b"", b"\n" + self._said))
        else:
            shown.append(_INCLUDE_LINE.sub(b"", self._said))
            own = [text for path, text in self._texts.items() if not task.is_installed(path)]
            if task.unmapped or any(b"__builtin_FILE" in text or b"source_location" in text for text in own):
                shown.append(encode("\n".join(self._texts)))
        return sorted({root for content in shown for root in roots.named_in(content)})


def timed_scan(task: Task) -> tuple[Scan, int]:
    started = time.time_ns()
    return task.compile.scan(task.maps), started


def _made_from(note: Note, scan: Scan) -> list[str]:
    """The scan reads headers as text. That stands for the precompiled header only if it is the same text."""
    scanned = {os.path.realpath(path) for path in scan.files}
    if not note.is_fresh() or note.inputs.keys() - scanned - {note.source}:
        raise Uncacheable("a precompiled header that is out of date")
    return [note.source]


def _text_of(path: str) -> bytes:
    if "\t" in path or "\n" in path:
        raise Uncacheable("a header with a tab or a line break in its name")
    try:
        return files.read(path)
    except OSError:
        raise Uncacheable("a dependency that is not a file") from None

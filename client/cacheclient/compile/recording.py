"""A compile that has missed: finds out all that it reads, and makes the receipt for its result."""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from typing import NamedTuple

from cacheclient.compile import ties
from cacheclient.compile.call import Result, decode, encode
from cacheclient.compile.compilers import base
from cacheclient.compile.compilers.base import Outputs, Scan
from cacheclient.compile.errors import CHANGED, Uncacheable
from cacheclient.compile.inputs import directives, files, searches
from cacheclient.compile.inputs.precompiled import Note
from cacheclient.compile.inputs.receipt import Needs, Receipt
from cacheclient.compile.names import WINDOWS
from cacheclient.compile.options.table import Effect
from cacheclient.compile.task import Task

_PLACE_IN_A_MESSAGE = re.compile(r"^(?:\x1b\[[\d;]*[mK])*([^\s:(\x1b][^:(\n]*)[:(]\d", re.MULTILINE)
# These warn of a missing include folder, or let it be the last, without which #include_next is an error.
_NOTICES_MISSING_FOLDERS = re.compile(
    "missing-include-dirs|-Weverything|-idirafter|directory-after|-nostdinc"
)


class Scanned(NamedTuple):
    scan: Scan
    started_ns: int


def scanned(task: Task) -> Scanned:
    started = time.time_ns()
    return Scanned(task.compile.scan(task.maps), started)


class Recording:
    """Make one before the compile. It raises Uncacheable when the compile's inputs cannot all be named."""

    def __init__(self, task: Task, scan: Scan, scanned_ns: int) -> None:
        """`scanned_ns` is when the scan began."""
        self._task, self._scan, self.text = task, scan, scan.text
        compile = task.compile
        read = searches.distinct([compile.source, *scan.files])
        digests = _digests_of(read)
        if b"ccache:disable" in next(files.chunks(compile.source), b"")[:4096]:
            raise Uncacheable("ccache:disable in the source")
        if task.precompiled:
            self._scan = scan._replace(
                files=[*scan.files, *_made_from(task.precompiled, scan), compile.precompiled]
            )
        given = searches.Given(
            scan.folders,
            compile.values(Effect.FORCED_INCLUDE),
            compile.macros_as_text(),
            compile.looks_upward,
            compile.finds_precompiled and not compile.precompiles,
        )
        looked = searches.work_out(read, given)
        if {*map(os.path.realpath, looked.precompiled)} - {os.path.realpath(compile.precompiled)}:
            raise Uncacheable("a precompiled header that no option names")
        embedded = directives.assembler_inputs(scan.text, is_assembly=compile.language() == "Assembler")
        if not all(map(os.path.isfile, embedded)):
            raise Uncacheable(directives.EMBEDS)
        self.embeds_files = bool(embedded)
        self.inputs = searches.distinct([*read, *looked.copies, *looked.aliases, *embedded])
        conditions = [
            *self._time_conditions(),
            *self._macro_conditions(looked),
            *self._file_conditions(looked),
        ]
        hide = task.roots.hide
        self.needs = Needs(hide("\n".join(self.inputs)), hide(looked.text), tuple(map(hide, conditions)))

        self.state = self.needs.state(task.circumstances)
        found = searches.found_files(looked.text)
        listed = "\n".join([*found, ""])
        self.probes = {name: f"/{name}\n" in listed for name in looked.probed}
        """Whether each header that __has_include asks for is there."""
        self._signatures = files.signatures(self.inputs)
        # The state must be that of the files which the scan saw, and which were read above.
        others = files.signatures(searches.distinct([*self.inputs, *found])[len(self.inputs) :])
        is_recent = any(files.may_have_changed(each, scanned_ns) for each in [*self._signatures, *others])
        if is_recent and (compile.scan(task.maps) != scan or digests != _digests_of(read)):
            raise Uncacheable(CHANGED)

    def is_current(self) -> bool:
        """Whether a compile would still read just what the scan has read."""
        is_untouched = self._signatures == files.signatures(self.inputs)
        return (
            is_untouched
            and self.needs.state(self._task.circumstances) == self.state
            and self._task.is_current()
        )

    def finish(self, result: Result, outputs: Outputs) -> Receipt:
        """After a compile that has passed. The receipt does not have the outputs' sizes and checksum yet."""
        task, hide = self._task, self._task.roots.hide
        prerequisites = task.compile.check_listing(self._scan, outputs)
        messages = decode(result.stdout + result.stderr)
        # A message quotes its line from the file that #line names, which the compile has not read otherwise.
        quoted = {name for name in _PLACE_IN_A_MESSAGE.findall(messages) if os.path.isfile(name)}
        inputs = "\n".join([*self.inputs, *sorted(quoted.difference(self.inputs))])
        conditions = (*self.needs.conditions, *self._message_conditions(messages))
        needs = Needs(hide(inputs), self.needs.searches, conditions)
        state = self.state if needs == self.needs else needs.state(task.circumstances)
        if not self.is_current():
            raise Uncacheable(CHANGED)

        tied = ties.find(task, self._scan.text, self.inputs, outputs.files[0])
        said = map(hide, ("\n".join(prerequisites), decode(result.stdout), decode(result.stderr)))
        receipt = Receipt(task.key, needs, state, tied, task.circumstances.digest(tied), *said)  # type: ignore[arg-type]
        return receipt._replace(stored_by=task.call.settings.job, folders=task.folders())

    def _time_conditions(self) -> list[str]:
        compile = self._task.compile
        used = {mark for mark in base.TIME_MACROS.values() if mark in self._scan.text}
        is_fixed = compile.toolchain.fixes_date and self._task.call.environ.get("SOURCE_DATE_EPOCH")
        if base.STAMP_MARK in used or (base.TIME_MARK in used and not is_fixed):
            raise Uncacheable("a source that uses __TIME__ or __TIMESTAMP__")
        if not used:  # clang hands the variable on as an option.
            is_recorded = compile.records_options() and compile.toolchain.family == "clang"
            return ["variable SOURCE_DATE_EPOCH"] if is_recorded else []
        return ["variable SOURCE_DATE_EPOCH", *([] if is_fixed else ["date"])]

    def _macro_conditions(self, looked: searches.Searches) -> list[str]:
        """A string that is in no preprocessed text, and whose name is in no directive, has had no effect."""
        return [
            f"macro {name}"
            for name, value in self._task.compile.string_macros.items()
            if encode(value[1:-1]) in self._scan.text
            or any(encode(name) in text for text in looked.directives)
        ]

    def _file_conditions(self, looked: searches.Searches) -> list[str]:
        """What the content of the files does not show: where links lead, and which two files are one."""
        toolchain, hide = self._task.compile.toolchain, self._task.roots.hide
        links = (path if os.path.islink(path) else os.path.dirname(path) for path in looked.aliases)
        conditions = [f"link {path}" for path in dict.fromkeys(links) if hide(path)[:5] != "/usr/"]
        names: defaultdict[str, list[str]] = defaultdict(list)
        paths = self.inputs if looked.once else []
        digests = dict(zip(paths, files.content_digests(paths)))
        for path, digest in digests.items():
            names[digest].append(path)
        for digest in dict.fromkeys(digests[path] for path in looked.once):
            if len(names[digest]) > 1:
                kinds = {"gcc": ["time"], "nvcc": ["time", "file"]}.get(toolchain.family, ["file"])
                conditions += [f"same-{kind} " + "\t".join(names[digest]) for kind in kinds]
        if _NOTICES_MISSING_FOLDERS.search(" ".join([toolchain.identity, *self._task.compile.key_words()])):
            conditions += [f"exists {folder}" for folder in searches.search_folders(looked.text)]
        return conditions

    def _message_conditions(self, messages: str) -> list[str]:
        if not messages:
            return []
        conditions = ["language", "terminal"]
        if "'" in messages or not messages.isascii():  # gcc's quotation marks follow the locale.
            conditions.append("charset")
        if os.path.basename(self._task.compile.output) in messages:
            conditions.append("output")
        if WINDOWS:  # In a code page, such a folder's name would not be seen, and so not be replaced.
            conditions += [f"folder {root.role}" for root in self._task.roots.all if not root.path.isascii()]
        return conditions


def _made_from(note: Note, scan: Scan) -> list[str]:
    """The scan reads headers as text. That stands for the precompiled header only if it is the same text."""
    scanned = {os.path.realpath(path) for path in scan.files}
    if not note.is_fresh() or note.inputs.keys() - scanned - {note.source}:
        raise Uncacheable("a precompiled header that is out of date")
    return [note.source]


def _digests_of(paths: list[str]) -> list[str]:
    if any("\t" in path or "\n" in path for path in paths):
        raise Uncacheable("a header with a tab or a line break in its name")
    digests = files.content_digests(paths)
    if not all(digests):
        raise Uncacheable("a dependency that is not a file")
    return digests
